"""Keeps processes that have finished a task and wait for another of the same run (`reuse_process`)."""

import signal
from collections.abc import Hashable
from functools import partial

from slipstream.common.masking import Masker
from slipstream.protocol.jobs import TaskJob
from slipstream.protocol.wire import Dismiss, Exited, FromProcess
from slipstream.runner.supervisor.loop import Loop
from slipstream.runner.supervisor.process import Connection, Process
from slipstream.runner.supervisor.reaper import Reaper

_WAITING_SECONDS = 2
_LEAVING_SECONDS = 3  # for its exit handlers


def _key(job: TaskJob) -> Hashable:
    """Jobs with the same key may share a process.

    A cleared run has a new key, since it may have other code and must start afresh in any case.
    """
    run = job.run
    return run.dag_id, run.run_id, run.start_date, job.code.snapshot, tuple(job.code.program.sources.values())


class IdleProcesses:
    def __init__(self, loop: Loop, reaper: Reaper, most: int) -> None:
        self.loop, self.reaper, self._most = loop, reaper, most
        self._waiting: dict[IdleProcess, Hashable] = {}  # the one that has waited longest comes first

    def add(self, job: TaskJob, process: Process, masker: Masker, *, reusable: bool) -> None:
        """A process that has been told to stop is not `reusable`, since the signal may still arrive."""
        self._waiting[idle_process := IdleProcess(self, process, masker)] = _key(job)
        process.assign_to(idle_process)
        if not reusable:
            idle_process.dismiss()
        elif len(self._waiting) > self._most:
            next(iter(self._waiting)).dismiss()

    def take(self, job: TaskJob) -> "IdleProcess | None":
        if not job.task.shares_process:
            return None
        key = _key(job)
        idle_process = next((one for one, other in reversed(self._waiting.items()) if other == key), None)
        if idle_process:
            self.remove(idle_process)
        return idle_process

    def remove(self, idle_process: "IdleProcess") -> None:
        self._waiting.pop(idle_process, None)
        self.loop.cancel_timer(idle_process)

    def dismiss_all(self) -> None:
        for idle_process in list(self._waiting):
            idle_process.dismiss()


class IdleProcess:
    """The owner of a process between two tasks. `masker` holds the secrets that the process has seen."""

    request = None

    def __init__(self, idle_processes: IdleProcesses, process: Process, masker: Masker) -> None:
        self._idle_processes, self.process, self.masker = idle_processes, process, masker
        self.secrets: tuple[str, ...] = ()

    def dismiss(self) -> None:
        self._idle_processes.remove(self)
        self.process.link.send(Dismiss())
        self._idle_processes.loop.set_timer(
            self, _LEAVING_SECONDS, partial(self.process.signal, signal.SIGKILL)
        )

    def process_assigned(self, process: Process) -> None:
        self._idle_processes.loop.set_timer(self, _WAITING_SECONDS, self.dismiss)

    def process_unavailable(self, why: str) -> None:
        raise AssertionError("it has its process from the start")

    def receive(self, connection: Connection, message: FromProcess) -> None:
        connection.close()

    def write(self, output: bytes) -> None:
        """The output is discarded, since no log is open between tasks."""

    def exited(self, exit_info: Exited | None) -> None:
        self._idle_processes.remove(self)
        self.process.release()
        self._idle_processes.reaper.kill_leftovers(self.process.pid, lambda _: None)
