"""Lets the node agent's modules change one of Ray's as soon as a job has loaded it."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

changes: dict[str, list[Callable[[Any], None]]] = {}


def after_import(name: str, change: Callable[[Any], None]) -> None:
    changes.setdefault(name, []).append(change)


class Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in changes:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_change(module: Any) -> None:
                load(module)
                for change in changes[name]:
                    change(module)

            spec.loader.exec_module = load_and_change  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, Finder)
