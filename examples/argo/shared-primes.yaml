# Counts primes in three ranges at once, on the same cluster as shared-pi.yaml.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: primes-
  labels:
    rayshare.dev/pool: examples
spec:
  serviceAccountName: workflow
  entrypoint: main
  templates:
    - name: main
      dag:
        tasks:
          - name: count
            template: count
            arguments: {parameters: [{name: below, value: "{{item}}"}]}
            withItems: [10000, 100000, 200000]
    - name: count
      inputs:
        parameters: [{name: below}]
      retryStrategy:
        # Another try helps if the cluster was lost, and not if the job failed.
        retryPolicy: OnError
        limit: 2
      plugin:
        rayshare:
          entrypoint: |
            python - <<'END'
            import math, os, ray

            @ray.remote
            def primes(numbers):
                return sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)

            below = int(os.environ["BELOW"])
            count = sum(ray.get([primes.remote(range(2 + i, below, 4)) for i in range(4)]))
            print(f"there are {count} primes below {below}")
            END
          runtimeEnv:
            env_vars:
              BELOW: "{{inputs.parameters.below}}"
          jobTimeout: 10m
          sharing:
            idleTimeout: 20s
