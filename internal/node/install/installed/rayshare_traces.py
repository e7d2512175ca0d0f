"""Tells rayshare's node agent when a job makes something whose maker nothing else would tell, so that it goes with the job's run."""

from __future__ import annotations

import os
import sys

from rayshare_imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

JOB = os.path.basename(os.path.dirname(os.environ["RAYSHARE_JOB_DIR"]))
told: set[tuple[str, bytes, bytes]] = set()


def tell(kind: str, name: str | bytes, namespace: str | bytes = b"") -> None:
    import base64

    from rayshare_agent import ask

    trace = kind, os.fsencode(name), os.fsencode(namespace)
    if trace not in told or kind == "request":
        told.add(trace)
        ask(f"jobs/{JOB}/trace", {"kind": kind, "name": base64.b64encode(trace[1]).decode(), "namespace": base64.b64encode(trace[2]).decode()})


def experiment(storage: Any) -> None:
    if storage.storage_filesystem.type_name == "local":
        tell("folder", os.path.realpath(storage.experiment_fs_path))


def entry(key: str | bytes, *_: object, namespace: str | bytes | None = None, **__: object) -> None:
    tell("key", key, namespace or b"")


def request(*amounts: object, **named: object) -> None:
    tell("request", "some" if any([*amounts, *named.values()]) else "")


# For each module: the class or "", the function, and what is called before it. Ray's own calls count only for an experiment.
WATCHED: dict[str, tuple[str, str, Callable[..., None]]] = {
    "ray.train._internal.storage": ("StorageContext", "_create_validation_file", experiment),
    "ray.train.v2._internal.execution.storage": ("StorageContext", "_create_validation_file", experiment),
    "ray.experimental.internal_kv": ("", "_internal_kv_put", entry),
    "ray.autoscaler.sdk.sdk": ("", "request_resources", request),
}


def watch(module: Any) -> None:
    import contextlib
    import functools

    class_name, name, before = WATCHED[module.__name__]
    owner = getattr(module, class_name, None) if class_name else module
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def watched(*args: Any, **named: Any) -> Any:
        if class_name or not sys._getframe(1).f_globals.get("__name__", "").startswith("ray."):
            # The job's own call goes ahead whatever happens here, and reports its own mistakes.
            with contextlib.suppress(Exception):
                before(*args, **named)
        return original(*args, **named)

    setattr(owner, name, watched)


def spare_shared_actors(module: Any) -> None:
    """The actors that Ray's libraries keep for all jobs would outlive a run with its Secrets in their environment."""
    import functools

    create = module.ActorClass._remote

    @functools.wraps(create)
    def create_bare(self: Any, *args: Any, **options: Any) -> Any:
        if options.get("lifetime") == "detached" and options.get("namespace") and self.__ray_metadata__.modified_class.__module__.startswith(("ray.data.", "ray.train.", "ray.llm.")):
            own = sys.modules["ray"].get_runtime_context().runtime_env
            if "rayshare" in own:
                options["runtime_env"] = type(own)(**{**(options.get("runtime_env") or {}), "rayshare": {**own["rayshare"], "shared": True}})
        return create(self, *args, **options)

    module.ActorClass._remote = create_bare


for watched_module in WATCHED:
    after_import(watched_module, watch)
after_import("ray.actor", spare_shared_actors)
