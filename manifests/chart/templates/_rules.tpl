{{/* What driving a step takes, in any engine. */}}
{{- define "rayshare.rules.step" }}
# Only the controller deletes clusters.
- apiGroups: [ray.io]
  resources: [rayclusters]
  verbs: [get, list, watch, create, patch]
- apiGroups: [ray.io]
  resources: [rayjobs]
  verbs: [get, list, watch, create, patch, delete]
# The configuration, and step records.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, create, update]
# The reasons for a wait.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [list, watch]
# The first step fills in Ray's token.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [rayshare-ray-token]
  verbs: [get, patch]
{{- end }}

{{- define "rayshare.rules.argoPlugin" }}
{{- include "rayshare.rules.step" . }}
# Patching adds the finalizer, and wakes Argo.
- apiGroups: [argoproj.io]
  resources: [workflows]
  verbs: [get, list, watch, patch]
- apiGroups: [argoproj.io]
  resources: [workflowtasksets]
  verbs: [get, list, watch]
{{- include "rayshare.rules.taskSetStatus" . }}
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
# Such a run deletes its own record.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [delete]
# It reaches Ray's dashboard through the API server.
- apiGroups: [""]
  resources: [services/proxy]
  verbs: [get, create, update]
{{- end }}

{{- define "rayshare.rules.controller" }}
- apiGroups: [ray.io]
  resources: [rayclusters]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [ray.io]
  resources: [rayjobs]
  verbs: [list, patch, delete]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, update, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [rayshare-ray-token]
  verbs: [get]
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
