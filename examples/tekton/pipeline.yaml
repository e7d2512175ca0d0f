# Code and data in a workspace, a model from each Ray step, and a container that picks the best.
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  generateName: pipeline-
spec:
  taskRunTemplate:
    serviceAccountName: workflow
  workspaces:
    - name: files
      persistentVolumeClaim: {claimName: workspaces}
      subPath: $(context.pipelineRun.name)
  pipelineSpec:
    workspaces: [{name: files}]
    results:
      - {name: best, value: $(tasks.pick.results.best)}
    tasks:
      - name: prepare
        workspaces: [{name: files}]
        taskSpec:
          workspaces: [{name: files}]
          steps:
            - name: prepare
              image: lab.local/busybox:1 # any image with a shell
              env:
                - {name: GIT_USER, valueFrom: {secretKeyRef: {name: lab-stores, key: user}}}
                - {name: GIT_PASSWORD, valueFrom: {secretKeyRef: {name: lab-stores, key: password}}}
              script: |
                #!/bin/sh -e
                cd "$(workspaces.files.path)"
                wget -q "http://$GIT_USER:$GIT_PASSWORD@git.lab/code/train.py" # stands for a git clone
                mkdir data && for x in 1 2 3 4 5; do echo $x,$((3 * x)); done > data/points.csv

      - name: train
        runAfter: [prepare]
        taskRef: {name: rayshare}
        workspaces: [{name: source, workspace: files}]
        matrix:
          params: [{name: entrypoint, value: [python train.py 0.001, python train.py 0.01, python train.py 0.05]}]
        params:
          - name: step
            value: |
              runtimeEnv: {working_dir: ., excludes: [models]}
              env:
                - name: TRACKING_TOKEN
                  valueFrom: {secretKeyRef: {name: tracking, key: token}}
              files: {outputs: [models]}

      - name: pick
        runAfter: [train]
        workspaces: [{name: files}]
        taskSpec:
          workspaces: [{name: files}]
          results: [{name: best}]
          steps:
            - name: pick
              image: lab.local/busybox:1
              script: |
                #!/bin/sh -e
                cd "$(workspaces.files.path)/models"
                grep . */loss | sort -t: -k2 -n | head -1 | cut -d/ -f1 | tr -d '\n' > "$(results.best.path)"
