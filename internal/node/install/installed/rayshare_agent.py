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


def decode(response: bytes) -> Any:
    head, _, answer = response.partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.0 200"):
        raise OSError(answer.decode(errors="replace").strip())
    return json.loads(answer)


def ask(route: str, question: object) -> Any:
    with send(route, question) as agent, agent.makefile("rb") as stream:
        return decode(stream.read())


async def ask_async(route: str, question: object) -> Any:
    # A job's processes load this module too, and need no event loop.
    import asyncio

    reader, writer = await asyncio.open_unix_connection(sock=send(route, question))
    try:
        return decode(await reader.read())
    finally:
        writer.close()


def ask_for_descriptors(route: str, question: object) -> list[int]:
    with send(route, question) as agent:
        descriptors = socket.recv_fds(agent, 1, 2)[1]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors
