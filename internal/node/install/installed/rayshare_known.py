"""Says whether a Ray is one whose insides the node agent's shortcuts were written for."""

from __future__ import annotations

import os

OLDEST, NEWEST = (2, 37), (2, 54)


def known_ray(folder: str, since: tuple[int, int] = OLDEST) -> bool:
    """Reads the version without importing the package in that folder. A nightly or patched build is unknown."""
    try:
        with open(os.path.join(folder, "_version.py"), encoding="utf-8") as file:
            major, minor, _ = map(int, file.read().partition('\nversion = "')[2].partition('"')[0].split("."))
    except (OSError, ValueError):
        return False
    return since <= (major, minor) <= NEWEST
