"""Notices that packages have been installed or removed, so that no parent goes on with the old ones."""

import os
import site
import time

_FOLDERS = [*site.getsitepackages(), site.getusersitepackages()]
_SETTLING_SECONDS = 5


def stamp() -> list[tuple[float, bool]]:
    """It changes again soon after an install, since new folders are filled after they are made."""
    now = time.time()
    return [(changed, abs(now - changed) > _SETTLING_SECONDS) for changed in map(_changed_at, _FOLDERS)]


def _changed_at(folder: str) -> float:
    try:
        return os.stat(folder).st_mtime
    except OSError:
        return 0
