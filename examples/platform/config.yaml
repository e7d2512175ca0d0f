# A namespace's defaults, profiles, standbys and limits. The chart's value `config` writes the same ConfigMap.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rayshare
data:
  config.yaml: |
    defaults:
      cluster:
        image: rayproject/ray:2.54.0
        head:
          resources:
            requests: {cpu: 1, memory: 4Gi}
      sharing:
        keep: onFailure
        keepFor: 1h
    profiles:
      gpu-small:
        cluster:
          image: rayproject/ray:2.54.0-gpu
          workers:
            - name: gpu
              resources:
                limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
    standby:
      - profile: gpu-small
        count: 1
        schedule: "CRON_TZ=Europe/Berlin * 8-17 * * MON-FRI"
    limits:
      maxWorkers: 16
      maxGPUs: 8
      maxIdleTimeout: 30m
      maxJobTimeout: 2d
      maxKeepFor: 1d
