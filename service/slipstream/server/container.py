"""Whether this process is the one that a container lives and ends with."""

import os
from pathlib import Path

# These run one command and exit with it.
_INITS = ("tini", "tini-static", "docker-init", "dumb-init", "catatonit", "podman-init")


def ends_with_us() -> bool:
    """When process 1 exits, the kernel kills all others. In doubt the answer is no, so that tasks go on."""
    if os.getpid() == 1:
        return True
    try:
        init = Path("/proc/1/comm").read_text().strip()
        children = Path("/proc/1/task/1/children").read_text().split()
    except OSError:
        return False
    # Its command comes first. The others are orphans that it has adopted.
    return init in _INITS and children[:1] == [str(os.getpid())]
