"""Makes what a command does through Ray Client part of its run, so that rayshare can clean up after it."""

from __future__ import annotations

import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))


def claim_sessions(client: Any) -> None:
    connect = client._ClientContext.connect

    def connect_as_loan(self: Any, conn_str: str, job_config: Any = None, *args: Any, **named: Any) -> Any:
        import ray

        if "ray://" + conn_str == os.environ.get("RAY_ADDRESS"):
            loan = json.loads(os.environ["RAYSHARE_LOAN"])
            if ray.__version__ != loan["ray"] and not named.get("ignore_version") and "RAY_IGNORE_VERSION_MISMATCH" not in os.environ:
                raise RuntimeError(
                    f"Ray Client needs the same Ray on both sides: this Python has {ray.__version__}, and cluster {loan['cluster']} has "
                    f"{loan['ray']}; install that here, give the cluster another image, or use `ray job submit`"
                )
            job_config = job_config or ray.job_config.JobConfig()
            job_config.metadata.update(loan["metadata"])
            job_config.set_runtime_env({**job_config.runtime_env, **(loan["runtime_env"] or {})})
        return connect(self, conn_str, job_config, *args, **named)

    client._ClientContext.connect = connect_as_loan


class Finder:
    @staticmethod
    def find_spec(name: str, path: Any, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "ray.util.client" else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_claim(module: Any) -> None:
                load(module)
                claim_sessions(module)

            spec.loader.exec_module = load_and_claim  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, Finder)
hidden = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != HERE])
if hidden and hidden.loader:
    hidden.loader.exec_module(module_from_spec(hidden))
