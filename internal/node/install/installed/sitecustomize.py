"""Spares each process of a job one of its two imports of Ray, and brings in the node agent's other modules.

This is also installed as usercustomize, for a job whose own code has a module of this name.

Ray starts a process that has a runtime environment through setup_worker.py, which imports all of Ray to set some
variables and run a shell line. Every job has such an environment, for the node agent's field. Python imports this
module as it starts, so here the same is done without Ray. Any other program, and any Ray but those that are known to do just this, is left alone.
"""

import os
import sys

SETUP = "/_private/workers/setup_worker.py"
CONTEXT, LANGUAGE = "--serialized-runtime-env-context=", "--language=PYTHON"
# Ray gives both only to a job's supervisor.
OF_SUPERVISOR = {"RAY_worker_niceness", "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"}
SETUP_HOOK = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"


def start_worker(script: str, args: "list[str]") -> None:
    """Returns only if Ray has to do it."""
    import json
    import re
    import shlex

    from rayshare_known import known_ray

    given = [arg for arg in args if arg.startswith(CONTEXT)]
    if not known_ray(script[: -len(SETUP)]) or len(given) != 1 or LANGUAGE not in args:
        return
    context = json.loads(given[0][len(CONTEXT) :])
    if context.get("override_worker_entrypoint") or not any(word.startswith("rayshare_start=") for word in context.get("command_prefix", [])):
        return
    for name, value in context["env_vars"].items():
        os.environ[name] = re.sub(r"\$\{[A-Z0-9_]+\}", "", os.path.expandvars(value))
    if OF_SUPERVISOR <= context["env_vars"].keys() and SETUP_HOOK not in os.environ:
        os.environ["RAYSHARE_NODE_SUPERVISES"] = "1"
    rest = [shlex.quote(arg) for arg in args if arg not in (given[0], LANGUAGE)]
    os.execvp("bash", ["bash", "-c", " ".join([*context["command_prefix"], "exec", context["py_executable"], *rest])])


def import_hidden() -> None:
    """Imports the module of this name that this one hides, if there is one."""
    from importlib.machinery import PathFinder

    hidden = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != os.path.dirname(__file__)])
    if hidden and hidden.loader:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules[__name__])


import_hidden()
if sys.argv and sys.argv[0].endswith("/ray" + SETUP):
    start_worker(sys.argv[0], sys.argv[1:])
__import__("rayshare_quick")
if os.environ.get("RAYSHARE_NODE_PIP_CACHE"):
    __import__("rayshare_imports").after_import("pip._internal.network.session", __import__("rayshare_installers").keep_downloads)
if "RAYSHARE_JOB_DIR" in os.environ:
    __import__("rayshare_traces")
    if "RAYSHARE_NODE_SYNC" in os.environ:
        __import__("rayshare_sync")
