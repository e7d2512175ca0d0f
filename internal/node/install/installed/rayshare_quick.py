"""Makes Ray's processes start sooner. Each still starts by itself, and one that runs a job's code has all the modules that it would have."""

from __future__ import annotations

import gc
import os
import sys
import time

from rayshare_imports import after_import, around_import
from rayshare_known import NEWEST, known_ray

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

JOBS = "ray.dashboard.modules.job."
# What these of Ray's modules import, and a job's supervisor seldom needs.
SELDOM_NEEDED = {
    "ray._private.accelerators.tpu": ["requests"],
    "ray._common.usage.usage_lib": ["requests", "yaml"],
    "ray._private.usage.usage_lib": ["requests", "yaml"],
    "ray._private.label_utils": ["yaml"],
    "ray._private.runtime_env.conda": ["yaml"],
    "ray._private.runtime_env.validation": ["yaml"],
    "ray._private.runtime_env.plugin_schema_manager": ["jsonschema"],
    JOBS + "job_log_storage_client": [JOBS + "utils"],
    JOBS + "job_supervisor": ["ray.job_submission"],
}
# What they take out of those at once.
LOG_READERS, JOB_TYPES = ("fast_tail_last_n_lines", "file_tail_iterator"), ("JobStatus", "JobErrorType")


def without_collections(_: Any, load: Callable[[], None]) -> None:
    """An import makes little garbage, and Python spends a fifth of its time looking for that."""
    if not gc.isenabled():
        return load()
    gc.disable()
    try:
        load()
    finally:
        if not gc.get_freeze_count():
            # This makes all objects old, which the next collections pass over.
            gc.freeze()
            gc.unfreeze()
        gc.enable()


class Postponed(type(sys)):  # type: ignore[misc]
    """Stands for a module until somebody uses it."""

    def __getattr__(self, name: str) -> Any:
        if name in LOG_READERS:
            return lambda *args, **named: getattr(self.load(), name)(*args, **named)
        if name in JOB_TYPES:
            return getattr(sys.modules[JOBS + "common"], name)
        if name == "__path__":
            # Every "from" asks for this.
            raise AttributeError(name)
        return getattr(self.load(), name)

    def load(self) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        __import__(self.__name__)
        return sys.modules[self.__name__]


def postpone_imports(module: Any, load: Callable[[], None]) -> None:
    postponed = [sys.modules.setdefault(name, Postponed(name)) for name in SELDOM_NEEDED[module.__name__] if name not in sys.modules]
    try:
        load()
    finally:
        for stand_in in postponed:
            if sys.modules.get(stand_in.__name__) is stand_in:
                del sys.modules[stand_in.__name__]


def notice_end_sooner(module: Any) -> None:
    """A supervisor looks for its driver's end ten times a second. While the job is young, it now looks more often."""
    began = time.monotonic()
    module.JobSupervisor.SUBPROCESS_POLL_PERIOD_S = property(lambda _: min(0.01 + (time.monotonic() - began) / 200, 0.1))


def fork_dashboard(module: Any) -> None:
    """The dashboard starts a Python for each of its nine parts, which all import the same. They now come from one that has done so."""
    import contextlib
    import multiprocessing
    from multiprocessing import forkserver

    handle, start = module.SubprocessModuleHandle, module.SubprocessModuleHandle.start_module

    def start_forked(self: Any) -> None:
        handle.start_module = start
        forkserver.set_forkserver_preload(["__main__", *(part.__module__ for part in module.SubprocessModule.__subclasses__())])
        # The server needs a socket in the temporary folder.
        with contextlib.suppress(OSError):
            forkserver.ensure_running()
            handle.mp_context = multiprocessing.get_context("forkserver")
        start(self)

    handle.start_module = start_forked


def load_ray(ray: Any, load: Callable[[], None]) -> None:
    folder = os.path.dirname(ray.__file__)
    if SUPERVISES and known_ray(folder):
        for name in SELDOM_NEEDED:
            around_import(name, postpone_imports)
        after_import(JOBS + "job_supervisor", notice_end_sooner)
    if "".join(sys.argv[:1]).endswith("/ray/dashboard/dashboard.py") and known_ray(folder, since=NEWEST):
        after_import("ray.dashboard.subprocesses.handle", fork_dashboard)
    without_collections(ray, load)


SUPERVISES = bool(os.environ.pop("RAYSHARE_NODE_SUPERVISES", ""))
around_import("ray", load_ray)
for large in JOBS + "job_supervisor", "ray.scripts.scripts", "ray.dashboard.utils", "ray.dashboard.optional_deps", "ray.dag":
    around_import(large, without_collections)
