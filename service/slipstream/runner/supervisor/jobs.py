"""The life of one job: from waiting for a process until none of its processes is left."""

import math
import signal
import time
from abc import ABC, abstractmethod
from functools import partial
from typing import Protocol

from slipstream.common.masking import MaskedStream, Masker, is_number, searchable, searchable_message
from slipstream.protocol.jobs import (
    AddAssetEvent,
    AskPerson,
    Call,
    ConnectionJob,
    Job,
    Outcome,
    ParseJob,
    PushXCom,
    Reply,
    Result,
    SetVariable,
    TaskJob,
    TriggerRun,
)
from slipstream.protocol.wire import (
    THREAD_SECONDS,
    Deadline,
    Exited,
    FromProcess,
    Hide,
    Leaving,
    Outdated,
    Report,
)
from slipstream.runner import processes
from slipstream.runner.supervisor.exit_status import OomKills, account_of
from slipstream.runner.supervisor.fork_servers import ForkServer, ForkServerPool
from slipstream.runner.supervisor.output import LogFile
from slipstream.runner.supervisor.process import Connection, Process

_GRACE_SECONDS = 5  # from TERM to KILL
_DEADLINE_SLACK_SECONDS = 3  # a task's own timeout comes first, since it gives a traceback
_LEAVING_SECONDS = 3  # for the threads and exit handlers of a task that was interrupted
OVERTIME_SECONDS = 20  # what Airflow gives a process after its result
_MOST_PLACEMENTS = 5
_WARM_PLACEMENTS = 3  # the others are at the root
PAST_TIMEOUT = "it ran past its execution_timeout"
_STORED_AS_IT_IS = (Outcome, PushXCom, TriggerRun, AskPerson, AddAssetEvent, SetVariable)


class ServerConnection(Protocol):
    """What a job needs from the supervisor."""

    oom_kills: OomKills

    def close_log(self, log: LogFile) -> None: ...

    def forward(self, job: "Running", line: Connection, call: Call) -> None: ...

    def keep(self, job: "Running", outcome: Outcome) -> None:
        """Save an outcome for a successor, in case this supervisor dies before the job is over."""

    def ended(self, job: "Running", result: Result) -> None: ...


