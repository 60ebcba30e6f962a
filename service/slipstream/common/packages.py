"""Detects that packages have been installed or removed, so that processes with the old ones are replaced."""

import os
import site
import time
from typing import NamedTuple

FOLDERS = [*site.getsitepackages(), site.getusersitepackages()]
_SETTLING_SECONDS = 5


class Stamp(NamedTuple):
    changed_at: tuple[float, ...]  # of each folder
    is_recent: bool  # an installer fills folders after it makes them, so the stamp must change once more


def stamp() -> Stamp:
    times, now = tuple(map(_changed_at, FOLDERS)), time.time()
    return Stamp(times, any(abs(now - changed) <= _SETTLING_SECONDS for changed in times))


def _changed_at(folder: str) -> float:
    try:
        return os.stat(folder).st_mtime
    except OSError:
        return 0
