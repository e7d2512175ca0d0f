{{- if include "rayshare.isMember" . }}
{{- if without (.Values.namespaces | default list) .Release.Namespace }}
{{- fail "without a controller, a release serves only the namespace that it is installed in; remove namespaces" }}
{{- end }}
{{- $found := lookup "v1" "Namespace" "" .Release.Namespace }}
{{- if and $found (ne (dig "metadata" "labels" "rayshare.dev/enabled" "" $found) "true") }}
{{- fail (printf "no controller would delete this namespace's clusters. First run: kubectl label namespace %s rayshare.dev/enabled=true" .Release.Namespace) }}
{{- end }}
{{- end }}
{{- range $name, $_ := .Values.namespaceConfig }}
{{- if not (has $name (include "rayshare.namespaces" $ | fromJsonArray)) }}
{{- fail (printf "namespaceConfig has %q, which is not in namespaces" $name) }}
{{- end }}
{{- end }}
{{- range $namespace := include "rayshare.namespaces" . | fromJsonArray }}
---
# Ray's token. It is empty so that no rendered manifest holds a secret; the first step fills it.
apiVersion: v1
kind: Secret
{{ include "rayshare.metadata" (list $ "rayshare-ray-token" $namespace) }}
  annotations:
    # Clusters that outlast an uninstall need it. `rayshare cleanup` deletes it once there are none.
    helm.sh/resource-policy: keep
type: Opaque
---
# `rayshare run` takes the image of its submitter pods from here.
apiVersion: v1
kind: ConfigMap
{{ include "rayshare.metadata" (list $ "rayshare-image" $namespace) }}
data:
  image: {{ include "rayshare.image" $ | quote }}
  pullPolicy: {{ $.Values.image.pullPolicy }}
  pullSecrets: {{ join " " $.Values.image.pullSecrets | quote }}
{{- include "rayshare.role" (dict "root" $ "name" "rayshare-controller" "namespace" $namespace
  "rules" (include "rayshare.rules.controller" $) "accounts" (list "rayshare-controller") "accountNamespace" (include "rayshare.controllerNamespace" $)) }}
{{- include "rayshare.role" (dict "root" $ "name" "rayshare-user" "namespace" $namespace "rules" (include "rayshare.rules.user" $)) }}
{{- include "rayshare.role" (dict "root" $ "name" "rayshare-shell" "namespace" $namespace "rules" (include "rayshare.rules.shell" $)) }}
{{- with (get $.Values.namespaceConfig $namespace | default $.Values.config) }}
---
apiVersion: v1
kind: ConfigMap
{{ include "rayshare.metadata" (list $ "rayshare" $namespace) }}
data:
  config.yaml: |
    {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}
