# rayshare for the namespace "research", which must exist. Workflows may run as the account "default",
# and TaskRuns as "pipeline". Apply it with: kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rayshare.yaml
  # Take out the engine that you do not have.
  - argo.yaml
  - tekton.yaml

# Name your image here, and not in an overlay, which would come too late for the replacements below.
images:
  - name: registry.example.com/rayshare
    newName: registry.example.com/rayshare

# These copy it to the places where kustomize does not look for images.
replacements:
  - source: {kind: Deployment, name: rayshare-controller, fieldPath: spec.template.spec.containers.0.image}
    targets:
      - select: {kind: ConfigMap, name: rayshare-image}
        fieldPaths: [data.image]
      - select: {kind: StepAction}
        fieldPaths: [spec.image]
      - select: {kind: ConfigMap, name: rayshare-executor-plugin}
        fieldPaths: ["data.[sidecar.container]"]
        options: {delimiter: '"', index: 1}
      - select: {kind: ConfigMap, name: rayshare-executor-plugin}
        fieldPaths: ["data.[sidecar.container]"]
        options: {delimiter: '"', index: 3}
