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
---
# What Argo asks of an account that runs container steps, and collects their artifacts.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: argo-executor
  namespace: demo
rules:
  - {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}
  - {apiGroups: [argoproj.io], resources: [workflowartifactgctasks], verbs: [list, watch]}
  - {apiGroups: [argoproj.io], resources: [workflowartifactgctasks/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: argo-executor
  namespace: demo
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: argo-executor}
subjects: [{kind: ServiceAccount, name: workflow, namespace: demo}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: artifact-repositories
  namespace: demo
  annotations:
    workflows.argoproj.io/default-artifact-repository: lab
data:
  lab: |
    s3:
      endpoint: 10.244.0.1:8333
      insecure: true
      bucket: artifacts
      accessKeySecret: {name: lab-stores, key: user}
      secretKeySecret: {name: lab-stores, key: password}
---
# For the servers of test/lab/stores, which nothing outside the lab can reach.
apiVersion: v1
kind: Secret
metadata:
  name: lab-stores
  namespace: demo
stringData: {user: lab, password: only-in-the-lab}
---
# The examples' jobs use it.
apiVersion: v1
kind: Secret
metadata:
  name: tracking
  namespace: demo
stringData: {token: example-token}
---
# For Tekton's workspaces. The lab has no provisioner.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: workspaces
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /run/workspaces}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: workspaces
  namespace: demo
spec: {volumeName: workspaces, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
