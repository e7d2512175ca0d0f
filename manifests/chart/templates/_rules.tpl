{{/* What driving a step takes, in any engine. */}}
{{- define "rayshare.rules.step" }}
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
{{- include "rayshare.rules.existingTokens" . }}
{{- include "rayshare.rules.pullSecrets" . }}
# Checking a queue's name, and Kueue's reason for a wait.
- apiGroups: [kueue.x-k8s.io]
  resources: [localqueues]
  verbs: [get, list]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [list, watch]
{{- end }}

{{- define "rayshare.rules.existingTokens" }}
{{- with .Values.existingClusterSecrets }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: {{ toJson . }}
  verbs: [get]
{{- end }}
{{- end }}

{{- define "rayshare.rules.pullSecrets" }}
{{- if .Values.image.pullSecrets }}
# A pod that names the node agent's pull Secrets has to name those of its account too.
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get]
{{- end }}
{{- end }}

{{- define "rayshare.rules.argoPlugin" }}
{{- include "rayshare.rules.step" . }}
# Patching adds the finalizer, exports global outputs, and wakes Argo.
- apiGroups: [argoproj.io]
  resources: [workflows]
  verbs: [get, list, watch, patch]
- apiGroups: [argoproj.io]
  resources: [workflowtasksets]
  verbs: [get, list, watch]
{{- include "rayshare.rules.taskSetStatus" . }}
# Warnings of what a template says in vain.
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{- define "rayshare.rules.argoContainer" }}
{{- include "rayshare.rules.step" . }}
# `rayshare run` finds its workflow, and adds the finalizer.
- apiGroups: [argoproj.io]
  resources: [workflows]
  verbs: [get, patch]
{{- end }}

{{/* Without this, finished nodes stay in the WorkflowTaskSet and workflows stall. */}}
{{- define "rayshare.rules.taskSetStatus" }}
- apiGroups: [argoproj.io]
  resources: [workflowtasksets/status]
  verbs: [patch]
{{- end }}

{{/* What Argo's agent needs of a workflow's own account. */}}
{{- define "rayshare.rules.argoAgent" }}
- apiGroups: [argoproj.io]
  resources: [workflowtasksets]
  verbs: [list, watch]
{{- include "rayshare.rules.taskSetStatus" . }}
{{- end }}

{{- define "rayshare.rules.tektonStep" }}
{{- include "rayshare.rules.step" . }}
# A step finds its run, and adds the finalizer.
- apiGroups: [tekton.dev]
  resources: [pipelineruns, taskruns]
  verbs: [get, patch]
{{- end }}

{{/* For people who use `rayshare run` from outside the cluster. */}}
{{- define "rayshare.rules.user" }}
{{- include "rayshare.rules.step" . }}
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
{{- end }}

{{/* For `rayshare shell`. Kubernetes cannot narrow it to Ray's pods, so it is a role of its own. */}}
{{- define "rayshare.rules.shell" }}
- apiGroups: [""]
  resources: [pods/exec]
  verbs: [get, create]
{{- end }}

{{- define "rayshare.rules.controller" }}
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
{{- include "rayshare.rules.existingTokens" . }}
{{- include "rayshare.rules.pullSecrets" . }}
{{- if .Values.argo.enabled }}
- apiGroups: [argoproj.io]
  resources: [workflows]
  verbs: [get, list, watch, patch]
- apiGroups: [argoproj.io]
  resources: [workflowtasksets]
  verbs: [get, list, watch]
{{- end }}
{{- if .Values.tekton.enabled }}
- apiGroups: [tekton.dev]
  resources: [pipelineruns, taskruns]
  verbs: [get, list, watch, patch]
{{- end }}
{{- end }}

{{- define "rayshare.rules.leaderElection" }}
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
{{- end }}
