"""The way to rayshare's node agent, whose socket lies beside this file."""

from __future__ import annotations

import json
import os
import socket
from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))


def ask(route: str, question: object) -> Any:
    body = json.dumps(question).encode()
    with socket.socket(socket.AF_UNIX) as agent:
        agent.settimeout(None)
        agent.connect(os.path.join(FOLDER, "socket"))
        agent.sendall(f"POST /rayshare/v1/{route} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        with agent.makefile("rb") as stream:
            head, _, answer = stream.read().partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.0 200"):
        raise OSError(answer.decode(errors="replace").strip())
    return json.loads(answer)
