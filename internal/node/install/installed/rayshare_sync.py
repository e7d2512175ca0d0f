"""Holds a process back, whenever it is about to let another go on, until all nodes have what it has written under the job's outputs.

A process lets others go on by submitting a task or an actor, or by a value: one that it returns, yields, raises or puts. Ray serializes each of those.
"""

from __future__ import annotations

import os
import sys

from rayshare_imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

JOB = os.path.basename(os.path.dirname(os.environ["RAYSHARE_JOB_DIR"]))
POINTS = (
    ("ray._private.serialization", "SerializationContext", "serialize"),
    ("ray.remote_function", "RemoteFunction", "_remote"),
    ("ray.actor", "ActorClass", "_remote"),
    ("ray.actor", "ActorHandle", "_actor_method_call"),
)


def hook(_: Any) -> None:
    import functools
    import select

    from rayshare_agent import ask, ask_for_descriptors

    owners = [(getattr(sys.modules.get(module), owner, None), name) for module, owner, name in POINTS]
    # On a Ray that lacks one, the node agent never hears of this process, and fails a job that would need it.
    if not all(hasattr(owner, name) for owner, name in owners):
        return
    try:
        descriptors = ask_for_descriptors(f"jobs/{JOB}/hooked", {"driver": not sys.argv[0].endswith("default_worker.py")})
    except OSError:
        return

    def sync() -> None:
        # Threads cannot share one.
        poll = select.poll()
        for descriptor in descriptors:
            poll.register(descriptor, select.POLLIN)
        if poll.poll(0):
            ask(f"jobs/{JOB}/sync", {"process": os.getpid()})

    def synced(original: Any) -> Any:
        @functools.wraps(original)
        def call(*args: Any, **named: Any) -> Any:
            sync()
            return original(*args, **named)

        return call

    for owner, name in owners:
        setattr(owner, name, synced(getattr(owner, name)))


after_import("ray", hook)
