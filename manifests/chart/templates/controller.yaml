{{- if not (include "rayshare.engines" .) }}
{{- fail "argo.enabled and tekton.enabled are both false; enable the engine that you use" }}
{{- end }}
{{- if not (include "rayshare.isMember" .) }}
apiVersion: v1
kind: ServiceAccount
{{ include "rayshare.metadata" (list . "rayshare-controller" .Release.Namespace) }}
{{- include "rayshare.role" (dict "root" . "name" "rayshare-leader-election" "namespace" .Release.Namespace
  "rules" (include "rayshare.rules.leaderElection" .) "accounts" (list "rayshare-controller")) }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "rayshare.metadata" (list . "rayshare-controller" .Release.Namespace) }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels:
      {{- include "rayshare.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rayshare.labels" . | nindent 8 }}
    spec:
      {{- include "rayshare.pod" (list . "rayshare-controller") | nindent 6 }}
      {{- if gt (int .Values.controller.replicas) 1 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "rayshare.labels" . | nindent 14 }}
      {{- end }}
      containers:
        - name: controller
          {{- include "rayshare.container" . | nindent 10 }}
          args:
            - controller
            - --namespaces={{ include "rayshare.namespaces" . | fromJsonArray | join "," }}
            - --labelled-namespaces=true
            - --sweep-period={{ .Values.sweepPeriod }}
            - --protect-heads={{ ne (toString .Values.protectHeads) "false" }}
            - --engines={{ include "rayshare.engines" . }}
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
{{- if gt (int .Values.controller.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "rayshare.metadata" (list . "rayshare-controller" .Release.Namespace) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "rayshare.labels" . | nindent 6 }}
{{- end }}
{{- end }}
