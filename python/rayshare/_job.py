"""The source of this function is a part of each job, so it uses nothing outside itself."""

from collections.abc import Callable
from typing import Any


def _rayshare_call(function: Callable[..., Any], arguments: dict[str, tuple[str, list[str]]], returns_value: bool) -> None:
    import base64
    import json
    import os
    from pathlib import Path

    values: dict[str, Any] = {}
    for name, (kind, parts) in arguments.items():
        text = "".join(base64.b64decode(part).decode() for part in parts)
        kind, optional = kind.rstrip("?"), kind.endswith("?")
        try:
            if kind in ("input", "output"):
                path = Path(text).absolute()
                path.parent.mkdir(parents=True, exist_ok=True)
                values[name] = None if optional and not path.exists() else path
            elif optional and text == "null":
                values[name] = None
            elif kind in ("json", "guess"):
                values[name] = json.loads(text)
            elif kind in ("tuple", "set"):
                values[name] = {"tuple": tuple, "set": set}[kind](json.loads(text))
            else:
                values[name] = {"str": str, "int": int, "float": float, "Path": Path}[kind](text)
        except ValueError as error:
            if kind != "guess":
                raise ValueError(f"the argument {name} is not of its type: {error}") from None
            values[name] = text
    result = function(**values)
    if returns_value or result is not None:
        # NumPy's and PyTorch's values have tolist.
        text = json.dumps(
            {"result": result} if returns_value else result, default=lambda v: v.tolist() if hasattr(v, "tolist") else os.fspath(v)
        )
        Path(os.environ["RAYSHARE_OUTPUTS"]).write_text(text)
