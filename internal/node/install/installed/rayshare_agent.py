"""The way to rayshare's node agent, whose socket lies beside this file."""

from __future__ import annotations

import json
import os
import socket
from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))


def send(route: str, question: object) -> socket.socket:
    body = json.dumps(question).encode()
    agent = socket.socket(socket.AF_UNIX)
    agent.settimeout(None)
    agent.connect(os.path.join(FOLDER, "socket"))
    agent.sendall(f"POST /rayshare/v1/{route} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
    return agent


def ask(route: str, question: object) -> Any:
    with send(route, question) as agent, agent.makefile("rb") as stream:
        head, _, answer = stream.read().partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.0 200"):
        raise OSError(answer.decode(errors="replace").strip())
    return json.loads(answer)


def ask_for_descriptors(route: str, question: object) -> list[int]:
    with send(route, question) as agent:
        descriptors = socket.recv_fds(agent, 1, 2)[1]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors
