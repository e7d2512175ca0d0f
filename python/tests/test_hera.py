import base64
import dataclasses
import json
import os
import os.path as paths
import re
import subprocess
import sys
from math import floor
from pathlib import Path
from typing import Annotated, Literal, TypedDict

import pytest
from hera.workflows import DAG, Artifact, Parameter, Steps, Workflow

from rayshare.hera import RayStep, ray_script

SCALE = 3
TOKEN = os.environ.get("TOKEN", "hunter2")
CHANGED = [1]
CHANGED.append(2)


def built(body, around=DAG):
    with Workflow(generate_name="test-", entrypoint="main") as workflow, around(name="main"):
        body()
    return {template["name"]: template for template in workflow.to_dict()["spec"]["templates"]}


def arguments_of(task):
    return {argument["name"]: argument.get("value", argument.get("from")) for kind in task["arguments"].values() for argument in kind}


@pytest.fixture
def run(tmp_path):
    """Fills the parameters in as Argo does, and runs the job in a Python that has no packages."""

    def run(function, **arguments):
        templates = built(lambda: function(arguments=arguments))
        template, task = templates[function.template.name], templates["main"]["dag"]["tasks"][0]
        values = {parameter["name"]: parameter.get("default") for parameter in template.get("inputs", {}).get("parameters", [])}
        values |= arguments_of(task) if arguments else {}
        source = re.sub(
            r"\{\{=toBase64\(inputs\['parameters'\]\['(.*?)'\]\)\}\}",
            lambda match: base64.b64encode(values[match[1]].encode()).decode(),
            template["plugin"]["rayshare"]["python"],
        )
        ended = subprocess.run(
            [sys.executable, "-IS", "-c", source], cwd=tmp_path, env={"RAYSHARE_OUTPUTS": "out"}, capture_output=True, check=False
        )
        return json.loads((tmp_path / "out").read_text()) if ended.returncode == 0 else ended.stderr.decode()

    return run


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (str, "007"),
        (str, "7"),
        (str, ""),
        (str, "null"),
        (str, "it's \"é\" '''\n\\n $HOME {x}"),
        (list[str], ["007", 'a"\nb']),
        (int, -7),
        (float, 1e-9),
        (bool, False),
        (dict[str, list[int]], {"a": [1]}),
        (str | None, None),
        (str | None, "7"),
        (tuple[int, ...], (1, 2)),
        (Literal["1", "2"], "1"),
    ],
)
def test_an_argument_arrives_with_its_value_and_its_type(run, hint, value):
    @ray_script()
    def echo(value: hint):
        return {"seen": repr(value)}

    assert run(echo, value=value) == {"seen": repr(value)}


def test_defaults_and_arguments_without_a_type(run):
    @ray_script()
    def echo(a, b, c="7", d: float = 2, e: int | None = None, *, f: Annotated[int, Parameter(name="the-f")] = 1):
        return repr([a, b, c, d, e, f])

    assert run(echo, a="007", b=[1], f=5) == {"result": "['007', [1], '7', 2.0, None, 5]"}
    assert "the argument d is not of its type" in run(echo, a=1, b=1, d="fast")
    assert echo(1, 2) == "[1, 2, '7', 2, None, 1]", "outside a workflow, it is plain Python"


@ray_script()
def uses_its_module(x: float):
    TOKEN = "a local one"
    return {"y": Box(scaled(x)).content, "name": paths.basename(TOKEN)}


@dataclasses.dataclass
class Box:
    content: int


def scaled(x: float) -> int:
    return floor(x * SCALE)


def test_what_a_function_uses_of_its_module_goes_with_it(run):
    assert run(uses_its_module, x=1.5) == uses_its_module(1.5) == {"y": 4, "name": "a local one"}


def test_what_cannot_go_with_it_is_named():
    enclosed = 1

    def secret():
        return TOKEN

    def changed():
        return CHANGED

    def closure():
        return enclosed

    def step():
        return uses_its_module(1)

    def boxed(box: list[Box]): ...
    def starred(*rest): ...
    def loaded(data: Annotated[str, Artifact()]): ...
    async def later(): ...

    for function, said in {
        secret: "uses TOKEN",
        changed: "uses CHANGED",
        closure: "uses enclosed",
        step: "uses uses_its_module",
        boxed: "argument box of boxed has the type",
        starred: "argument rest",
        loaded: "pathlib.Path",
        later: "plain def",
    }.items():
        with pytest.raises(TypeError, match=said):
            built(ray_script()(function))


