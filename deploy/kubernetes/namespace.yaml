apiVersion: v1
kind: Namespace
metadata:
  name: slipstream
  labels:
    # Whoever may create Pods could otherwise create a privileged one.
    pod-security.kubernetes.io/enforce: baseline
