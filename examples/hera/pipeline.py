# Data from one step, a model for each rate, and the best of them. Run: python pipeline.py | argo submit -
from pathlib import Path
from typing import Annotated

from hera.workflows import DAG, Artifact, NoneArchiveStrategy, S3Artifact, Workflow
from rayshare.hera import ray_script

# Argo gathers the artifacts of a loop only by a folder that they have in common.
MODELS = "{{workflow.name}}/models"
model = S3Artifact(key=MODELS + "/{{inputs.parameters.rate}}", archive=NoneArchiveStrategy(), output=True)

@ray_script()
def prepare(data: Annotated[Path, Artifact(output=True)]) -> None:
    data.write_text("".join(f"{x},{3 * x}\n" for x in range(1, 6)))

@ray_script(retry_strategy=2)
def train(rate: float, data: Annotated[Path, Artifact()], model: Annotated[Path, model]) -> dict:
    import ray
    points = [tuple(map(float, line.split(","))) for line in data.read_text().split()]
    gradient, slope = ray.remote(lambda slope: sum(2 * x * (slope * x - y) for x, y in points) / len(points)), 0.0
    for _ in range(10):
        slope -= rate * ray.get(gradient.remote(slope))
    model.write_text(str(slope))
    return {"rate": rate, "loss": sum((slope * x - y) ** 2 for x, y in points)}

@ray_script()
def pick(scores: list[dict], models: Annotated[Path, S3Artifact(key=MODELS)]) -> dict:
    best = min(scores, key=lambda score: float(score["loss"]))["rate"]
    return {"best": best, "slope": float((models / str(best)).read_text())}

with Workflow(generate_name="pipeline-", entrypoint="main", service_account_name="workflow") as workflow, DAG(name="main"):
    prepared = prepare()
    trained = train(data=prepared.get_artifact("data"), with_items=[0.001, 0.01, 0.05])
    prepared >> trained >> pick(scores=trained.get_parameters_as("scores"))

print(workflow.to_yaml())
