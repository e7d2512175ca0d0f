# Two tasks one after the other, then two side by side, all on one cluster: the same one that the
# shared-*.yaml workflows for Argo use, since the pool label is the same.
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  generateName: powers-
  labels:
    rayshare.dev/pool: examples
spec:
  taskRunTemplate:
    serviceAccountName: workflow
  params:
    - name: step
      value: "sharing: {idleTimeout: 20s}"
  pipelineSpec:
    params: [{name: step}]
    tasks:
      - name: version
        taskRef: {name: rayshare}
        params:
          - {name: step, value: $(params.step)}
          - {name: entrypoint, value: ray --version}
      - name: resources
        runAfter: [version]
        taskRef: {name: rayshare}
        params:
          - {name: step, value: $(params.step)}
          - name: entrypoint
            value: python -c 'import ray; ray.init(); print("the cluster has", ray.cluster_resources()["CPU"], "CPUs")'
      - name: powers
        runAfter: [resources]
        matrix:
          params: [{name: exponent, value: ["2", "3"]}]
        params: [{name: step, value: $(params.step)}]
        taskSpec:
          params: [{name: step}, {name: exponent}]
          steps:
            - name: sum
              ref: {name: rayshare}
              params:
                - {name: step, value: $(params.step)}
                - name: entrypoint
                  value: |
                    python - <<'END'
                    import ray
                    power = ray.remote(lambda n: n ** $(params.exponent))
                    print("the powers of 1 to 10 add up to", sum(ray.get([power.remote(n) for n in range(1, 11)])))
                    END