def test_annotated_paths_are_artifacts(run, tmp_path):
    @ray_script()
    def copy(
        tag: str,
        data: Annotated[Path, Artifact(name="rows")],
        extra: Annotated[Path | None, Artifact(optional=True)],
        model: Annotated[Path, Artifact(path="models/{{inputs.parameters.tag}}", output=True)],
    ):
        model.write_text(data.read_text())
        return {"absolute": model.is_absolute(), "extra": extra}

    (tmp_path / "rows").write_text("1,3")
    assert run(copy, tag="it's") == {"absolute": True, "extra": None}
    assert (tmp_path / "models/it's").read_text() == "1,3"
    templates = built(lambda: copy(tag="b", data=copy(name="first", tag="a").get_artifact("model")))
    assert templates["copy"]["inputs"]["artifacts"] == [
        {"name": "rows", "path": "rows"},
        {"name": "extra", "optional": True, "path": "extra"},
    ]
    assert arguments_of(templates["main"]["dag"]["tasks"][1]) == {"tag": "b", "rows": "{{tasks.first.outputs.artifacts.model}}"}


class Scores(TypedDict):
    loss: float


def test_outputs_are_those_that_the_function_always_returns():
    def literals(x):
        def inner():
            return 1

        if x:
            return {"a": inner(), "b": 2, "no name": 3}
        return {"a": 1, "no name": 3}

    def typed() -> Scores:
        return Scores(loss=1)

    def unknown() -> dict:
        return dict.fromkeys("a")

    def value():
        return [1]

    def nothing(): ...

    for function, names in {literals: ["a"], typed: ["loss"], unknown: [], value: ["result"], nothing: []}.items():
        outputs = built(ray_script()(function))[function.__name__].get("outputs", {}).get("parameters", [])
        assert outputs == [{"name": name, "valueFrom": {"supplied": {}}} for name in names]


@ray_script()
def numbers():
    return [1, 2]


@ray_script()
def add(a: int, b: int, c: int = 0):
    return a + b + c


def test_a_loop_fills_the_arguments_that_are_lacking():
    def body():
        add(name="one", a=1, with_param=numbers().result)
        add(name="two", with_param="{{workflow.parameters.pairs}}")
        add(name="keys", b=1, with_items=[{"a": 1, "c": 2}])

    steps = [group[0] for group in built(body, Steps)["main"]["steps"]]
    assert steps[1]["withParam"] == "{{steps.numbers.outputs.parameters.result}}"
    assert [arguments_of(step) for step in steps[1:]] == [
        {"a": "1", "b": "{{item}}"},
        {"a": "{{item.a}}", "b": "{{item.b}}"},
        {"a": "{{item.a}}", "b": "1", "c": "{{item.c}}"},
    ]


def test_a_function_or_an_entrypoint_is_a_workflows_only_template():
    with Workflow(name="test", entrypoint="train") as workflow:
        RayStep(name="train", entrypoint="python train.py", job_timeout="1h", runtime_env={"pip": ["x"]}, retry_strategy=2)
        numbers()
    train, function = workflow.to_dict()["spec"]["templates"]
    assert function["name"] == "numbers"
    assert train == {
        "name": "train",
        "retryStrategy": {"limit": 2, "retryPolicy": "Always"},
        "plugin": {"rayshare": {"entrypoint": "python train.py", "jobTimeout": "1h", "runtimeEnv": {"pip": ["x"]}}},
    }


def test_nothing_is_ignored_in_silence():
    for mistake, said in [
        (lambda: ray_script(jobTimeout="1h")(scaled), "did you mean 'job_timeout'"),
        (lambda: ray_script(entrypoint="x")(scaled), "has no 'entrypoint'"),
        (lambda: RayStep(name="x", image="ray"), "has no 'image'"),
        (lambda: built(lambda: add(a=1, bb=2)), "did you mean 'b'"),
        (lambda: built(lambda: add(1, 2)), "by name"),
    ]:
        with pytest.raises(TypeError, match=said):
            mistake()
