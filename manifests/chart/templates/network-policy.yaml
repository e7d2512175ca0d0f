{{- if (.Values.networkPolicy).enabled }}
{{- range $namespace := include "rayshare.namespaces" . | fromJsonArray }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "rayshare.metadata" (list $ "rayshare-ray" $namespace) }}
spec:
  # The pods of the clusters that rayshare creates, and no others.
  podSelector:
    matchLabels: {rayshare.dev/watched-by: all}
  policyTypes: [Ingress]
  ingress:
    # Ray's nodes talk on ports that they draw at random.
    - from:
        - podSelector:
            matchLabels: {rayshare.dev/watched-by: all}
    - ports: [{port: 8265}, {port: dashboard}, {port: 7297}]
      from:
        # Any pod of the namespace may be a step.
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ include "rayshare.controllerNamespace" $ | quote }}}
          podSelector:
            matchLabels: {app.kubernetes.io/name: rayshare}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $.Values.networkPolicy.kuberayNamespace | default "default" | quote }}}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
    {{- with $.Values.networkPolicy.extraIngress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}
