# Ten epochs that survive the loss of their cluster.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: checkpoints-
spec:
  serviceAccountName: workflow
  entrypoint: main
  templates:
    - name: main
      retryStrategy: {retryPolicy: OnError, limit: 3}
      plugin:
        rayshare:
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
