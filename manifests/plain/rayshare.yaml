# Rendered from the chart. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "rayshare-controller"
  namespace: "rayshare-system"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rayshare-leader-election"
  namespace: "rayshare-system"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rayshare-controller]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "rayshare-leader-election"
  namespace: "rayshare-system"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rayshare-leader-election
subjects:
  - kind: ServiceAccount
    name: "rayshare-controller"
    namespace: "rayshare-system"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "rayshare-controller"
  namespace: "rayshare-system"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: rayshare
      app.kubernetes.io/instance: "rayshare"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rayshare
        app.kubernetes.io/instance: "rayshare"
    spec:
      serviceAccountName: rayshare-controller
      containers:
        - name: controller
          image: "registry.example.com/rayshare:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          args:
            - controller
            - --namespaces=research
            - --labelled-namespaces=true
            - --sweep-period=1m
            - --protect-heads=true
            - --engines=argo,tekton
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            timeoutSeconds: 5
            periodSeconds: 5
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rayshare-system-rayshare-priorities
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
rules:
  - apiGroups: ["kueue.x-k8s.io"]
    resources: ["workloadpriorityclasses"]
    verbs: ["get","list"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rayshare-system-rayshare-queues
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
rules:
  - apiGroups: ["kueue.x-k8s.io"]
    resources: ["clusterqueues","cohorts","resourceflavors","localqueues","workloads"]
    verbs: ["list"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rayshare-system-rayshare-namespaces
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
rules:
  - apiGroups: [""]
    resources: ["namespaces"]
    verbs: ["list","watch"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rayshare-system-rayshare-priorities
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rayshare-system-rayshare-priorities
subjects:
  - kind: ServiceAccount
    namespace: "research"
    name: "rayshare-executor-plugin"
  - kind: ServiceAccount
    namespace: "research"
    name: "pipeline"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rayshare-system-rayshare-queues
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rayshare-system-rayshare-queues
subjects:
  - kind: ServiceAccount
    namespace: "rayshare-system"
    name: "rayshare-controller"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rayshare-system-rayshare-namespaces
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rayshare-system-rayshare-namespaces
subjects:
  - kind: ServiceAccount
    namespace: "rayshare-system"
    name: "rayshare-controller"
---
# Ray's token. It is empty so that no rendered manifest holds a secret; the first step fills it.
apiVersion: v1
kind: Secret
metadata:
  name: "rayshare-ray-token"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
  annotations:
    # Clusters that outlast an uninstall need it. `rayshare cleanup` deletes it once there are none.
    helm.sh/resource-policy: keep
type: Opaque
---
# `rayshare run` takes the image of its submitter pods from here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: "rayshare-image"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
data:
  image: "registry.example.com/rayshare:0.1.0"
  pullPolicy: IfNotPresent
  pullSecrets: ""
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rayshare-controller"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
rules:
  # It creates standbys, fills in their token, and labels Ray's pods.
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [list, patch, delete]
  # Step records, the configuration, and the usage.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch, create, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [rayshare-ray-token]
    verbs: [get, patch]
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get, list, watch, patch]
  - apiGroups: [argoproj.io]
    resources: [workflowtasksets]
    verbs: [get, list, watch]
  - apiGroups: [tekton.dev]
    resources: [pipelineruns, taskruns]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rayshare-user"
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
  # Such a run deletes its own record, and `rayshare status` and `logs` watch all.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [delete, watch]
  # `rayshare release` deletes a cluster.
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [delete]
  # Ray's dashboard is reached through the API server.
  - apiGroups: [""]
    resources: [services/proxy]
    verbs: [get, create, update]
  # That of a cluster without a token is reached through a forwarded port. So is a kept step's, by the command in its message.
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  # `rayshare logs` reads submitters' logs, and the names of a run's steps.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [argoproj.io, tekton.dev]
    resources: [workflows, pipelineruns, taskruns]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rayshare-shell"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
rules:
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "rayshare-controller"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rayshare-controller
subjects:
  - kind: ServiceAccount
    name: "rayshare-controller"
    namespace: "rayshare-system"
