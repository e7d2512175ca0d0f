{{- define "rayshare.image" -}}
{{ required "image.repository is required: build an image with `make image`, and push it to your registry" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "rayshare.labels" -}}
app.kubernetes.io/name: rayshare
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The metadata of an object. Takes a list: the root context, the name, the namespace. */}}
{{- define "rayshare.metadata" -}}
metadata:
  name: {{ index . 1 | quote }}
  namespace: {{ index . 2 | quote }}
  labels:
    {{- include "rayshare.labels" (first .) | nindent 4 }}
{{- end }}

{{/*
A Role and its binding. Takes a dict: root, name, namespace, rules (YAML), accounts (names),
and accountNamespace if the accounts are not in the Role's namespace.
*/}}
{{- define "rayshare.role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "rayshare.metadata" (list .root .name .namespace) }}
rules:
  {{- .rules | trim | nindent 2 }}
{{- if .accounts }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "rayshare.metadata" (list .root .name .namespace) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .name }}
subjects:
  {{- range .accounts }}
  - kind: ServiceAccount
    name: {{ . | quote }}
    namespace: {{ $.accountNamespace | default $.namespace | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* What the restricted Pod Security level asks of a container. */}}
{{- define "rayshare.securityContext" -}}
runAsNonRoot: true
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{/* What the controller's pods and the clean-up's have in common. Takes a list: the root context, the account. */}}
{{- define "rayshare.pod" -}}
{{- $values := (first .).Values -}}
serviceAccountName: {{ last . }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with $values.controller.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.controller.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "rayshare.container" -}}
image: {{ include "rayshare.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources:
  {{- toYaml .Values.controller.resources | nindent 2 }}
securityContext:
  {{- include "rayshare.securityContext" . | nindent 2 }}
{{- end }}

{{- define "rayshare.engines" -}}
{{ list (ternary "argo" "" .Values.argo.enabled) (ternary "tekton" "" .Values.tekton.enabled) | compact | join "," }}
{{- end }}

{{/* "true" unless the cluster is known to lack Tekton. Rendered offline, Helm knows no kinds at all. */}}
{{- define "rayshare.hasTekton" -}}
{{ or (.Capabilities.APIVersions.Has "tekton.dev/v1beta1/StepAction") (not (.Capabilities.APIVersions.Has "apps/v1/Deployment")) }}
{{- end }}

{{/* "true" in a team's release, which has no controller and serves the namespace that it is in. */}}
{{- define "rayshare.isMember" -}}
{{ if eq (toString .Values.controller.enabled) "false" }}true{{ end }}
{{- end }}

{{/* The namespaces that this release prepares for steps, as JSON. */}}
{{- define "rayshare.namespaces" -}}
{{ include "rayshare.isMember" . | empty | ternary (.Values.namespaces | default list | uniq) (list .Release.Namespace) | toJson }}
{{- end }}

{{- define "rayshare.controllerNamespace" -}}
{{ include "rayshare.isMember" . | empty | ternary .Release.Namespace (.Values.controller.namespace | default "rayshare-system") }}
{{- end }}

{{/*
The accounts of argo.serviceAccounts that are known not to exist, as JSON with items "namespace/account". Rendered
offline, Helm finds no namespace. A chart that has this one as a dependency may bring the accounts itself.
*/}}
{{- define "rayshare.missingAccounts" -}}
{{- $missing := list }}
{{- if and .Chart.IsRoot .Values.argo.enabled .Values.argo.createTokenSecrets }}
{{- range $namespace := include "rayshare.namespaces" . | fromJsonArray }}
{{- range without $.Values.argo.serviceAccounts "default" }}
{{- if and (not (lookup "v1" "ServiceAccount" $namespace .)) (lookup "v1" "Namespace" "" $namespace) }}
{{- $missing = append $missing (printf "%s/%s" $namespace .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $missing }}
{{- end }}
