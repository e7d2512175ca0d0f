# For a busy pool: up to three clusters with eight jobs each, and fresh ones each day.
entrypoint: echo my turn
sharing:
  maxJobs: 8
  maxClusters: 3
  priority: 10
  maxAge: 1d
