"""Describes how a process ended, and whether the kernel may have killed it for lack of memory."""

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

# The kernel's counter does not say which process was killed.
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


def describe_exit(exit_info: Exited | None) -> str:
    """Returns the rest of a sentence that begins with "the process"."""
    if exit_info is None:
        return "ended together with its fork server"
    if exit_info.code >= 0:
        how = f"exited with code {exit_info.code}"
    elif -exit_info.code in set(signal.Signals):
        how = f"was killed by {signal.Signals(-exit_info.code).name}"
    else:
        how = f"was killed by signal {-exit_info.code}"
    return how + _peak(exit_info)


def explain(error: str, exit_info: Exited | None, *, ours: bool, oom_killed: bool) -> str:
    """Add what we know to an error that reports a killed process: the task's own, or a program that it ran.

    `ours` is true if Slipstream has sent the process a signal.
    """
    if exit_info and _DIED.search(error) and not error.endswith(_peak(exit_info)):
        error += _peak(exit_info)
    if ours:
        return error
    if oom_killed and _KILLED.search(error):
        return f"{error}; probably out of memory: {OOM_EVIDENCE}"
    return f"{error}; Slipstream did not send that signal" if _SENT_BY_SOMEONE.search(error) else error


def _peak(exit_info: Exited) -> str:
    return f" (peak memory {exit_info.peak_memory / 1e6:.0f} MB)"
