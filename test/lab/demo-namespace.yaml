apiVersion: v1
kind: Namespace
metadata:
  name: demo
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: workflow
  namespace: demo
---
# A pod that asks for no CPU gets next to none while one of Ray's starts.
apiVersion: v1
kind: LimitRange
metadata:
  name: some-cpu
  namespace: demo
spec:
  limits:
    - type: Container
      defaultRequest: {cpu: 20m}
