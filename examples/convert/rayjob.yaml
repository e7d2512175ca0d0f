# A plain RayJob, to try: rayshare convert examples/convert/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: greeting
spec:
  entrypoint: python -c 'import os, ray; print("result:", os.environ["CODE"], ray.get(ray.remote(lambda:6*7).remote()))'
  runtimeEnvYAML: |
    env_vars:
      CODE: "007"
  shutdownAfterJobFinishes: true
  backoffLimit: 0
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: lab.local/ray:2.54.0
          resources:
            requests: {cpu: 10m}
  rayClusterSpec:
    headGroupSpec:
      rayStartParams: {num-cpus: "2", object-store-memory: "100000000"}
      template:
        spec:
          containers:
            - name: ray
              image: lab.local/ray:2.54.0 # your Ray image
              resources:
                requests: {cpu: 50m, memory: 512Mi}
                limits: {memory: 4Gi}
