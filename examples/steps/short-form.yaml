# A cluster in the short form, with a worker group that starts empty and grows when a task needs a GPU.
entrypoint: python train.py
cluster:
  image: rayproject/ray:2.54.0-gpu
  autoscaling: true
  # These are for all pods.
  envFrom: [{secretRef: {name: model-registry}}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: datasets}}]
  volumeMounts: [{name: data, mountPath: /data, readOnly: true}]
  labels: {cost-centre: research}
  head:
    resources:
      requests: {cpu: 2, memory: 8Gi}
  workers:
    - name: gpu
      minReplicas: 0
      maxReplicas: 4
      resources:
        limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
      # These are for this group alone.
      nodeSelector: {accelerator: a100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
