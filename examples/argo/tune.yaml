# Trains a classifier with several learning rates at once, and returns the best one.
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
      plugin:
        rayshare:
          jobTimeout: 10m
          python: |
            import json, math, os, random, ray

            random.seed(1)
            points = [(random.gauss(0, 1), random.gauss(0, 1)) for _ in range(1000)]
            data = ray.put([((x, y, 1.0), float(2 * x - y > 0.5)) for x, y in points])

            @ray.remote
            def train(data, rate):
                weights = [0.0, 0.0, 0.0]
                def predict(features):
                    return (1 + math.tanh(sum(w * f for w, f in zip(weights, features)) / 2)) / 2
                for features, label in data[:800] * 10:
                    error = label - predict(features)
                    weights = [w + rate * error * f for w, f in zip(weights, features)]
                return sum(round(predict(features)) == label for features, label in data[800:]) / 200, rate

            accuracy, rate = max(ray.get([train.remote(data, rate) for rate in (1e-5, 1e-3, 1e-1)]))
            with open(os.environ["RAYSHARE_OUTPUTS"], "w") as outputs:
                json.dump({"rate": rate, "accuracy": accuracy}, outputs)
