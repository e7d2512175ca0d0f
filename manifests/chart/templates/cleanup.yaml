{{- /*
These objects exist only during an uninstall. They come after the rest has gone, so that no step can add
a finalizer behind them. The role is a ClusterRole since a Role cannot be created in a namespace
that somebody has deleted, which would fail the hook for all. A team's release has a Role, since the team could use the account.
*/}}
{{- define "rayshare.cleanup.annotations" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}

{{- if .Values.cleanup.enabled }}
{{- $name := printf "%s-%s-cleanup" .Release.Namespace .Release.Name }}
{{- $member := include "rayshare.isMember" . }}
{{- $role := empty $member | ternary "ClusterRole" "Role" }}
apiVersion: v1
kind: ServiceAccount
{{ include "rayshare.metadata" (list . "rayshare-cleanup" .Release.Namespace) }}
  {{- include "rayshare.cleanup.annotations" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata:
  name: {{ $name }}
  {{- if $member }}
  namespace: {{ .Release.Namespace | quote }}
  {{- end }}
  {{- include "rayshare.cleanup.annotations" . | nindent 2 }}
rules:
  - apiGroups: [argoproj.io, tekton.dev]
    resources: [workflows, pipelineruns, taskruns]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, patch, deletecollection]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get, list, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [rayshare-ray-token]
    verbs: [delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    resourceNames: [rayshare-controller]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rayshare-controller]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ $name }}
  {{- if $member }}
  namespace: {{ .Release.Namespace | quote }}
  {{- end }}
  {{- include "rayshare.cleanup.annotations" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: rayshare-cleanup
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: batch/v1
kind: Job
{{ include "rayshare.metadata" (list . "rayshare-cleanup" .Release.Namespace) }}
  {{- include "rayshare.cleanup.annotations" . | nindent 2 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 2
  # Within Helm's own timeout, so that it deletes the role after a failure too.
  activeDeadlineSeconds: 240
  template:
    spec:
      restartPolicy: Never
      {{- include "rayshare.pod" (list . "rayshare-cleanup") | nindent 6 }}
      containers:
        - name: cleanup
          {{- include "rayshare.container" . | nindent 10 }}
          args: {{ concat (list "cleanup") (empty $member | ternary (list "--controller-namespace" .Release.Namespace) list) (include "rayshare.namespaces" . | fromJsonArray) | toJson }}
{{- end }}
