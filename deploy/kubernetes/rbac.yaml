apiVersion: v1
kind: ServiceAccount
metadata:
  name: slipstream
---
# Tasks get no rights in the cluster. Bind a Role to this account for those that need some.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: slipstream-task
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipstream
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipstream
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: slipstream
subjects:
  - kind: ServiceAccount
    name: slipstream
