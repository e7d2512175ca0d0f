# The smallest TaskRun: one job, on the cluster that the namespace's default profile describes.
apiVersion: tekton.dev/v1
kind: TaskRun
metadata:
  generateName: hello-
spec:
  serviceAccountName: workflow
  taskRef: {name: rayshare}
  params:
    - name: entrypoint
      value: python -c 'import ray; ray.init(); print(ray.cluster_resources())'
