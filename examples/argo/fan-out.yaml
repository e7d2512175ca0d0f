# One job returns a list, a job runs for each item, and a last one sums their results.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: fan-out-
spec:
  serviceAccountName: workflow
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: plan
            template: plan
        - - name: square
            template: square
            withParam: "{{steps.plan.outputs.parameters.numbers}}"
            arguments: {parameters: [{name: number, value: "{{item}}"}]}
        - - name: sum
            template: sum
            when: "{{steps.plan.outputs.parameters.count}} > 0"
            arguments: {parameters: [{name: squares, value: "{{steps.square.outputs.parameters.square}}"}]}

    - name: plan
      outputs:
        parameters:
          - {name: numbers, valueFrom: {supplied: {}}}
          - {name: count, valueFrom: {supplied: {}}}
      plugin:
        rayshare:
          python: |
            import json, os
            with open(os.environ["RAYSHARE_OUTPUTS"], "w") as outputs:
                json.dump({"numbers": [3, 4, 12], "count": 3}, outputs)

    - name: square
      inputs:
        parameters: [{name: number}]
      outputs:
        parameters: [{name: square, valueFrom: {supplied: {}}}]
      plugin:
        rayshare:
          entrypoint: echo "{\"square\":$((N * N))}" > "$RAYSHARE_OUTPUTS"
          runtimeEnv:
            env_vars: {"N": "{{inputs.parameters.number}}"}

    - name: sum
      inputs:
        parameters: [{name: squares}]
      outputs:
        parameters: [{name: total, globalName: total, valueFrom: {supplied: {}}}]
      plugin:
        rayshare:
          python: |
            import json, os
            total = sum(int(square) for square in json.loads(os.environ["SQUARES"]))
            with open(os.environ["RAYSHARE_OUTPUTS"], "w") as outputs:
                json.dump({"total": total}, outputs)
          runtimeEnv:
            env_vars: {SQUARES: "{{inputs.parameters.squares}}"}
