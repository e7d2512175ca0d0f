# Ten epochs that survive the loss of their cluster. The workspace keeps the checkpoints between attempts.
apiVersion: tekton.dev/v1
kind: TaskRun
metadata:
  generateName: checkpoints-
spec:
  serviceAccountName: workflow
  retries: 3
  taskRef: {name: rayshare}
  workspaces:
    - name: source
      persistentVolumeClaim: {claimName: workspaces}
  params:
    - name: step
      value: |
        files: {checkpoints: ckpt, checkpointInterval: 1s}
        python: |
          import json, os, pathlib, time

          saved = pathlib.Path("ckpt/model.json")
          done, slope = json.loads(saved.read_text()) if saved.exists() else (0, 0.0)
          print(f"attempt {os.environ['RAYSHARE_ATTEMPT']} starts after epoch {done}")
          for epoch in range(done + 1, 11):
              print("epoch", epoch, flush=True)
              time.sleep(4)  # stands for the work
              slope += 0.3 * (3 - slope)
              saved.write_text(json.dumps([epoch, slope]))
          print(f"the slope is {slope:.6f}")
