# The smallest workflow: one job, on the cluster that the namespace's default profile describes.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: hello-
spec:
  serviceAccountName: workflow
  entrypoint: hello
  templates:
    - name: hello
      plugin:
        rayshare:
          entrypoint: python -c 'import ray; ray.init(); print(ray.cluster_resources())'
