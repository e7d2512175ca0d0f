"""Has pip and uv keep their downloads, which Ray forbids. The server is asked about each before it is used again, so none is old."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CACHE_VARIABLE = "RAYSHARE_NODE_PIP_CACHE"


def hasten(field: str, value: Any, cache: str, variables: dict[str, str]) -> tuple[Any, dict[str, str]]:
    """Returns a field's value for its installer, and variables for that."""
    if field == "pip":
        # Python compiles the few modules that a job imports, unless it has been told not to.
        lazily = {} if {"PIP_COMPILE", "PYTHONDONTWRITEBYTECODE"} & variables.keys() else {"PIP_COMPILE": "false"}
        return value, {CACHE_VARIABLE: cache, **lazily}
    # uv refuses to refresh while it is offline.
    if field == "uv" and cache and "UV_OFFLINE" not in variables and value.get("uv_pip_install_options", ["--no-cache"]) == ["--no-cache"]:
        # With links, a job that edits a package would edit the cache.
        return {**value, "uv_pip_install_options": ["--cache-dir", os.path.join(cache, "uv"), "--refresh", "--link-mode=copy"]}, {}
    return value, {}


def keep_downloads(module: Any) -> None:
    """Runs in pip, whose own cache would trust a server's max-age, and keep the wheels that it builds. Another pip keeps nothing."""
    import inspect

    session = getattr(module, "PipSession", None)
    if session is None or "cache" not in inspect.signature(session.__init__).parameters:
        return
    start, send = session.__init__, session.send

    def start_with_cache(self: Any, *args: Any, **options: Any) -> None:
        # Its format differs between versions.
        start(self, *args, **{**options, "cache": os.path.join(os.environ[CACHE_VARIABLE], "pip-" + sys.modules["pip"].__version__)})

    def send_asking_again(self: Any, request: Any, **options: Any) -> Any:
        request.headers["Cache-Control"] = "max-age=0"
        return send(self, request, **options)

    session.__init__, session.send = start_with_cache, send_asking_again
