"""Ray's runtime-environment plugins for rayshare's node agent, whose program lies beside this file."""

from __future__ import annotations

import asyncio
import contextlib
import glob
import hashlib
import importlib
import json
import logging
import os
import shlex
import shutil
import sysconfig
from collections.abc import Coroutine
from typing import Any

from ray._private.runtime_env.context import RuntimeEnvContext
from ray._private.runtime_env.plugin import RuntimeEnvPlugin
from ray.runtime_env import RuntimeEnv
from rayshare_agent import FOLDER, ask, ask_async
from rayshare_installers import hasten
from rayshare_version_check import check_once

PROGRAM = os.path.join(FOLDER, "rayshare-node")
LOGGER = logging.getLogger("ray.rayshare")
CODE_VARIABLE = "RAY_RUNTIME_ENV_CREATE_WORKING_DIR"
# Ray's own plugins for the fields that have code, in the order in which it applies them.
PLUGINS = {"working_dir": "WorkingDirPlugin", "uv": "UvPlugin", "pip": "PipPlugin", "conda": "CondaPlugin", "py_modules": "PyModulesPlugin"}
DOWNLOADS = "working_dir", "py_modules"
# The job and the lease of what a node installs before any job has asked.
AHEAD = "ahead"
# A worker that dies before it registers holds one of its node's few places for starting processes until Ray's timeout,
# and so holds up other jobs. This has a Python worker exit just after it has registered, before it takes a task.
EXIT_ONCE_REGISTERED = "[[ $BASH_EXECUTION_STRING = *default_worker[.]py* ]] && echo export __RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR=sys.exit"


def outlast_pythonpath() -> None:
    """Has a job's Python find the node agent's modules even if the entrypoint sets PYTHONPATH anew. A volume is left alone."""
    packages = sysconfig.get_path("purelib")
    with contextlib.suppress(OSError):
        if os.stat(packages).st_dev == os.stat("/").st_dev:
            with open(os.path.join(packages, "rayshare.pth"), "w", encoding="utf-8") as file:
                file.write(f"import os, sys; 'RAYSHARE_JOB_DIR' not in os.environ or {FOLDER!r} in sys.path or sys.path.append({FOLDER!r})\n")


class Discreet(logging.Logger):
    """Passes messages on without the values of a step's variables."""

    def __init__(self, to: logging.Logger, variables: dict[str, str]) -> None:
        super().__init__(to.name)
        # A shorter value would be found everywhere.
        self.to, self.values = to, sorted((value for value in variables.values() if len(value) >= 6), key=len, reverse=True)

    def hide(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, "****")
        return text

    def handle(self, record: logging.LogRecord) -> None:
        self.to.log(record.levelno, "%s", self.hide(record.getMessage()))


class Place:
    """One of Ray's own plugins, at work in a folder that the node agent has given."""

    def __init__(self, field: str, folder: str) -> None:
        plugin = getattr(importlib.import_module(f"ray._private.runtime_env.{field}"), PLUGINS[field])
        self.plugin = plugin(folder, None) if field in DOWNLOADS else plugin(folder)
        self.lock, self.ready, self.environments = asyncio.Lock(), False, os.path.join(folder, field)

    async def set_up(self, uri: str, runtime_env: RuntimeEnv, context: RuntimeEnvContext, logger: logging.Logger) -> None:
        async with self.lock:
            if not self.ready:
                try:
                    await self.plugin.create(uri, runtime_env, context, logger=logger)
                except asyncio.CancelledError:
                    # Ray removes half an installation only after an error.
                    for half in glob.glob(os.path.join(self.environments, "*", "")):
                        shutil.rmtree(half, ignore_errors=True)
                    raise
                self.ready = True


