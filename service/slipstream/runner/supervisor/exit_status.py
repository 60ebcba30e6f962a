"""How a process ended, in words, and what the kernel can tell about a lack of memory."""

import os
import re
import signal
from contextlib import suppress

from slipstream.common.capacity import MEMBERSHIPS, MOUNT, cgroup_folders
from slipstream.protocol.wire import Exited

_KILLS = re.compile(rb"^oom_kill (\d+)", re.MULTILINE)
_SENT_BY_SOMEONE = re.compile(r"\bSIG(KILL|TERM)\b")
_KILLED = re.compile(r"\bSIGKILL\b|exit status 137\b|^BrokenProcessPool")
_DIED = re.compile(r"\bSIG(KILL|TERM|SEGV|BUS|ABRT)\b|^\w*MemoryError")

# The counter does not say which process it was.
OOM_EVIDENCE = "the kernel killed a process in Slipstream's cgroup for lack of memory while this ran"


class OomKills:
    """Counts the processes in our cgroup that the kernel has killed for lack of memory."""

    def __init__(self, memberships: str = MEMBERSHIPS, mount: str = MOUNT) -> None:
        self._fd = _open_counter(memberships, mount)

    def count(self) -> int:
        with suppress(OSError):
            if self._fd is not None and (found := _KILLS.search(os.pread(self._fd, 4096, 0))):
                return int(found[1])
        return 0


def _open_counter(memberships: str, mount: str) -> int | None:
    for folder in cgroup_folders("memory", memberships, mount):
        for name in ("memory.events", "memory.oom_control"):  # cgroup versions 2 and 1
            with suppress(OSError):
                return os.open(folder / name, os.O_RDONLY)
    return None


def account_of(death: Exited | None) -> str:
    """Completes "the process ..."."""
    if death is None:
        return "ended together with its parent"
    if death.code >= 0:
        how = f"exited with code {death.code}"
    elif -death.code in set(signal.Signals):
        how = f"was killed by {signal.Signals(-death.code).name}"
    else:
        how = f"was killed by signal {-death.code}"
    return how + _peak(death)


def explain(error: str, death: Exited | None, *, ours: bool, oom_killed: bool) -> str:
    """Add what we know to an error that speaks of a death: the task's own, or that of a program it ran.

    `ours` tells that Slipstream has signalled it.
    """
    if death and _DIED.search(error) and not error.endswith(_peak(death)):
        error += _peak(death)
    if ours:
        return error
    if oom_killed and _KILLED.search(error):
        return f"{error}; probably out of memory: {OOM_EVIDENCE}"
    return f"{error}; Slipstream did not send that signal" if _SENT_BY_SOMEONE.search(error) else error


def _peak(death: Exited) -> str:
    return f" (peak memory {death.peak_memory / 1e6:.0f} MB)"
