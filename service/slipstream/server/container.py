"""Detects whether this process is a container's main process, whose exit ends the container."""

import os
from pathlib import Path

# These init programs run one command and exit when it does.
_INITS = ("tini", "tini-static", "docker-init", "dumb-init", "catatonit", "podman-init")


def ends_with_us() -> bool:
    """Whether this process's exit ends process 1, after which the kernel kills all other processes.

    In doubt the answer is no, so that tasks keep running.
    """
    if os.getpid() == 1:
        return True
    try:
        init = Path("/proc/1/comm").read_text().strip()
        children = Path("/proc/1/task/1/children").read_text().split()
    except OSError:
        return False
    # The init program's first child is its command. The others are orphans that it has adopted.
    return init in _INITS and children[:1] == [str(os.getpid())]
