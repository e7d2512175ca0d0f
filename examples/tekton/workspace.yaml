# The files in a workspace are the job's code. The first step stands for a git clone.
apiVersion: tekton.dev/v1
kind: TaskRun
metadata:
  generateName: workspace-
spec:
  serviceAccountName: workflow
  workspaces: [{name: source, emptyDir: {}}]
  taskSpec:
    workspaces: [{name: source}]
    steps:
      - name: checkout
        image: lab.local/busybox:1 # any image with a shell
        script: |
          #!/bin/sh
          cd "$(workspaces.source.path)"
          echo 'import os; print("my files:", *sorted(os.listdir()))' > main.py
          echo '*.ckpt' > .gitignore
          touch large.ckpt notes.md
      - name: train
        ref: {name: rayshare}
        computeResources:
          requests: {cpu: 10m, memory: 64Mi}
          limits: {memory: 128Mi}
        params:
          - name: step
            value: |
              entrypoint: python main.py
              runtimeEnv:
                working_dir: $(workspaces.source.path)
                excludes: ["*.md"]
