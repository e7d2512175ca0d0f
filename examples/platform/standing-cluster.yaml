# A cluster for ../steps/existing.yaml. Create its token first, and list the Secret under
# existingClusterSecrets in rayshare's chart:
#   kubectl create secret generic standing-token --from-literal=auth_token="$(openssl rand -hex 32)"
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: standing
spec:
  rayVersion: 2.54.0
  authOptions: {mode: token, secretName: standing-token}
  headGroupSpec:
    rayStartParams: {num-cpus: "2", object-store-memory: "100000000"}
    template:
      spec:
        terminationGracePeriodSeconds: 10
        containers:
          - name: ray
            image: lab.local/ray:2.54.0 # your Ray image
            resources:
              requests: {cpu: 50m, memory: 512Mi}
              limits: {memory: 4Gi}
