"""Ray imports itself in a new environment before and after it installs packages there, to see that its version stays. Once is enough."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import AsyncIterator

import ray
from ray._private.runtime_env.utils import check_output_cmd
from rayshare_known import known_ray

# It spares itself the collections and the teardown, which take as long as the import.
PROBE = "import gc, os; gc.disable(); import ray; print('has Ray', ray.__version__, flush=True); os._exit(0)"


@contextlib.asynccontextmanager
async def check_ray(python: str, cwd: str, logger: logging.Logger) -> AsyncIterator[None]:
    yield
    said = await check_output_cmd([python, "-c", PROBE], logger=logger, cwd=cwd, env={})
    if (found := said.rpartition("has Ray")[2].split()[0]) != ray.__version__:
        raise RuntimeError(f"these packages install Ray {found}, and the cluster runs {ray.__version__}; leave Ray out, or pin it to that version")


def check_once() -> None:
    if known_ray(os.path.dirname(ray.__file__)):
        # An older Ray lacks this module, and keeps its own checks.
        with contextlib.suppress(ImportError):
            from ray._private.runtime_env import dependency_utils

            dependency_utils.check_ray = check_ray
