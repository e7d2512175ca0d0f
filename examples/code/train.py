"""Fits y = slope * x by gradient descent, and writes the model to the folder models/RATE."""
import json
import os
import pathlib
import sys

import ray


@ray.remote
def fit(rate):
    # Tasks see the step's files and variables, as the driver does.
    if not os.environ["TRACKING_TOKEN"]:
        raise ValueError("the token is empty")
    points = [tuple(map(float, line.split(","))) for line in open("data/points.csv")]
    slope = 0.0
    for _ in range(10):
        slope -= rate * sum(2 * x * (slope * x - y) for x, y in points) / len(points)
    return slope, sum((slope * x - y) ** 2 for x, y in points) / len(points)


rate = float(sys.argv[1])
slope, loss = ray.get(fit.remote(rate))
print(f"rate {rate}: slope {slope:.3f}, loss {loss:.6f}")
model = pathlib.Path("models", sys.argv[1])
model.mkdir(parents=True)
(model / "weights.json").write_text(json.dumps({"slope": slope}))
(model / "loss").write_text(f"{loss:.6f}\n")
