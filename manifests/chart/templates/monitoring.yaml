{{- define "rayshare.monitoring.metadata" }}
{{- include "rayshare.metadata" (list . "rayshare" .Release.Namespace) }}
{{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}

{{- if and (include "rayshare.isMember" .) (or .Values.monitoring.serviceMonitor .Values.monitoring.prometheusRule .Values.monitoring.grafanaDashboard) }}
{{- fail "monitoring belongs in the release that has the controller" }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: v1
kind: Service
{{ include "rayshare.metadata" (list . "rayshare-metrics" .Release.Namespace) }}
spec:
  clusterIP: None
  selector:
    {{- include "rayshare.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "rayshare.monitoring.metadata" . }}
spec:
  selector:
    matchLabels:
      {{- include "rayshare.labels" . | nindent 6 }}
  endpoints:
    # The label "namespace" is that of the steps, not the controller's.
    - {port: metrics, honorLabels: true}
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "rayshare.monitoring.metadata" . }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "rayshare.metadata" (list . "rayshare-dashboard" .Release.Namespace) }}
    {{- toYaml (merge (dict) (.Values.monitoring.labels | default dict) (dict "grafana_dashboard" "1")) | nindent 4 }}
data:
  rayshare.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
