"""Notices the exit of every process, and kills the processes that jobs leave running."""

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


def kill_previous_processes(process_tag: str) -> None:
    """Kill the processes of this home's previous supervisor, and wait until they are gone.

    They are found by their tag, so a reused pid cannot be mistaken for one of them.
    """
    while left := processes.with_tag(process_tag):
        processes.kill_trees(left, sparing=process_tag)
        time.sleep(_PREDECESSOR_POLL_SECONDS)


class _Cleanup:
    def __init__(self, done: Callable[[list[str]], None]) -> None:
        self.done = done
        self.kill_at = time.monotonic() + _GRACE_SECONDS
        self.found: dict[int, str] = {}


class Reaper:
    """Reaps the supervisor's children.

    A running job is the subreaper of its own descendants, so an unexpected child must have been left by a job
    that has ended. It is killed, unless it is the detached process of a successful task.
    """

    def __init__(self, loop: Loop, process_tag: str) -> None:
        self._loop = loop
        self._process_tag = process_tag
        self.expected: dict[int, Callable[[Exited | None], None]] = {}  # exit callbacks, by pid
        self._cleanups: dict[int, _Cleanup] = {}  # by session, which is the dead job's pid
        self._terminated: set[int] = set()
        processes.become_subreaper()
        self._wakeup_fd, _ = processes.wake_on_child_exit()
        loop.watch(self._wakeup_fd, self._reap_children)

    def is_busy(self) -> bool:
        return bool(self.expected or self._cleanups)

    def notify_exit(self, pid: int, exit_info: Exited | None) -> None:
        if callback := self.expected.pop(pid, None):
            callback(exit_info)

    def kill_leftovers(self, pid: int, done: Callable[[list[str]], None]) -> None:
        """End what a dead process left running, then call `done` with the names of those processes."""
        if not processes.LINUX:
            processes.send_signal(-pid, signal.SIGKILL)
        self._cleanups[pid] = _Cleanup(done)
        self._loop.set_timer(self, 0, self._sweep)

    def _reap_children(self) -> None:
        os.read(self._wakeup_fd, READ_BYTES)
        for exit_info in processes.reap():
            self.notify_exit(exit_info.pid, exit_info)
        if self._cleanups:
            self._loop.set_timer(self, 0, self._sweep)

    def _sweep(self) -> None:
        table = processes.Table()
        orphans = [
            child
            for child in table.children(os.getpid())
            if child.pid not in self.expected and not processes.is_detached(child.pid, self._process_tag)
        ]
        sessions = {*self._cleanups, *self.expected}
        terminated = set()
        for session, cleanup in list(self._cleanups.items()):
            # An orphan that started its own session could belong to any ended job, so they all wait for it.
            own = {s.pid: s.name for s in orphans if s.session == session or s.session not in sessions}
            cleanup.found |= own
            for pid in table.trees(own):
                if time.monotonic() >= cleanup.kill_at:
                    processes.send_signal(-pid, signal.SIGKILL)
                    processes.send_signal(pid, signal.SIGKILL)
                elif pid not in self._terminated and pid not in terminated:
                    processes.terminate(pid)
                terminated.add(pid)
            if not own:
                del self._cleanups[session]
                cleanup.done([f"{name} (pid {pid})" for pid, name in cleanup.found.items()])
        self._terminated = terminated
        if self._cleanups:
            self._loop.set_timer(self, _SWEEP_SECONDS, self._sweep)
