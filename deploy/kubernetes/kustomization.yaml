# See docs/reference/workers.md. The Secret `slipstream` is yours to create.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: slipstream
resources:
  - namespace.yaml
  - rbac.yaml
  - server.yaml
images:
  - name: slipstream
    newName: registry.example.com/slipstream # also in pod-template.yaml, which kustomize does not look into
    newTag: 0.1.0
configMapGenerator:
  - name: slipstream-pod-template
    files:
      - pod-template.yaml
    options:
      disableNameSuffixHash: true # the server reads it for each Pod, so an edit needs no restart
