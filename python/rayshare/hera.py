"""Ray steps for Hera. This module only writes templates; `rayshare validate` checks them."""

from __future__ import annotations

import contextvars
import difflib
import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from hera.shared._pydantic import get_fields
from hera.workflows import DAG, HTTP, Artifact, Parameter, Step, Task, Workflow, models
from hera.workflows._context import _context

from rayshare import fields
from rayshare._signature import Signature
from rayshare._source import program

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Options", "RayScript", "RayStep", "ray_script"]

Function = TypeVar("Function", bound=Callable[..., Any])


class Options(fields.Step, total=False):
    """A step's fields, and those of Hera's templates that have an effect on it."""

    name: str
    inputs: Any
    outputs: Any
    retry_strategy: int | models.RetryStrategy
    """A number is the limit of retries, after a failed job and after a lost cluster alike."""
    timeout: str
    active_deadline_seconds: int | str
    memoize: models.Memoize
    synchronization: models.Synchronization
    metrics: Any
    archive_location: models.ArtifactLocation
    service_account_name: str
    labels: dict[str, str]
    annotations: dict[str, str]


def _refuse_unknown(who: str, given: Iterable[str], known: Iterable[str]) -> None:
    known = sorted(known)
    for name in sorted(set(given).difference(known)):
        near = difflib.get_close_matches(name, known, n=1)
        raise TypeError(f"{who} has no {name!r}; " + (f"did you mean {near[0]!r}?" if near else "it has " + ", ".join(known)))


class _Plugin(models.Plugin):
    # Hera's own model drops the fields that it does not declare.
    rayshare: dict[str, Any]


class RayStep(HTTP):
    """A template that runs on Ray, such as RayStep(name="train", entrypoint="python train.py")."""

    # Of Hera's public templates, HTTP is the one without a container.
    url: str = ""

    def __init__(self, **options: Unpack[Options]) -> None:
        _refuse_unknown("RayStep", options, Options.__annotations__)
        template: dict[str, Any] = dict(options)
        step = {key: template.pop(name) for name, key in fields.KEYS.items() if name in template}
        if isinstance(limit := template.get("retry_strategy"), int):
            template["retry_strategy"] = models.RetryStrategy.parse_obj({"limit": limit, "retryPolicy": "Always"})
        super().__init__(plugin=_Plugin(rayshare=step), **template)

    def _build_template(self) -> models.Template:
        template = super()._build_template()
        template.http, template.metrics = None, self._build_metrics()
        for output in template.outputs and template.outputs.parameters or []:
            if output.value is None and output.value_from is None:
                output.value_from = models.ValueFrom(supplied=models.SuppliedValueFrom())
        return template


def _returned(node: Step | Task) -> str:
    return str(node.get_parameter("result").value)


# Argo's own result is the JSON object of all outputs, which for these is not what the function has returned.
class _ValueStep(Step):
    result = property(_returned)


class _ValueTask(Task):
    result = property(_returned)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


class RayScript(Generic[Function]):
    """A function that is a task or a step when it is called in a workflow, and plain Python elsewhere."""

    def __init__(self, function: Function, options: Options) -> None:
        _refuse_unknown("ray_script", options, Options.__annotations__.keys() - {"entrypoint", "python", "prewarm"})
        self.wrapped_function, self._options = function, options
        functools.update_wrapper(self, function)

    @functools.cached_property
    def _signature(self) -> Signature:
        return Signature(self.wrapped_function)

    @functools.cached_property
    def template(self) -> RayStep:
        """Is made on first use, when the module has all that the function refers to."""
        options, signature = self._options.copy(), self._signature
        options.setdefault("name", self.wrapped_function.__name__.strip("_").replace("_", "-"))
        own_outputs = _listed(options.get("outputs"))
        declared = {output.name for output in own_outputs}
        options["inputs"] = [*signature.inputs, *_listed(options.get("inputs"))]
        options["outputs"] = [*(output for output in signature.outputs if output.name not in declared), *own_outputs]
        options["python"] = program(self.wrapped_function, signature.arguments, signature.returns_value)
        # Hera would make it a part of whichever DAG is open.
        return contextvars.Context().run(lambda: RayStep(**options))

    def __call__(self, *args: Any, **given: Any) -> Any:
        if not _context.pieces:
            return self.wrapped_function(*args, **given)
        name, around = str(self.template.name), _context.pieces[-1]
        if args:
            raise TypeError(f"in a workflow, {name} takes its arguments by name")
        if isinstance(around, Workflow):
            if given:
                raise TypeError(f"as an entrypoint, {name} takes no arguments here; give them to the Workflow")
            return _context.add_sub_node(self.template)
        node: type[Step | Task] = Task if isinstance(around, DAG) else Step
        if self._signature.returns_value:
            node = _ValueTask if node is Task else _ValueStep
        own = {key: given.pop(key) for key in list(given) if key in get_fields(node)}
        return node(**{"name": name, **own, "template": self.template, "arguments": self._arguments(given, own)})

    def _arguments(self, by_name: dict[str, Any], node: dict[str, Any]) -> list[Any]:
        arguments = []
        for argument in [*_listed(node.get("arguments")), by_name]:
            if not isinstance(argument, dict):
                arguments.append(argument)
                continue
            for name, value in argument.items():
                name = str(self._signature.names.get(name, name))
                arguments.append(value.with_name(name) if isinstance(value, (Artifact, Parameter)) else Parameter(name=name, value=value))
        inputs = self.template._build_inputs() or models.Inputs()
        parameters, named = inputs.parameters or [], {argument.name for argument in arguments}
        _refuse_unknown(str(self.template.name), named, [p.name for p in parameters] + [a.name for a in inputs.artifacts or []])
        return arguments + _from_items([p for p in parameters if p.name not in named], node)


def _from_items(free: list[models.Parameter], node: dict[str, Any]) -> list[Parameter]:
    """Returns the arguments that a loop's items stand for."""
    items = node.get("with_items") or node.get("with_param")
    if items is None and "with_sequence" not in node:
        return []
    keys = [p.name for p in free if isinstance(items, list) and all(isinstance(item, dict) and p.name in item for item in items)]
    lacking = [p.name for p in free if p.default is None and p.value is None]
    if not keys and len(lacking) == 1:
        return [Parameter(name=lacking[0], value="{{item}}")]
    return [Parameter(name=key, value="{{item." + key + "}}") for key in keys or lacking]


def ray_script(**options: Unpack[Options]) -> Callable[[Function], RayScript[Function]]:
    """Makes a function a Ray step: its arguments are parameters, annotated paths are artifacts, and what it returns are the outputs."""
    return lambda function: RayScript(function, options)
