# Each attempt's Pod starts from this. Slipstream adds its name, its labels, the worker's command and its token.
apiVersion: v1
kind: Pod
metadata:
  labels:
    app.kubernetes.io/name: slipstream
    app.kubernetes.io/component: task
  annotations:
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
spec:
  serviceAccountName: slipstream-task
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: base
      image: registry.example.com/slipstream:0.1.0
      command: [tini, --] # the worker's command follows
      resources:
        requests: {cpu: 250m, memory: 256Mi}
        limits: {memory: 2Gi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
