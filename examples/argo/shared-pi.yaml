# Estimates pi twice, one step after the other. Every workflow with this pool label and the same
# cluster uses one RayCluster, which goes once it has been idle for idleTimeout.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: pi-
  labels:
    rayshare.dev/pool: examples
spec:
  serviceAccountName: workflow
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: rough
            template: estimate
            arguments: {parameters: [{name: darts, value: "10000"}]}
        - - name: fine
            template: estimate
            arguments: {parameters: [{name: darts, value: "500000"}]}
    - name: estimate
      inputs:
        parameters: [{name: darts}]
      plugin:
        rayshare:
          entrypoint: |
            python - <<'END'
            import os, random, ray

            @ray.remote
            def hits(darts):
                return sum(random.random() ** 2 + random.random() ** 2 <= 1 for _ in range(darts))

            darts, tasks = int(os.environ["DARTS"]), 8
            total = sum(ray.get([hits.remote(darts) for _ in range(tasks)]))
            print(f"pi is about {4 * total / (darts * tasks):.4f}, by {darts * tasks} darts")
            END
          runtimeEnv:
            env_vars:
              DARTS: "{{inputs.parameters.darts}}"
          sharing:
            idleTimeout: 20s
