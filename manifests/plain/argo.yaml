# Rendered from the chart. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "rayshare-executor-plugin"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
# Argo takes the first for the token, and OpenShift adds a pull Secret.
secrets:
  - name: rayshare-executor-plugin.service-account-token
---
# Argo's agent pod mounts tokens from Secrets of this name, unless the account lists secrets of its own.
apiVersion: v1
kind: Secret
metadata:
  name: "rayshare-executor-plugin.service-account-token"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
  annotations:
    kubernetes.io/service-account.name: "rayshare-executor-plugin"
type: kubernetes.io/service-account-token
---
# Argo's agent pod mounts tokens from Secrets of this name, unless the account lists secrets of its own.
apiVersion: v1
kind: Secret
metadata:
  name: "default.service-account-token"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
  annotations:
    kubernetes.io/service-account.name: "default"
type: kubernetes.io/service-account-token
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "rayshare-executor-plugin"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
    workflows.argoproj.io/configmap-type: ExecutorPlugin
data:
  sidecar.automountServiceAccountToken: "true"
  sidecar.container: |
    name: rayshare
    image: "registry.example.com/rayshare:0.1.0"
    imagePullPolicy: IfNotPresent
    args:
      - plugin
      - --workflow=$(WORKFLOW)
      - --port=4368
      - --lock-lifetime=2m
      - --image
      - "registry.example.com/rayshare:0.1.0"
      - --image-pull-policy=IfNotPresent
    env:
      - name: WORKFLOW
        valueFrom:
          fieldRef:
            fieldPath: metadata.labels['workflows.argoproj.io/workflow']
    ports:
      - containerPort: 4368
    resources:
      limits:
        cpu: "1"
        memory: 512Mi
      requests:
        cpu: 20m
        memory: 64Mi
    # The user is the pod's, as for Argo's own containers: only that user can read the bearer token.
    securityContext:
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities:
        drop: [ALL]
      seccompProfile:
        type: RuntimeDefault
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rayshare-executor-plugin"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
rules:
  # No step deletes a cluster.
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [get, list, watch, create, patch, delete]
  # The configuration, and step records.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update]
  # The reasons for a wait, and the pod that tells whether a used cluster's image has been rebuilt.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # A cluster's volume for sharedStorage, which goes with the cluster.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create]
  # The first step fills in Ray's token.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [rayshare-ray-token]
    verbs: [get, patch]
  # Checking a queue's name, and Kueue's reason for a wait.
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [get, list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  # Patching adds the finalizer, exports global outputs, and wakes Argo.
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get, list, watch, patch]
  - apiGroups: [argoproj.io]
    resources: [workflowtasksets]
    verbs: [get, list, watch]
  - apiGroups: [argoproj.io]
    resources: [workflowtasksets/status]
    verbs: [patch]
  # Warnings of what a template says in vain.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rayshare-argo-agent"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
rules:
  - apiGroups: [argoproj.io]
    resources: [workflowtasksets]
    verbs: [list, watch]
  - apiGroups: [argoproj.io]
    resources: [workflowtasksets/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rayshare-argo-container"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
rules:
  # No step deletes a cluster.
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [get, list, watch, create, patch, delete]
  # The configuration, and step records.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update]
  # The reasons for a wait, and the pod that tells whether a used cluster's image has been rebuilt.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # A cluster's volume for sharedStorage, which goes with the cluster.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create]
  # The first step fills in Ray's token.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [rayshare-ray-token]
    verbs: [get, patch]
  # Checking a queue's name, and Kueue's reason for a wait.
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [get, list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  # `rayshare run` finds its workflow, and adds the finalizer.
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rayshare-argo-controller"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
rules:
  - apiGroups: [argoproj.io]
    resources: [workflowtasksets/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "rayshare-executor-plugin"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rayshare-executor-plugin
subjects:
  - kind: ServiceAccount
    name: "rayshare-executor-plugin"
    namespace: "research"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "rayshare-argo-agent"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rayshare-argo-agent
subjects:
  - kind: ServiceAccount
    name: "default"
    namespace: "research"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "rayshare-argo-controller"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rayshare-argo-controller
subjects:
  - kind: ServiceAccount
    name: "argo"
    namespace: "argo"
