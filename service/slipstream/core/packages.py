"""Notices that packages have been installed or removed, so that nothing goes on with the old ones."""

import os
import site
import time

FOLDERS = [*site.getsitepackages(), site.getusersitepackages()]
_SETTLING_SECONDS = 5

Stamp = list[tuple[float, bool]]


def stamp() -> Stamp:
    """It changes again soon after an install, since new folders are filled after they are made."""
    now = time.time()
    return [(changed, abs(now - changed) > _SETTLING_SECONDS) for changed in map(_changed_at, FOLDERS)]


def _changed_at(folder: str) -> float:
    try:
        return os.stat(folder).st_mtime
    except OSError:
        return 0