class Running(ABC):
    def __init__(self, server_connection: ServerConnection, pool: ForkServerPool, job: Job) -> None:
        self.order = job
        self.secrets: tuple[str, ...] = ()
        self.masker = Masker()  # the secrets that it has come by, beyond those that any job can see
        self.own_secrets: list[str] = []  # those of them that it has named itself, as to mask_secret
        self._server_connection = server_connection
        self._pool = pool
        self._loop = pool.loop
        self._placements = 0
        self._queue: ForkServer | None = None
        self._process: Process | None = None
        self._report: Report | None = None
        self._stopped: str | None = None  # the reason
        self._dead = False
        self._death: Exited | None = None
        self._leaving = False
        self._killed = False  # by us
        self._was_declined = False
        self._began = 0.0

    def start(self) -> None:
        self._placements += 1
        if self._was_declined or self._placements > _WARM_PLACEMENTS or isinstance(self.order, ConnectionJob):
            self._queue = self._pool.place(self, None)
        elif isinstance(self.order, ParseJob):
            self._queue = self._pool.place(self, None, to_parse=self.order.file)
        else:
            self._queue = self._pool.place(self, self.order.code.program)

    def stop(self, reason: str) -> None:
        if self._stopped or self._dead:
            return
        self._stopped = reason
        if self._process:
            self._note(f"Stopping: {reason}")
            self._process.terminate()
            self._loop.set_timer(self, _GRACE_SECONDS, self._kill)
        else:
            assert self._queue
            self._queue.withdraw(self)
            self._end(self._failure("it had not begun"))

    def kill_by(self, moment: float) -> None:
        """Whatever grace its callbacks would otherwise get."""
        self._loop.set_timer((self, moment), moment - time.monotonic(), self._kill_if_alive)

    def _kill_if_alive(self) -> None:
        if self._process and not self._dead:
            self._kill()

    def answered(self) -> None:  # noqa: B027
        """The server has replied."""

    def secrets_in(self, message: Call | Result) -> tuple[str, ...]:
        """Those that the server has to remember, as it is about to store them, or has in the run's conf."""
        maskers = [masker for masker in (self._pool.masker, self.masker) if masker]
        if not maskers or not isinstance(message, _STORED_AS_IT_IS) or isinstance(self.order, ParseJob):
            return ()
        data = searchable_message(message)
        if isinstance(message, Outcome) and isinstance(self.order, TaskJob):
            data += searchable(self.order.run.conf)
        found = {secret for masker in maskers for secret in masker.found_in(data)}
        # Any other number is a variable's, or came from the server, which knows whether to remember it.
        numbers = self._pool.secret_numbers.union(self.own_secrets)
        return tuple(secret for secret in found if secret in numbers or not is_number(secret))

    def moved_in(self, process: Process) -> None:
        self._process, self._began = process, time.monotonic()

    def stranded(self, why: str) -> None:
        if self._placements < _MOST_PLACEMENTS:
            self.start()
        else:
            self._end(self._failure(f"no process could be started: {why}"))

    def receive(self, line: Connection, message: FromProcess) -> None:
        if isinstance(message, Call):
            self._server_connection.forward(self, line, message)
        elif isinstance(message, Hide):
            new = self.masker.add(message.secrets)
            if message.remember:
                self.own_secrets += {*new, *filter(is_number, message.secrets)}
            line.send(Reply())
        elif isinstance(message, Report) and (message.stays or not self._report):
            self._report = message
            if message.imported and self._queue:
                self._queue.import_ahead(message.imported)
            if message.spent:
                self._end(message.result)
            elif message.stays:
                self._end(message.result, keep_process=True)
            else:
                self._reported(message)
        elif isinstance(message, Deadline) and not self._report:
            self._limit(message.seconds + _DEADLINE_SLACK_SECONDS, PAST_TIMEOUT)
        elif isinstance(message, Outdated) and not self._stopped:
            self._start_again(message)
        elif isinstance(message, Leaving):
            self._leaving = True
            seconds = min(OVERTIME_SECONDS + THREAD_SECONDS, max(self._timeout or math.inf, _LEAVING_SECONDS))
            self._loop.set_timer(self, _LEAVING_SECONDS if message.was_interrupted else seconds, self._kill)

    def exited(self, death: Exited | None) -> None:
        assert self._process
        self._dead, self._death = True, death
        self._loop.cancel_timer(self)
        self._pool.reaper.clear_after(self._process.pid, partial(self._cleared, death))

    @abstractmethod
    def write(self, output: bytes) -> None: ...

    @abstractmethod
    def _reported(self, report: Report) -> None:
        """The result is in, and the process goes on."""

    @abstractmethod
    def _failure(self, how: str) -> Result:
        """The result of a job that gave none."""

    @property
    def _timeout(self) -> float | None:
        return self.order.task.execution_timeout if isinstance(self.order, TaskJob) else None

    def _start_again(self, declined: Outdated) -> None:
        assert self._process
        self._note(f"{declined.reason}, so the job starts again in another process")
        self._loop.cancel_timer(self)
        self._process.vacate()
        self._process.signal(signal.SIGKILL)
        self._process, self._was_declined = None, True
        if self._queue and declined.is_stale:
            self._queue.retire()
        elif isinstance(self.order, ParseJob):
            self._pool.parse_by_root(self.order.file)
        self.start()

    def _note(self, text: str) -> None:  # noqa: B027
        """Tell whoever reads the job's log."""

    def _complete(self, result: Result) -> Result:
        return result

    def _mask(self, text: str) -> str:
        return MaskedStream(self._pool.masker, self.masker).feed(text.encode(), last=True).decode()

    def _limit(self, seconds: float | None, reason: str) -> None:
        if self._stopped or self._dead:
            return
        if seconds is None:
            self._loop.cancel_timer(self)
        else:
            self._loop.set_timer(self, seconds, partial(self.stop, reason))

    def _limit_own_time(self, seconds: float, reason: str) -> None:
        """Time spent waiting for a CPU does not count: a busy host is not the file's fault."""
        if self._stopped or self._dead:
            return
        assert self._process
        spent = time.monotonic() - self._began - processes.seconds_waited_for_cpu(self._process.pid)
        if spent < seconds:
            self._loop.set_timer(self, seconds - spent, partial(self._limit_own_time, seconds, reason))
        else:
            self.stop(reason)

    def _kill(self) -> None:
        assert self._process
        self._note("The process did not end in time, and is killed")
        self._killed = True
        self._process.signal(signal.SIGKILL)

    def _cleared(self, death: Exited | None, leftovers: list[str]) -> None:
        assert self._process
        self._process.vacate()
        if leftovers:
            self._note(f"Ended what the process left running: {', '.join(leftovers)}")
        how = f"the process {account_of(death)}"
        if self._report and death and death.code:
            self._note(f"After it gave its result, {how}")
        self._end(self._report.result if self._report else self._failure(how))

    def _end(self, result: Result, *, keep_process: bool = False) -> None:
        self._dead = True
        self._loop.cancel_timer(self)
        if self._process and keep_process:
            assert isinstance(self.order, TaskJob)
            self._process.hear_out()
            self._pool.idle_processes.add(self.order, self._process, self.masker, fit=not self._stopped)
        elif self._process:
            self._process.vacate()
        self._server_connection.ended(self, self._complete(result))
