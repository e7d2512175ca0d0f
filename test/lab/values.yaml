image:
  repository: lab.local/rayshare

namespaces: [demo]

existingClusterSecrets: [standing-token]

argo:
  serviceAccounts: [workflow]
  containerServiceAccounts: [workflow]

tekton:
  serviceAccounts: [workflow]

# Shorter than the defaults, so that tests can outlast them.
lockLifetime: 30s
sweepPeriod: 10s

# The scheduler may see only two CPUs: Ray's pods ask for little, and tell Ray what to offer.
config:
  profiles:
    default:
      cluster:
        image: lab.local/ray:@RAY@
        head:
          resources: &resources
            requests: {cpu: 50m, memory: 512Mi}
            limits: {memory: 4Gi}
          rayStartParams: {object-store-memory: "100000000"}
        workers:
          - name: cpu
            replicas: 1
            resources: *resources
            rayStartParams: {num-cpus: "2", object-store-memory: "100000000"}
