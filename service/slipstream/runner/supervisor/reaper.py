"""Notices the end of every process, and clears away what jobs leave behind."""

import os
import signal
import time
from collections.abc import Callable

from slipstream.protocol.wire import Exited
from slipstream.runner import processes
from slipstream.runner.supervisor.loop import READ_BYTES, Loop

_GRACE_SECONDS = 2
_SWEEP_SECONDS = 0.05
_PREDECESSOR_POLL_SECONDS = 0.01


def kill_predecessors_processes(mark: str) -> None:
    """Returns when they are gone. They are known by their mark, so a reused pid misleads nobody."""
    while left := processes.marked(mark):
        processes.kill_trees(left)
        time.sleep(_PREDECESSOR_POLL_SECONDS)


class _Aftermath:
    def __init__(self, done: Callable[[list[str]], None]) -> None:
        self.done = done
        self.patience_ends = time.monotonic() + _GRACE_SECONDS
        self.found: dict[int, str] = {}


class Reaper:
    """A living job adopts its own orphans, so a child that we did not ask for is a dead job's leftover."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.expected: dict[int, Callable[[Exited | None], None]] = {}  # whom to tell, by pid
        self._aftermaths: dict[int, _Aftermath] = {}  # by session, which is the dead job's pid
        self._warned: set[int] = set()
        processes.adopt_orphans()
        self._wakeups, _ = processes.wake_on_child_exit()
        loop.watch(self._wakeups, self._woken)

    def is_busy(self) -> bool:
        return bool(self.expected or self._aftermaths)

    def announce(self, pid: int, death: Exited | None) -> None:
        if tell := self.expected.pop(pid, None):
            tell(death)

    def clear_after(self, pid: int, done: Callable[[list[str]], None]) -> None:
        """End what a dead process left running, then call `done` with the names of those processes."""
        if not processes.LINUX:
            processes.send_signal(-pid, signal.SIGKILL)
        self._aftermaths[pid] = _Aftermath(done)
        self._loop.set_timer(self, 0, self._sweep)

    def _woken(self) -> None:
        os.read(self._wakeups, READ_BYTES)
        for death in processes.reap():
            self.announce(death.pid, death)
        if self._aftermaths:
            self._loop.set_timer(self, 0, self._sweep)

    def _sweep(self) -> None:
        table = processes.Table()
        strays = [child for child in table.children(os.getpid()) if child.pid not in self.expected]
        sessions = {*self._aftermaths, *self.expected}
        warned = set()
        for session, aftermath in list(self._aftermaths.items()):
            # One that made a session of its own might be any dead job's, so they all wait for it.
            own = {s.pid: s.name for s in strays if s.session == session or s.session not in sessions}
            aftermath.found |= own
            for pid in table.trees(own):
                if time.monotonic() >= aftermath.patience_ends:
                    processes.send_signal(-pid, signal.SIGKILL)
                    processes.send_signal(pid, signal.SIGKILL)
                elif pid not in self._warned and pid not in warned:
                    processes.terminate(pid)
                warned.add(pid)
            if not own:
                del self._aftermaths[session]
                aftermath.done([f"{name} (pid {pid})" for pid, name in aftermath.found.items()])
        self._warned = warned
        if self._aftermaths:
            self._loop.set_timer(self, _SWEEP_SECONDS, self._sweep)
