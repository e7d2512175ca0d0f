{{- define "rayshare.tekton.params" }}
- name: step
  type: string
  default: ""
  description: The step, as YAML.
- name: entrypoint
  type: string
  default: ""
  description: The step's entrypoint, given apart from the YAML so that it needs no quoting.
{{- end }}

{{- $results := dict
  "outputs" "The JSON object that the job wrote to $RAYSHARE_OUTPUTS."
  "ray-job-id" "The job's ID on Ray."
  "ray-cluster" "The name of the RayCluster."
  "ray-dashboard-url" "The address of Ray's dashboard, inside the Kubernetes cluster."
  "ray-error" "Why the step has failed, on one line."
  "exit-code" "The entrypoint's exit code." }}

{{- if .Values.tekton.enabled }}
{{- range $namespace := include "rayshare.namespaces" . | fromJsonArray }}
{{- include "rayshare.role" (dict "root" $ "name" "rayshare-tekton-step" "namespace" $namespace
  "rules" (include "rayshare.rules.tektonStep" $) "accounts" $.Values.tekton.serviceAccounts) }}
{{- if eq (include "rayshare.hasTekton" $) "true" }}
---
apiVersion: tekton.dev/v1beta1
kind: StepAction
{{ include "rayshare.metadata" (list $ "rayshare" $namespace) }}
spec:
  description: Runs a job on a shared Ray cluster.
  params:
    {{- include "rayshare.tekton.params" $ | trim | nindent 4 }}
    - name: directory
      type: string
      default: ""
      description: The working directory, such as a workspace's path. Local paths count from there, and files.outputs go there.
    - name: results
      type: array
      default: []
      description: The outputs to write as Task results. The Task must declare them.
  results:
    {{- range $name, $description := $results }}
    - name: {{ $name }}
      type: string
      description: {{ $description | quote }}
    {{- end }}
  image: {{ include "rayshare.image" $ | quote }}
  # Without a command, Tekton's controller would ask the image's registry for one.
  command: [/rayshare]
  args:
    - run
    - --step-action=$(step.results.outputs.path)
    - --pod=$(RAYSHARE_POD)
    - --directory=$(params.directory)
    - --lock-lifetime={{ $.Values.lockLifetime }}
    - --results-limit={{ int $.Values.tekton.resultsLimit }}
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
    {{- include "rayshare.securityContext" $ | nindent 4 }}
---
apiVersion: tekton.dev/v1
kind: Task
{{ include "rayshare.metadata" (list $ "rayshare" $namespace) }}
spec:
  description: Runs a job on a shared Ray cluster.
  params:
    {{- include "rayshare.tekton.params" $ | trim | nindent 4 }}
  results:
    {{- range $name, $description := $results }}
    - name: {{ $name }}
      type: string
      description: {{ $description | quote }}
      value: $(steps.ray.results.{{ $name }})
    {{- end }}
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
{{- end }}
{{- end }}
{{- end }}
