{{- if .Values.argo.enabled }}
{{- $argo := .Values.argo }}
{{- if has $argo.controller.namespace (include "rayshare.namespaces" . | fromJsonArray) }}
{{- if not $argo.controller.namespaced }}
{{- fail (printf "namespaces has %q, Argo's own namespace. Argo would add the plugin to the agent pods of all namespaces, and break those that lack its account. Use another namespace, or set argo.controller.namespaced if Argo runs workflows only there." $argo.controller.namespace) }}
{{- end }}
{{- end }}
{{- /* Kubernetes deletes the token Secret of a missing account at once, and helm --wait then waits for it. */}}
{{- $missing := include "rayshare.missingAccounts" . | fromJsonArray }}
{{- if and $missing .Release.IsInstall }}
{{- fail (printf "argo.serviceAccounts: there is no ServiceAccount %s. Create it first, or list the accounts that your workflows run as." (join ", " $missing)) }}
{{- end }}
{{- range $namespace := include "rayshare.namespaces" . | fromJsonArray }}
---
apiVersion: v1
kind: ConfigMap
{{ include "rayshare.metadata" (list $ "rayshare-executor-plugin" $namespace) }}
    workflows.argoproj.io/configmap-type: ExecutorPlugin
data:
  sidecar.automountServiceAccountToken: "true"
  sidecar.container: |
    name: rayshare
    image: {{ include "rayshare.image" $ | quote }}
    imagePullPolicy: {{ $.Values.image.pullPolicy }}
    args:
      - plugin
      - --workflow=$(WORKFLOW)
      - --port={{ $argo.plugin.port }}
      - --lock-lifetime={{ $.Values.lockLifetime }}
      {{- /* The plain YAML's kustomization finds the image between the first two pairs of quotes. */}}
      - --image
      - {{ include "rayshare.image" $ | quote }}
      - --image-pull-policy={{ $.Values.image.pullPolicy }}
      {{- with $.Values.image.pullSecrets }}
      - --image-pull-secrets={{ join "," . }}
      {{- end }}
    env:
      - name: WORKFLOW
        valueFrom:
          fieldRef:
            fieldPath: metadata.labels['workflows.argoproj.io/workflow']
    ports:
      - containerPort: {{ $argo.plugin.port }}
    resources:
      {{- toYaml $argo.plugin.resources | nindent 6 }}
    # The user is the pod's, as for Argo's own containers: only that user can read the bearer token.
    securityContext:
      {{- include "rayshare.securityContext" $ | nindent 6 }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "rayshare.metadata" (list $ "rayshare-executor-plugin" $namespace) }}
# Argo takes the first for the token, and OpenShift adds a pull Secret.
secrets:
  - name: rayshare-executor-plugin.service-account-token
{{- range concat (list "rayshare-executor-plugin") (ternary $argo.serviceAccounts list $argo.createTokenSecrets) }}
{{- if not (has (printf "%s/%s" $namespace .) $missing) }}
---
# Argo's agent pod mounts tokens from Secrets of this name, unless the account lists secrets of its own.
apiVersion: v1
kind: Secret
{{ include "rayshare.metadata" (list $ (printf "%s.service-account-token" .) $namespace) }}
  annotations:
    kubernetes.io/service-account.name: {{ . | quote }}
type: kubernetes.io/service-account-token
{{- end }}
{{- end }}
{{- include "rayshare.role" (dict "root" $ "name" "rayshare-executor-plugin" "namespace" $namespace
  "rules" (include "rayshare.rules.argoPlugin" $) "accounts" (list "rayshare-executor-plugin")) }}
{{- include "rayshare.role" (dict "root" $ "name" "rayshare-argo-agent" "namespace" $namespace
  "rules" (include "rayshare.rules.argoAgent" $) "accounts" $argo.serviceAccounts) }}
{{- include "rayshare.role" (dict "root" $ "name" "rayshare-argo-container" "namespace" $namespace
  "rules" (include "rayshare.rules.argoContainer" $) "accounts" $argo.containerServiceAccounts) }}
{{- include "rayshare.role" (dict "root" $ "name" "rayshare-argo-controller" "namespace" $namespace
  "rules" (include "rayshare.rules.taskSetStatus" $) "accounts" (list $argo.controller.serviceAccount) "accountNamespace" $argo.controller.namespace) }}
{{- end }}
{{- end }}