class Setup(RuntimeEnvPlugin):
    """Runs before Ray's own plugins. It takes over the code that Ray would cache under a name whose meaning can change."""

    name = "rayshare_setup"
    priority = 0

    def __init__(self) -> None:
        outlast_pythonpath()
        check_once()
        self.places: dict[str, Place] = {}
        self.leases: dict[str, list[tuple[Place, RuntimeEnv]]] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        self.ahead_folder, wanted = "", os.environ.get("RAYSHARE_NODE_AHEAD", "")
        # A list that names the job's code has to wait for that.
        self.ahead = self.start(self.install_ahead(json.loads(wanted))) if wanted and CODE_VARIABLE not in wanted else None
        self.start(self.install_announced())

    def start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None] | None:
        try:
            task = asyncio.get_event_loop().create_task(work)
        except RuntimeError:
            work.close()
            return None
        # The loop alone would not keep it alive.
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def install_unasked(self, lease: str, runtime_env: dict[str, Any]) -> None:
        try:
            await self.set_up(lease, runtime_env, RuntimeEnvContext(), LOGGER)
        except Exception:
            LOGGER.exception("could not install packages ahead, which leaves that to the job")
        finally:
            ask("return", lease)

    async def install_ahead(self, wanted: dict[str, Any]) -> None:
        # This gives it the form in which a job's would arrive.
        runtime_env = {**json.loads(RuntimeEnv(**wanted).serialize()), Enter.name: {"job": AHEAD, "plain": True}}
        if self.get_uris(runtime_env):
            await self.install_unasked(AHEAD, runtime_env)

    async def announce(self, runtime_env: dict[str, Any]) -> None:
        """Ray installs a job's packages on all nodes, but on the others only once its driver runs. This has them begin now."""
        parts = [part for part in runtime_env[self.name]["parts"] if part[0] in ("pip", "uv")]
        wanted = {Enter.name: runtime_env[Enter.name], self.name: {"parts": parts}, "env_vars": runtime_env.get("env_vars", {})}
        if parts and runtime_env.get("config", {}).get("eager_install", True) and CODE_VARIABLE not in json.dumps(wanted):
            with contextlib.suppress(OSError):
                await ask_async(f"jobs/{runtime_env[Enter.name]['job']}/announce", wanted)

    async def install_announced(self) -> None:
        known = 0
        while True:
            try:
                news = await ask_async("announced", known)
            except OSError:
                await asyncio.sleep(1)
                continue
            if "runtimeEnv" in news:
                known = news["number"]
                self.start(self.install_unasked(f"announced-{known}", news["runtimeEnv"]))

    def get_uris(self, runtime_env: dict[str, Any]) -> list[str]:
        """Ray calls this before it shows an environment to any of its own plugins."""
        if Enter.name in runtime_env and "parts" not in runtime_env.get(self.name, {}):
            lease, parts = hashlib.sha256(json.dumps(runtime_env, sort_keys=True).encode()).hexdigest(), []
            for field in PLUGINS:
                values = list(runtime_env.get(field) or []) if field == "py_modules" else [runtime_env.get(field)]
                # Ray names what is in its own store by the contents, and a conda environment that has a name is the image's.
                taken = [v for v in values if isinstance(v, dict) or field in DOWNLOADS and v and not v.startswith(("gcs://", "local://"))]
                parts += [[field, value] for value in reversed(taken)]
                if taken and (rest := [value for value in values if value not in taken]):
                    runtime_env[field] = rest
                elif taken:
                    del runtime_env[field]
            if parts:
                runtime_env[self.name] = {**runtime_env.get(self.name, {}), "lease": lease, "parts": parts}
        setup = runtime_env.get(self.name, {})
        return [setup["lease"]] if "lease" in setup else []

    async def create(self, uri: str | None, runtime_env: dict[str, Any], context: RuntimeEnvContext, logger: logging.Logger) -> float:
        # Ray refuses a job that has an image beside any other field.
        if "image_uri" not in runtime_env and "container" not in runtime_env:
            runtime_env.update(runtime_env[self.name].get("image", {}))
        if uri is None:
            return 0
        await self.announce(runtime_env)
        try:
            self.leases[uri] = await self.set_up(uri, runtime_env, context, logger)
        except BaseException:
            ask("return", uri)
            raise
        # With this size, Ray calls delete_uri as soon as no process has the environment.
        return 1 << 60

    async def set_up(self, lease: str, runtime_env: dict[str, Any], context: RuntimeEnvContext, logger: logging.Logger) -> list[tuple[Place, RuntimeEnv]]:
        setup, variables, done = runtime_env[self.name], dict(runtime_env.get("env_vars", {})), []
        # Ray has just set this, and another job's set-up changes it at the next await.
        if "working_dir" in runtime_env:
            variables[CODE_VARIABLE] = os.environ[CODE_VARIABLE]
        self.places = {folder: place for folder, place in self.places.items() if os.path.isdir(folder)}
        for field, value in setup["parts"]:
            image = os.getcwd() if setup.get("code") and CODE_VARIABLE not in variables else ""
            wish = {**runtime_env[Enter.name], "lease": lease, "field": field, "value": value, "variables": variables, "image": image}
            grant = await ask_async("lease", {**wish, "ahead": lease == AHEAD})
            if lease == AHEAD:
                self.ahead_folder = grant["folder"]
            elif self.ahead and field not in DOWNLOADS and self.ahead_folder not in ("", grant["folder"]):
                # It would only take the network and the CPUs from this.
                self.ahead.cancel()
            if "code" in grant:
                variables[CODE_VARIABLE] = grant["code"]
            if grant["folder"] not in self.places:
                self.places[grant["folder"]] = Place(field, grant["folder"])
            place = self.places[grant["folder"]]
            # pip and uv take their variables from this, and conda from the process. In /tmp, their files could be any run's.
            private, given = grant.get("variables", {}), [value] if field == "py_modules" else value
            as_given = RuntimeEnv.deserialize(json.dumps({field: given}))
            quickly, told = hasten(field, given, grant.get("cache", ""), {**os.environ, **variables})
            part = RuntimeEnv.deserialize(json.dumps({"env_vars": {"TMPDIR": grant["folder"], **told, **variables, **private}, field: quickly}))
            if field == "conda" and CODE_VARIABLE in variables:
                os.environ[CODE_VARIABLE] = variables[CODE_VARIABLE]
            discreet = Discreet(logger, private)
            try:
                await place.set_up(place.plugin.get_uris(as_given)[0], part, context, discreet)
            except Exception as error:
                if discreet.hide(str(error)) == str(error):
                    raise
                raise RuntimeError(discreet.hide(str(error))) from None
            if field == "working_dir":
                with place.plugin.with_working_dir_env(value):
                    variables[CODE_VARIABLE] = os.environ[CODE_VARIABLE]
            done.append((place, as_given))
        await ask_async("complete", lease)
        return done

    def modify_context(self, uris: list[str], runtime_env: dict[str, Any], context: RuntimeEnvContext, logger: logging.Logger) -> None:
        for lease in uris:
            for place, part in self.leases[lease]:
                place.plugin.modify_context(place.plugin.get_uris(part), part, context, logger)

    def delete_uri(self, uri: str, logger: logging.Logger) -> float:
        del self.leases[uri]
        ask("return", uri)
        return 1 << 60


