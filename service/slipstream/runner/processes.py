"""Finds, signals and reaps trees of processes.

Only Linux shows whole trees. Elsewhere only process groups can be reached.
"""

import ctypes
import os
import resource
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from slipstream.protocol.wire import Exited

LINUX = sys.platform == "linux"
# Every process that a home's supervisor starts has this variable. Its value, the tag, identifies the home.
TAG_VARIABLE = "SLIPSTREAM_RUNNER"
OWN_TAG = os.environ.get(TAG_VARIABLE, "")  # read before a task can change the environment
# Only the parent of what a successful task has left running has this variable. Its value is the tag too.
DETACHED_VARIABLE = "SLIPSTREAM_RUNNER_DETACHED"
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if LINUX else None
_MAXRSS_UNIT = 1024 if LINUX else 1
_RLIMIT_LOCKS = 10  # which Linux has not enforced since 2.4
_OOM_SCORE_INCREASE = 500  # thousandths of the memory


class Entry(NamedTuple):
    pid: int
    session: int
    name: str


class Table:
    """This host's processes, as they are now."""

    def __init__(self) -> None:
        self._children: dict[int, list[Entry]] = {}
        for pid, stat in _read_for_all("stat"):
            head, _, tail = stat.rpartition(b")")
            _, parent, _, session, _ = tail.split(maxsplit=4)
            entry = Entry(pid, int(session), head.partition(b"(")[2].decode(errors="replace"))
            self._children.setdefault(int(parent), []).append(entry)

    def children(self, pid: int) -> list[Entry]:
        return self._children.get(pid, [])

    def trees(self, roots: Iterable[int], *, sparing: str = "") -> list[int]:
        """These processes and their descendants, each after its parent.

        `sparing` is a tag. The detached processes of its home are left out, with their descendants.
        """
        found = list(roots)
        for pid in found:
            found += (
                one.pid for one in self.children(pid) if not (sparing and is_detached(one.pid, sparing))
            )
        return found


def copy_tag_to_rlimit() -> None:
    """Copy the tag into an unused resource limit, which even a child with a new environment inherits."""
    if LINUX:
        with suppress(ValueError, OSError):  # the hard limit is lower
            resource.setrlimit(
                _RLIMIT_LOCKS, (_as_limit(os.environ[TAG_VARIABLE]), resource.getrlimit(_RLIMIT_LOCKS)[1])
            )


def with_tag(tag: str) -> list[int]:
    """The running processes that have this tag, in their environment or in the resource limit.

    Those that successful tasks have left running are not among them.
    """
    wanted = os.fsencode(f"{TAG_VARIABLE}={tag}")
    found = {pid for pid, environment in _read_for_all("environ") if wanted in environment.split(b"\0")}
    for pid, stat in _read_for_all("stat"):
        with suppress(OSError):  # it has just ended, or is another user's
            is_zombie = stat.rpartition(b")")[2].startswith(b" Z")
            if not is_zombie and resource.prlimit(pid, _RLIMIT_LOCKS)[0] == _as_limit(tag):
                found.add(pid)
    return [pid for pid in found if _belongs_to_a_job(pid, tag)]


def is_detached(pid: int, tag: str) -> bool:
    """Whether this is the parent of what a successful task of this tag's home has left running."""
    return os.fsencode(f"{DETACHED_VARIABLE}={tag}") in _read(pid, "environ").split(b"\0")


def _belongs_to_a_job(pid: int, tag: str) -> bool:
    """Whether the process still exists, and neither it nor an ancestor is detached."""
    ancestor = pid
    while not is_detached(ancestor, tag):
        if stat := _read(ancestor, "stat"):
            if not (ancestor := int(stat.rpartition(b")")[2].split()[1])):
                return True
        elif ancestor == pid:
            return False
        elif _is_another_users(ancestor):  # /proc may be mounted to hide those
            return True
        else:  # the ancestor has just ended, so the process has other ancestors now
            ancestor = pid
    return False


def _is_another_users(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _as_limit(tag: str) -> int:
    return 2**61 + int.from_bytes(tag.encode()) % (2**61 - 1)


def raise_oom_score() -> None:
    """Have the kernel kill this process or a descendant sooner than the server, supervisor or database."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "r+b", buffering=0) as score:
        os.pwrite(score.fileno(), b"%d" % min(int(score.read()) + _OOM_SCORE_INCREASE, 1000), 0)


def _read_for_all(name: str) -> Iterator[tuple[int, bytes]]:
    for pid in filter(str.isdigit, os.listdir("/proc") if LINUX else ()):
        if content := _read(pid, name):
            yield int(pid), content


def _read(pid: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:  # it has just ended, or is another user's
        return b""


def send_signal(pid: int, number: int) -> None:
    """A negative `pid` names a process group."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def terminate(pid: int) -> None:
    send_signal(pid, signal.SIGTERM)
    send_signal(pid, signal.SIGCONT)  # or one that is suspended would never see it


def exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def kill_trees(roots: Iterable[int], *, sparing: str = "") -> None:
    """Kill these processes, their descendants, and the groups that any of them lead. The roots go last."""
    for pid in reversed(Table().trees(roots, sparing=sparing)):
        send_signal(-pid, signal.SIGKILL)
        send_signal(pid, signal.SIGKILL)


def reap() -> Iterator[Exited]:
    """Collect the children that have ended."""
    try:
        while (ended := os.wait4(-1, os.WNOHANG))[0]:
            pid, status, usage = ended
            code = os.waitstatus_to_exitcode(status)
            yield Exited(pid=pid, code=code, peak_memory=usage.ru_maxrss * _MAXRSS_UNIT)
    except ChildProcessError:
        pass


def has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def become_subreaper() -> None:
    """Make this process the parent of any descendant that loses its own. A fork does not inherit this."""
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def wake_on_child_exit() -> tuple[int, int]:
    """A pipe, whose first end becomes readable whenever a child has ended."""
    ends = os.pipe()
    os.set_blocking(ends[1], False)
    signal.set_wakeup_fd(ends[1], warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return ends


def seconds_waited_for_cpu(pid: int) -> float:
    """How long the process's main thread has waited for a CPU. It is 0 on systems other than Linux."""
    try:
        with open(f"/proc/{pid}/schedstat", "rb") as figures:
            return int(figures.read().split()[1]) / 1e9
    except OSError:
        return 0
