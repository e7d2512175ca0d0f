"""Reads a template's inputs and outputs from a function."""

from __future__ import annotations

import ast
import inspect
import re
import types
import typing
from collections import abc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from hera.shared.serialization import serialize
from hera.workflows import Artifact, Parameter

from rayshare._source import Argument, definition

_SCALARS = {str: "str", int: "int", float: "float", bool: "json", Path: "Path", Any: "guess"}
_COLLECTIONS = {list: "json", dict: "json", abc.Sequence: "json", abc.Mapping: "json", tuple: "tuple", set: "set"}


def _kind(hint: Any) -> str | None:
    """Names the way in which the job reads a parameter of a type. With a question mark, it may be None."""
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if origin in (typing.Union, types.UnionType, Literal):
        hints = {type(part) if origin is Literal else part for part in parts}
        kinds = {_kind(part) for part in hints - {type(None)}}
        if None in kinds or not kinds:
            return None
        return (str(kinds.pop()) if len(kinds) == 1 else "guess") + "?" * (type(None) in hints)
    # What a collection holds stays as JSON has it.
    if any(part is not Ellipsis and (_kind(part) or "Path").rstrip("?") in ("Path", "tuple", "set") for part in parts):
        return None
    return "json" if typing.is_typeddict(hint) else (_SCALARS | _COLLECTIONS).get(origin)


def _returned(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return) and child.value and ast.unparse(child.value) != "None":
            yield child.value
        elif not isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield from _returned(child)


def _keys(value: ast.expr) -> set[str]:
    return {key.value for key in getattr(value, "keys", []) if isinstance(key, ast.Constant) and isinstance(key.value, str)}


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.inputs: list[Parameter | Artifact] = []
        self.outputs: list[Parameter | Artifact] = []
        self.arguments: dict[str, Argument] = {}
        self.names: dict[str, str] = {}
        """Argo's name for each of the function's arguments."""
        values = list(_returned(definition(function)))
        hints = typing.get_type_hints(function, include_extras=True)
        for name, parameter in inspect.signature(function).parameters.items():
            where = f"the argument {name} of {function.__name__}"
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{where} cannot be passed by name; make it a plain argument")
            hint = hints.get(name, str if isinstance(parameter.default, str) else Any)
            hint, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
            note = next((note for note in notes if isinstance(note, (Parameter, Artifact))), Parameter()).copy()
            self.names[name] = note.name = note.name or name
            if isinstance(note, Artifact):
                self.arguments[name] = self._add_artifact(where, note, hint)
            else:
                self.arguments[name] = self._add_parameter(where, note, hint, parameter.default)

        hint = hints.get("return", dict if all(isinstance(value, ast.Dict) for value in values) else Any)
        is_dict = typing.is_typeddict(hint) or (get_origin(hint) or hint) in (dict, abc.Mapping)
        self.returns_value = bool(values) and not is_dict
        """Is set if what the function returns is the one output "result"."""
        keys = {"result"} if self.returns_value else set.intersection(*map(_keys, values)) if values else set()
        self.outputs += [
            Parameter(name=key) for key in sorted(getattr(hint, "__required_keys__", keys)) if re.fullmatch(r"(?a)[\w-]+", key)
        ]

    def _add_artifact(self, where: str, artifact: Artifact, hint: Any) -> Argument:
        kind = _kind(hint)
        if kind not in ("Path", "Path?") or artifact.loader:
            raise TypeError(f"{where} is an artifact; make it a pathlib.Path, without a loader")
        artifact.path = artifact.path or artifact.name
        (self.outputs if artifact.output else self.inputs).append(artifact)
        return Argument("output" if artifact.output else "input?" if artifact.optional else "input", str(artifact.path))

    def _add_parameter(self, where: str, parameter: Parameter, hint: Any, default: Any) -> Argument:
        kind = _kind(hint)
        if parameter.output:
            raise TypeError(f"{where} is an output parameter; return its value in a dict instead")
        if kind is None:
            raise TypeError(f"{where} has the type {hint}, which a parameter cannot carry; use text, numbers, lists and dicts")
        if default is not inspect.Parameter.empty:
            parameter.default = serialize(
                str(default) if isinstance(default, Path) else list(default) if isinstance(default, set) else default
            )
        self.inputs.append(parameter)
        return Argument(kind.rstrip("?") + "?" if default is None else kind, "{{inputs.parameters." + str(parameter.name) + "}}")
