image:
  # Required. No image is published: build one with `make image`, and push it to your registry.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, which must exist in the release's namespace and in each of `namespaces`. They serve
  # the controller, submitter pods and Ray's pods. Argo's agent pod and Tekton's pods use those of the run's account.
  pullSecrets: []

# The namespaces that run steps. They must exist, and none may be Argo's own. Others can join later: see controller.enabled.
namespaces: []

# How long a lock lives unless it is renewed. An expired lock is looked into, never just dropped.
lockLifetime: 2m
# The time between sweeps.
sweepPeriod: 1m
# While a step holds a cluster, its head has a PodDisruptionBudget, so that no drain or node autoscaler takes it.
protectHeads: true

# The ConfigMap "rayshare" of each namespace: defaults, profiles and limits for steps, and standby clusters.
# If this is empty, the chart creates none, and you can manage your own.
config: {}
# The same for single namespaces, by name. An entry replaces `config` there.
namespaceConfig: {}

# The Secrets that hold the tokens of clusters which steps use through cluster.existing.
existingClusterSecrets: []

argo:
  enabled: true
  # The accounts that workflows run as, in each namespace. They must exist. Each gets the token
  # Secret and the role that Argo's agent pod needs.
  serviceAccounts: [default]
  # Set this to false if those accounts already have Secrets named <account>.service-account-token.
  createTokenSecrets: true
  # The accounts whose container and script steps call `rayshare run`. These can then create RayClusters and read Ray's token.
  containerServiceAccounts: []
  # Argo's controller. It gets the permission on workflowtasksets/status that its own role lacks.
  controller:
    namespace: argo
    serviceAccount: argo
    # Set this if Argo runs workflows only in its own namespace, which may then be in `namespaces`.
    namespaced: false
  plugin:
    # Must differ from the ports of your other executor plugins.
    port: 4368
    resources:
      requests: {cpu: 20m, memory: 64Mi}
      limits: {cpu: "1", memory: 512Mi}

tekton:
  # The StepAction and the Task are installed only where Tekton is. If you add Tekton later, upgrade the release.
  enabled: true
  # The accounts that TaskRuns with Ray steps run as, in each namespace. A step acts with its
  # TaskRun's account, so these can then create RayClusters and read Ray's token.
  serviceAccounts: []
  # The most bytes of results that a step writes; its pod may leave less room. Raise it if Tekton reads results from sidecar logs.
  resultsLimit: 3800

controller:
  # With false, this is a team's release: it prepares the namespace that it is installed in, which needs the
  # label rayshare.dev/enabled=true, for the controller in `controller.namespace`.
  enabled: true
  namespace: rayshare-system
  # With more than one, one leads; they get a disruption budget and prefer different nodes.
  replicas: 1
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

# Lets only the namespace's own pods, the controller and KubeRay give jobs to rayshare's clusters.
networkPolicy:
  # For the clusters whose Ray has no token.
  withoutToken: true
  # For all clusters, and for all their ports.
  enabled: false
  # Where KubeRay's operator runs. It asks the dashboard about RayJobs. Empty means any of default,
  # ray-system, kuberay, kuberay-system and kuberay-operator.
  kuberayNamespace: ""
  # Further ingress rules. With `enabled`, `rayshare run` and `logs` from outside the cluster need one
  # that lets the API server reach the ports 8265 and 7297.
  extraIngress: []

monitoring:
  # These two need the Prometheus Operator's resources.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap with the dashboard, labelled for Grafana's sidecar.
  grafanaDashboard: false
  # Further labels for the three, such as those that your Prometheus selects by.
  labels: {}

# After `helm uninstall`, a Job takes rayshare's finalizers off and deletes the clusters that nobody uses.
# While it runs, it may do so in any namespace. Without it, run `rayshare cleanup` yourself.
cleanup:
  enabled: true
