apiVersion: v1
kind: Namespace
metadata:
  name: rayshare-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
