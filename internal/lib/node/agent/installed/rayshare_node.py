"""Ray's runtime-environment plugins for rayshare's node agent, whose program lies beside this file."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import shlex
from typing import Any

from ray._private.runtime_env.context import RuntimeEnvContext
from ray._private.runtime_env.plugin import RuntimeEnvPlugin

PROGRAM = os.path.join(os.path.dirname(os.path.abspath(__file__)), "rayshare-node")
CODE_VARIABLE = "RAY_RUNTIME_ENV_CREATE_WORKING_DIR"
# A worker that dies before it registers holds one of its node's few places for starting processes until Ray's timeout,
# and so holds up other jobs. This has a Python worker exit just after it has registered, before it takes a task.
EXIT_ONCE_REGISTERED = "[[ $BASH_EXECUTION_STRING = *default_worker[.]py* ]] && echo export __RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR=sys.exit"


class Setup(RuntimeEnvPlugin):
    """Runs before Ray's own plugins, and gives them what they would have had without the agent."""

    name = "rayshare_setup"
    priority = 0

    async def create(self, uri: str | None, runtime_env: dict[str, Any], context: RuntimeEnvContext, logger: logging.Logger) -> float:
        setup = runtime_env[self.name]
        # Ray refuses a job that has an image beside any other field.
        if "image_uri" not in runtime_env and "container" not in runtime_env:
            runtime_env.update(setup.get("image", {}))
        installs = json.dumps([runtime_env.get(field) for field in ("pip", "uv", "conda")])
        if setup.get("code") and CODE_VARIABLE in installs and "working_dir" not in runtime_env:
            ask = await asyncio.create_subprocess_exec(
                PROGRAM, "folder", json.dumps(runtime_env[Enter.name]), stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.PIPE
            )
            folder, complaint = await ask.communicate()
            if ask.returncode:
                raise RuntimeError(complaint.decode(errors="replace"))
            # conda reads the first, and pip and uv the second, which no other job's set-up can change.
            os.environ[CODE_VARIABLE] = os.fsdecode(folder)
            runtime_env["env_vars"] = {**runtime_env.get("env_vars", {}), CODE_VARIABLE: os.fsdecode(folder)}
        return 0


class Enter(RuntimeEnvPlugin):
    """Has the shell that starts each process of a job ask the agent for its folder and variables."""

    name = "rayshare"
    priority = 100

    def modify_context(self, uris: list[str], runtime_env: dict[str, Any], context: RuntimeEnvContext, logger: logging.Logger) -> None:
        entry = {**runtime_env[self.name], "downloaded": runtime_env.get("working_dir") or "", "ownTemp": "TMPDIR" in context.env_vars}
        in_container = context.py_executable.startswith("podman run ")
        enter = f"{shlex.quote(PROGRAM)} enter {shlex.quote(json.dumps(entry))} $$ $PPID"
        if not in_container:
            enter += f" || {{ {EXIT_ONCE_REGISTERED}; }}"
        # The answer holds Secrets, so it goes through a pipe, and into no command line and no log.
        ask = f'rayshare_start=$({enter}) && eval "$rayshare_start" &&'
        # That comes after Ray's "cd FOLDER &&", and before it activates a Python environment.
        context.command_prefix.insert(3 if entry["downloaded"] else 0, ask)
        if in_container:
            head, entrypoint, tail = context.py_executable.rpartition(" --entrypoint ")
            context.py_executable = head + ' -v "${PWD%/*}:${PWD%/*}" -w "$PWD" $rayshare_passed' + entrypoint + tail
