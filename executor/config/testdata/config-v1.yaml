version: 1
defaults:
  jobTimeout: 8h
  runtimeEnv:
    env_vars: {A: defaults, B: defaults}
  sharing:
    labelKeys: [team]
  cluster:
    image: corp/ray-base:7
    rayVersion: 2.54.0
profiles:
  gpu:
    jobTimeout: 2h
    runtimeEnv:
      pip: [torch]
    cluster:
      workers:
        - name: cpu
        - name: gpu
          replicas: 2
          resources:
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
  whole:
    cluster:
      spec:
        headGroupSpec:
          template:
            spec:
              containers: [{name: ray, image: "rayproject/ray:2.53.0"}]
limits:
  maxWorkers: 8
  maxGPUs: 4
  maxIdleTimeout: 1h
  maxJobTimeout: 1d
  maxKeepFor: 7d
