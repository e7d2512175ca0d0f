# Waits in a Kueue queue, for six hours at most. ../platform/kueue.yaml creates the queue.
entrypoint: echo admitted
queue:
  name: research
  workloadPriorityClass: high
queueTimeout: 6h
