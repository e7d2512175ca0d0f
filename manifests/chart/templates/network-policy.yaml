{{- $values := .Values.networkPolicy }}
{{- if or $values.enabled (ne (toString $values.withoutToken) "false") }}
{{- range $namespace := include "rayshare.namespaces" . | fromJsonArray }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "rayshare.metadata" (list $ "rayshare-ray" $namespace) }}
spec:
  policyTypes: [Ingress]
  {{- if $values.enabled }}
  # The pods of the clusters that rayshare creates, and no others.
  podSelector:
    matchLabels: {rayshare.dev/watched-by: all}
  ingress:
    # Ray's nodes talk on ports that they draw at random.
    - from:
        - podSelector:
            matchLabels: {rayshare.dev/watched-by: all}
  {{- else }}
  # The pods of rayshare's clusters whose Ray takes jobs without a token.
  podSelector:
    matchLabels: {rayshare.dev/fenced: "true"}
  ingress:
    # The namespace is the boundary of trust.
    - from:
        - podSelector: {}
    # Metrics and Ray Serve take no jobs.
    - ports: [{port: 8080}, {port: 8000}]
  {{- end }}
    - ports: [{port: 8265}, {port: dashboard}, {port: 7297}, {port: 10001}]
      from:
        # Any pod of the namespace may be a step.
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ include "rayshare.controllerNamespace" $ | quote }}}
          podSelector:
            matchLabels: {app.kubernetes.io/name: rayshare}
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: {{ $values.kuberayNamespace | default "default ray-system kuberay kuberay-system kuberay-operator" | splitList " " | toJson }}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
    {{- with $values.extraIngress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}
