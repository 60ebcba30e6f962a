"""Processes that have ended a task, and wait for another of the same run."""

import signal
from collections.abc import Hashable
from functools import partial

from slipstream.core.jobs import TaskJob
from slipstream.core.masking import Masker
from slipstream.core.wire import Dismiss, Exited, FromProcess
from slipstream.runner.supervisor.loop import Loop
from slipstream.runner.supervisor.process import Line, Process
from slipstream.runner.supervisor.reaper import Reaper

_WAITING_SECONDS = 2
_LEAVING_SECONDS = 3  # for its exit handlers


def _key(job: TaskJob) -> Hashable:
    """A run that has been cleared may have other code, and starts afresh in any case."""
    run = job.run
    return run.dag_id, run.run_id, run.start_date, job.code.snapshot, tuple(job.code.program.sources.values())


class Vacancies:
    def __init__(self, loop: Loop, reaper: Reaper, most: int) -> None:
        self.loop, self.reaper, self._most = loop, reaper, most
        self._waiting: dict[Vacancy, Hashable] = {}  # the longest comes first

    def add(self, job: TaskJob, process: Process, masker: Masker, *, fit: bool) -> None:
        """One that has been told to stop is not `fit`: the signal may yet arrive."""
        self._waiting[vacancy := Vacancy(self, process, masker)] = _key(job)
        process.lease(vacancy)
        if not fit:
            vacancy.dismiss()
        elif len(self._waiting) > self._most:
            next(iter(self._waiting)).dismiss()

    def take(self, job: TaskJob) -> "Vacancy | None":
        if not job.task.shares_process:
            return None
        key = _key(job)
        vacancy = next((one for one, other in reversed(self._waiting.items()) if other == key), None)
        if vacancy:
            self.remove(vacancy)
        return vacancy

    def remove(self, vacancy: "Vacancy") -> None:
        self._waiting.pop(vacancy, None)
        self.loop.cancel_timer(vacancy)

    def dismiss_all(self) -> None:
        for vacancy in list(self._waiting):
            vacancy.dismiss()


class Vacancy:
    """The tenant of a process between two tasks. `masker` has the secrets that the process has come by."""

    order = None

    def __init__(self, vacancies: Vacancies, process: Process, masker: Masker) -> None:
        self._vacancies, self.process, self.masker = vacancies, process, masker
        self.secrets: tuple[str, ...] = ()

    def dismiss(self) -> None:
        self._vacancies.remove(self)
        self.process.link.send(Dismiss())
        self._vacancies.loop.set_timer(self, _LEAVING_SECONDS, partial(self.process.signal, signal.SIGKILL))

    def moved_in(self, process: Process) -> None:
        self._vacancies.loop.set_timer(self, _WAITING_SECONDS, self.dismiss)

    def stranded(self, why: str) -> None:
        raise AssertionError("it has its process from the start")

    def receive(self, line: Line, message: FromProcess) -> None:
        line.close()

    def write(self, output: bytes) -> None:
        """No log is open."""

    def exited(self, death: Exited | None) -> None:
        self._vacancies.remove(self)
        self.process.vacate()
        self._vacancies.reaper.clear_after(self.process.pid, lambda _: None)
