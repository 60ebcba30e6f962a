"""How many processes of users' code fit on this host, within the limits of its container or service."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MEMBERSHIPS, MOUNT = "/proc/self/cgroup", "/sys/fs/cgroup"
RESERVED_BYTES = 256 << 20  # for the server, the supervisor and a private cluster
BYTES_PER_PROCESS = 128 << 20  # enough to import a library such as pandas


class Capacity(NamedTuple):
    cpus: int
    memory_bytes: int

    def processes(self, wanted: int) -> int:
        """As many of the wanted processes as fit in memory, and at least one."""
        return max(1, min(wanted, (self.memory_bytes - RESERVED_BYTES) // BYTES_PER_PROCESS))


def capacity(memberships: str = MEMBERSHIPS, mount: str = MOUNT) -> Capacity:
    """The tightest of the machine's size, the CPU affinity (which shows a cpuset), and cgroups' limits."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in cgroup_folders("cpu", memberships, mount):
        match _limits(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cpus = min(cpus, math.ceil(quota / period))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for folder in cgroup_folders("memory", memberships, mount):
        memory = min([memory, *_limits(folder, "memory.max", "memory.high", "memory.limit_in_bytes")])
    return Capacity(cpus, memory)


def cgroup_folders(controller: str, memberships: str, mount: str) -> Iterator[Path]:
    """The folder of this process's cgroup, then those of its ancestors, whose limits apply to it too.

    Some may not exist: a container can have its own group at the top of the mount, whatever its path.
    """
    groups: dict[str, str] = {}
    with suppress(OSError), open(memberships, errors="surrogateescape") as lines:
        for line in lines:
            _, controllers, path = line.rstrip("\n").split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), path)
    # Version 1 has a mount for each controller. Version 2 has one for all, and its line names none.
    top = Path(mount, controller) if controller in groups else Path(mount)
    group = Path(groups.get(controller, groups.get("", "/")).lstrip("/"))
    return (top / each for each in (group, *group.parents))


def _limits(folder: Path, *names: str) -> list[int]:
    """The numbers in whichever of the files exist. `max` and `-1` mean no limit, and are left out."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words if word.isdigit()]
