# One job returns a list, a job runs for each item, and a last one sums their results.
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  generateName: fan-out-
spec:
  taskRunTemplate:
    serviceAccountName: workflow
  pipelineSpec:
    results:
      - {name: total, value: $(tasks.sum.results.total)}
    tasks:
      - name: plan
        taskSpec:
          results: [{name: numbers, type: array}]
          steps:
            - name: plan
              ref: {name: rayshare}
              params:
                - {name: results, value: [numbers]}
                - name: step
                  value: |
                    python: |
                      import json, os
                      with open(os.environ["RAYSHARE_OUTPUTS"], "w") as outputs:
                          json.dump({"numbers": ["3", "4", "12"]}, outputs)  # Tekton's arrays hold only text

      - name: square
        matrix:
          params: [{name: number, value: "$(tasks.plan.results.numbers[*])"}]
        taskSpec:
          params: [{name: number}]
          results: [{name: square}]
          steps:
            - name: square
              ref: {name: rayshare}
              params:
                - {name: results, value: [square]}
                - {name: entrypoint, value: 'echo "{\"square\":$((N * N))}" > "$RAYSHARE_OUTPUTS"'}
                - {name: step, value: 'runtimeEnv: {env_vars: {N: "$(params.number)"}}'}

      - name: sum
        params: [{name: squares, value: "$(tasks.square.results.square[*])"}]
        taskSpec:
          params: [{name: squares, type: array}]
          results: [{name: total}]
          steps:
            # Tekton puts an array only into a list of arguments, so this step makes text of it.
            - name: join
              image: lab.local/busybox:1 # any image with a shell
              results: [{name: terms}]
              args: ["$(params.squares[*])"]
              script: |
                #!/bin/sh
                printf '%s + ' "$@" > "$(step.results.terms.path)"
            - name: sum
              ref: {name: rayshare}
              params:
                - {name: results, value: [total]}
                - {name: entrypoint, value: 'echo "{\"total\":$(( $(steps.join.results.terms) 0 ))}" > "$RAYSHARE_OUTPUTS"'}
