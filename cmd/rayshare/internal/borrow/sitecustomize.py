"""Makes what a command does through Ray Client and the Jobs API part of its run, so that rayshare can clean up after it."""

from __future__ import annotations

import json
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any

from rayshare_imports import after_import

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


def route_jobs(utils: Any) -> None:
    """An older Ray ignores RAY_API_SERVER_ADDRESS. It asks Ray Client for the head's own address, and would submit past the loan."""
    ask = getattr(utils, "ray_client_address_to_api_server_url", None)
    if ask and "RAY_API_SERVER_ADDRESS" in os.environ:
        ours = {os.environ.get("RAY_ADDRESS"): os.environ["RAY_API_SERVER_ADDRESS"]}
        utils.ray_client_address_to_api_server_url = lambda address: ours.get(address) or ask(address)


after_import("ray.util.client", claim_sessions)
after_import("ray.dashboard.utils", route_jobs)
hidden = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != HERE])
if hidden and hidden.loader:
    hidden.loader.exec_module(module_from_spec(hidden))
