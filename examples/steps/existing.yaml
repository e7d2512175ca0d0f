# Runs on a RayCluster that somebody else looks after: ../platform/standing-cluster.yaml.
entrypoint: hostname
cluster:
  existing: standing
