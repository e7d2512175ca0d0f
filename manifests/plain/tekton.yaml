# Rendered from the chart. Do not edit.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rayshare-tekton-step"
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
  # A step finds its run, and adds the finalizer.
  - apiGroups: [tekton.dev]
    resources: [pipelineruns, taskruns]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "rayshare-tekton-step"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rayshare-tekton-step
subjects:
  - kind: ServiceAccount
    name: "pipeline"
    namespace: "research"
---
apiVersion: tekton.dev/v1beta1
kind: StepAction
metadata:
  name: "rayshare"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
spec:
  description: Runs a job on a shared Ray cluster.
  params:
    - name: step
      type: string
      default: ""
      description: The step, as YAML.
    - name: entrypoint
      type: string
      default: ""
      description: The step's entrypoint, given apart from the YAML so that it needs no quoting.
    - name: directory
      type: string
      default: ""
      description: The working directory, such as a workspace's path. Local paths count from there, and files.outputs go there.
    - name: results
      type: array
      default: []
      description: The outputs to write as Task results. The Task must declare them.
  results:
    - name: exit-code
      type: string
      description: "The entrypoint's exit code."
    - name: outputs
      type: string
      description: "The JSON object that the job wrote to $RAYSHARE_OUTPUTS."
    - name: ray-cluster
      type: string
      description: "The name of the RayCluster."
    - name: ray-dashboard-url
      type: string
      description: "The address of Ray's dashboard, inside the Kubernetes cluster."
    - name: ray-error
      type: string
      description: "Why the step has failed, on one line."
    - name: ray-job-id
      type: string
      description: "The job's ID on Ray."
  image: "registry.example.com/rayshare:0.1.0"
  # Without a command, Tekton's controller would ask the image's registry for one.
  command: [/rayshare]
  args:
    - run
    - --step-action=$(step.results.outputs.path)
    - --pod=$(RAYSHARE_POD)
    - --directory=$(params.directory)
    - --lock-lifetime=2m
    - --results-limit=3800
    - --
    - $(params.results[*])
  env:
    - name: RAYSHARE_POD
      valueFrom:
        fieldRef:
          fieldPath: metadata.name
    - name: RAYSHARE_STEP
      value: $(params.step)
    - name: RAYSHARE_ENTRYPOINT
      value: $(params.entrypoint)
  securityContext:
    runAsNonRoot: true
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
    seccompProfile:
      type: RuntimeDefault
---
apiVersion: tekton.dev/v1
kind: Task
metadata:
  name: "rayshare"
  namespace: "research"
  labels:
    app.kubernetes.io/name: rayshare
    app.kubernetes.io/instance: "rayshare"
spec:
  description: Runs a job on a shared Ray cluster.
  params:
    - name: step
      type: string
      default: ""
      description: The step, as YAML.
    - name: entrypoint
      type: string
      default: ""
      description: The step's entrypoint, given apart from the YAML so that it needs no quoting.
  results:
    - name: exit-code
      type: string
      description: "The entrypoint's exit code."
      value: $(steps.ray.results.exit-code)
    - name: outputs
      type: string
      description: "The JSON object that the job wrote to $RAYSHARE_OUTPUTS."
      value: $(steps.ray.results.outputs)
    - name: ray-cluster
      type: string
      description: "The name of the RayCluster."
      value: $(steps.ray.results.ray-cluster)
    - name: ray-dashboard-url
      type: string
      description: "The address of Ray's dashboard, inside the Kubernetes cluster."
      value: $(steps.ray.results.ray-dashboard-url)
    - name: ray-error
      type: string
      description: "Why the step has failed, on one line."
      value: $(steps.ray.results.ray-error)
    - name: ray-job-id
      type: string
      description: "The job's ID on Ray."
      value: $(steps.ray.results.ray-job-id)
  workspaces:
    - name: source
      optional: true
      mountPath: /workspace/source
      description: The step's working directory, with the job's code and for its files.outputs.
  steps:
    - name: ray
      ref:
        name: rayshare
      params:
        - {name: step, value: $(params.step)}
        - {name: entrypoint, value: $(params.entrypoint)}
        - {name: directory, value: $(workspaces.source.path)}
      computeResources:
        requests: {cpu: 10m, memory: 64Mi}
