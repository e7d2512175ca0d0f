# A bare step, for: rayshare run -f examples/steps/hello.yaml
entrypoint: python -c 'import ray; ray.init(); print(ray.cluster_resources())'
