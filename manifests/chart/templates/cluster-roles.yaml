{{- /* A ClusterRole and its binding. Takes a dict: root, name, group, resources, verbs, subjects ("namespace/account"). */}}
{{- define "rayshare.clusterRole" }}
{{- $name := printf "%s-%s-%s" .root.Release.Namespace .root.Release.Name .name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "rayshare.labels" .root | nindent 4 }}
rules:
  - apiGroups: [{{ .group | quote }}]
    resources: {{ toJson .resources }}
    verbs: {{ toJson .verbs }}
{{- if .subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "rayshare.labels" .root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  {{- range .subjects }}
  - kind: ServiceAccount
    namespace: {{ dir . | quote }}
    name: {{ base . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* These are the chart's only permissions outside its namespaces. They only read. */}}
{{- $drivers := list }}
{{- range $namespace := include "rayshare.namespaces" . | fromJsonArray }}
{{- $argo := prepend ($.Values.argo.containerServiceAccounts | default list) "rayshare-executor-plugin" }}
{{- range concat (ternary $argo list $.Values.argo.enabled) (ternary $.Values.tekton.serviceAccounts list $.Values.tekton.enabled) | uniq }}
{{- $drivers = append $drivers (printf "%s/%s" $namespace .) }}
{{- end }}
{{- end }}
{{- /* A step checks the name of its priority class. */}}
{{- include "rayshare.clusterRole" (dict "root" . "name" "priorities" "subjects" $drivers
  "group" "kueue.x-k8s.io" "resources" (list "workloadpriorityclasses") "verbs" (list "get" "list")) }}
{{- if not (include "rayshare.isMember" .) }}
{{- /* An idle cluster yields to work that waits in any namespace. */}}
{{- include "rayshare.clusterRole" (dict "root" . "name" "queues" "subjects" (list (printf "%s/rayshare-controller" .Release.Namespace))
  "group" "kueue.x-k8s.io" "resources" (list "clusterqueues" "cohorts" "resourceflavors" "localqueues" "workloads") "verbs" (list "list")) }}
{{- /* The controller sees namespaces join, and takes its finalizers off the runs in one that is being deleted. */}}
{{- include "rayshare.clusterRole" (dict "root" . "name" "namespaces" "subjects" (list (printf "%s/rayshare-controller" .Release.Namespace))
  "group" "" "resources" (list "namespaces") "verbs" (list "list" "watch")) }}
{{- end }}
