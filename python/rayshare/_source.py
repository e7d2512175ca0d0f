"""Turns a function into a program that needs neither its module nor this package."""

from __future__ import annotations

import ast
import base64
import builtins
import inspect
import re
import symtable
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rayshare import _job


class Argument(NamedTuple):
    kind: str
    """Is one that _job knows."""
    text: str
    """May refer to the template's parameters."""


def definition(function: Callable[..., Any]) -> ast.FunctionDef:
    """Returns the function without its decorators, annotations and defaults, which the job has no use for."""
    # A nested function is indented, and dedenting would change its strings.
    source = inspect.getsource(function)
    node = ast.parse("if True:\n" + source).body[0].body[0] if source[0].isspace() else ast.parse(source).body[0]  # type: ignore[attr-defined]
    if not isinstance(node, ast.FunctionDef) or hasattr(function, "__wrapped__") or inspect.isgeneratorfunction(function):
        raise TypeError(f"{function.__name__} must be a plain def, with @ray_script directly above it")
    node.decorator_list, node.returns, node.args.defaults = [], None, []
    node.args.kw_defaults = [None] * len(node.args.kwonlyargs)
    for argument in node.args.args + node.args.kwonlyargs:
        argument.annotation = None
    return node


def _globals(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced())
    for child in table.get_children():
        yield from _globals(child)


def _bindings(name: str, module: ast.Module, value: object) -> Iterator[ast.stmt]:
    """Yields the module's statements that give a name its value, if they give the same anywhere."""
    for node in module.body:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            aliases = [alias for alias in node.names if (alias.asname or alias.name.split(".")[0]) == name]
            if aliases and not getattr(node, "level", 0):
                yield ast.copy_location(type(node)(**{**dict(ast.iter_fields(node)), "names": aliases}), node)
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)) and node.name == name:
            yield node
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            targets: list[ast.expr] = node.targets if isinstance(node, ast.Assign) else [node.target]
            # A computed value may be a secret, or differ on the cluster.
            if [ast.unparse(target) for target in targets] == [name] and _is_literal(node.value, value):
                yield ast.copy_location(ast.Assign(targets, node.value), node)


def _is_literal(node: ast.expr, value: object) -> bool:
    try:
        return repr(ast.literal_eval(node)) == repr(value)
    except ValueError:
        return False


def _needs(function: Callable[..., Any], source: str) -> list[str]:
    """Returns what the source uses of the function's module, in that module's order."""
    module = ast.parse("".join(inspect.findsource(function)[0]))
    enclosed = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    found: dict[str, int] = {}
    seen, pending = {function.__name__}, [source]
    while pending:
        for name in sorted(set(_globals(symtable.symtable(pending.pop(), "step", "exec"))) - seen):
            seen.add(name)
            if name not in enclosed and name not in function.__globals__ or name in vars(builtins) and name.startswith("__"):
                continue
            value = enclosed[name].cell_contents if name in enclosed else function.__globals__[name]
            statements = {} if name in enclosed else {ast.unparse(node): node.lineno for node in _bindings(name, module, value)}
            if not statements and inspect.ismodule(value):
                statements = {f"import {value.__name__} as {name}": 0}
            if not statements or hasattr(value, "wrapped_function"):
                raise TypeError(
                    f"{function.__name__} uses {name}, which cannot go to the cluster with it; only imports, plain functions, classes "
                    "and literals from the top of its file can. Pass it as an argument, or make it inside the function"
                )
            found |= statements
            pending += statements
    return sorted(found, key=found.__getitem__)


def _encoded(text: str) -> list[str]:
    """Splits a text into parts in Base64, so that no parameter's value can become code."""
    parts = re.split(r"\{\{\s*([\w.-]+)\s*\}\}", text)
    return [
        "{{=toBase64(" + re.sub(r"\.([^.]+)", r"['\1']", part) + ")}}" if i % 2 else base64.b64encode(part.encode()).decode()
        for i, part in enumerate(parts)
        if part
    ]


def program(function: Callable[..., Any], arguments: dict[str, Argument], returns_value: bool) -> str:
    source = ast.unparse(definition(function))
    # The parameters come first, since Argo would miss them after a "{{" in the function.
    table = "".join(f"    {name!r}: ({argument.kind!r}, {_encoded(argument.text)!r}),\n" for name, argument in arguments.items())
    return "\n\n".join(
        [
            f"from __future__ import annotations\n\n_RAYSHARE_ARGUMENTS = {{\n{table}}}",
            *_needs(function, source),
            source,
            ast.unparse(definition(_job._rayshare_call)),
            f"if __name__ == '__main__':\n    _rayshare_call({function.__name__}, _RAYSHARE_ARGUMENTS, {returns_value})\n",
        ]
    )