class Enter(RuntimeEnvPlugin):
    """Has the shell that starts each process of a job ask the agent for its folder and variables."""

    name = "rayshare"
    priority = 100

    def modify_context(self, uris: list[str], runtime_env: dict[str, Any], context: RuntimeEnvContext, logger: logging.Logger) -> None:
        downloaded = runtime_env.get("working_dir") or dict(runtime_env.get(Setup.name, {}).get("parts", [])).get("working_dir", "")
        entry = {**runtime_env[self.name], "downloaded": downloaded, "ownTemp": "TMPDIR" in context.env_vars}
        in_container = context.py_executable.startswith("podman run ")
        enter = f"{shlex.quote(PROGRAM)} enter {shlex.quote(json.dumps(entry))} $$ $PPID"
        if not in_container:
            enter += f" || {{ {EXIT_ONCE_REGISTERED}; }}"
        # The answer holds Secrets, so it goes through a pipe, and into no command line and no log.
        start = f'rayshare_start=$({enter}) && eval "$rayshare_start" &&'
        # That comes after Ray's "cd FOLDER &&", and before it activates a Python environment.
        context.command_prefix.insert(3 if entry["downloaded"] else 0, start)
        if in_container:
            head, entrypoint, tail = context.py_executable.rpartition(" --entrypoint ")
            context.py_executable = head + ' -v "${PWD%/*}:${PWD%/*}" -w "$PWD" $rayshare_passed' + entrypoint + tail
