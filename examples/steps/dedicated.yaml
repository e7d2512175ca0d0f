# A fresh cluster that nobody else uses, deleted as soon as the step ends.
entrypoint: python -c 'import ray; ray.init(); print(ray.cluster_resources())'
sharing:
  scope: step
