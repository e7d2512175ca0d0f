"""Lets rayshare's modules change one of Ray's while or as soon as a process has loaded it."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

    # It gets the module, and a function that loads that.
    Wrapper = Callable[[Any, Callable[[], None]], None]

wrappers: dict[str, list[Wrapper]] = {}


def around_import(name: str, wrapper: Wrapper) -> None:
    wrappers.setdefault(name, []).append(wrapper)


def after_import(name: str, change: Callable[[Any], None]) -> None:
    def load_and_change(module: Any, load: Callable[[], None]) -> None:
        load()
        change(module)

    around_import(name, load_and_change)


class Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in wrappers:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_wrapped(module: Any, left: int = len(wrappers[name])) -> None:
                if left:
                    wrappers[name][left - 1](module, lambda: load_wrapped(module, left - 1))
                else:
                    load(module)

            spec.loader.exec_module = load_wrapped  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, Finder)
