# Ray Tune tries several learning rates at once. The step returns the best, and all checkpoints as an artifact.
# The first step starts the cluster while the second does other work.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: tune-
spec:
  serviceAccountName: workflow
  entrypoint: main
  templates:
    - name: main
      steps:
        - - {name: prewarm, template: prewarm}
        - - {name: prepare, template: prepare}
        - - {name: tune, template: tune}

    - name: prewarm
      plugin:
        rayshare: {prewarm: true}

    - name: prepare
      suspend: {duration: 5s} # stands for any work that needs no Ray

    - name: tune
      outputs:
        parameters:
          - {name: rate, valueFrom: {supplied: {}}}
          - {name: accuracy, valueFrom: {supplied: {}}}
        artifacts:
          - {name: experiment, path: experiment}
      plugin:
        rayshare:
          jobTimeout: 10m
          python: |
            import json, math, os, pathlib, random, tempfile
            from ray import tune

            random.seed(1)
            points = [(random.gauss(0, 1), random.gauss(0, 1)) for _ in range(1000)]
            data = [((x, y, 1.0), float(2 * x - y > 0.5)) for x, y in points]

            def predict(weights, features):
                return (1 + math.tanh(sum(w * f for w, f in zip(weights, features)) / 2)) / 2

            def accuracy(weights):
                return sum(round(predict(weights, features)) == label for features, label in data[800:]) / 200

            def train(config):
                weights = [0.0, 0.0, 0.0]
                for features, label in data[:800] * 10:
                    error = label - predict(weights, features)
                    weights = [w + config["rate"] * error * f for w, f in zip(weights, features)]
                with tempfile.TemporaryDirectory() as folder:
                    pathlib.Path(folder, "weights.json").write_text(json.dumps(weights))
                    tune.report({"accuracy": accuracy(weights)}, checkpoint=tune.Checkpoint.from_directory(folder))

            # Tune insists on an absolute path. The folder is an output, so every node has it.
            best = tune.Tuner(
                train, param_space={"rate": tune.grid_search([1e-5, 1e-3, 1e-1])},
                run_config=tune.RunConfig(storage_path=os.path.abspath("experiment")),
            ).fit().get_best_result("accuracy", "max")
            weights = json.loads(pathlib.Path(best.checkpoint.path, "weights.json").read_text())
            with open(os.environ["RAYSHARE_OUTPUTS"], "w") as outputs:
                json.dump({"rate": best.config["rate"], "accuracy": accuracy(weights)}, outputs)
