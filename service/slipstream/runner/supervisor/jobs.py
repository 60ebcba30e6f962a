"""The base class of the supervisor's jobs.

It follows a job from waiting for a process until none of the job's processes is left.
"""

import math
import signal
import time
from abc import ABC, abstractmethod
from functools import partial
from typing import Protocol, get_args

from slipstream.common.masking import MaskedStream, Masker, is_number, searchable, searchable_message
from slipstream.protocol.calls import AddAssetEvent, AskPerson, Call, PushXCom, Reply, SetVariable, TriggerRun
from slipstream.protocol.jobs import ConnectionJob, Job, Outcome, ParseJob, Result, TaskJob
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
from slipstream.runner.supervisor.exit_status import OomKills, describe_exit
from slipstream.runner.supervisor.fork_servers import ForkServer, ForkServerPool
from slipstream.runner.supervisor.output import LogFile
from slipstream.runner.supervisor.process import Connection, Process

_GRACE_SECONDS = 5  # from TERM to KILL
_DEADLINE_SLACK_SECONDS = 3  # lets the task's own timeout fire first, since that gives a traceback
_LEAVING_SECONDS = 3  # for the threads and exit handlers of a task that was interrupted
OVERTIME_SECONDS = 20  # what Airflow gives a process after its result
_MOST_PLACEMENTS = 5
_WARM_PLACEMENTS = 3  # later placements use the root fork server
PAST_TIMEOUT = "it ran past its execution_timeout"
_STORED_UNMASKED = (Outcome, PushXCom, TriggerRun, AskPerson, AddAssetEvent, SetVariable)
_KNOWN_CALLS = tuple(call.__name__ for call in get_args(Call))


class Supervisor(Protocol):
    """What a job needs from the supervisor."""

    oom_kills: OomKills

    def close_log(self, log: LogFile) -> None: ...

    def forward(self, job: "RunningJob", connection: Connection | None, call: Call) -> None:
        """Send a call to the server. With no connection, nobody waits for the reply."""

    def save_outcome(self, job: "RunningJob", outcome: Outcome) -> None:
        """Save an outcome for the next supervisor, in case this one dies before the job has ended."""

    def ended(self, job: "RunningJob", result: Result) -> None: ...


class RunningJob(ABC):
    def __init__(self, supervisor: Supervisor, pool: ForkServerPool, job: Job) -> None:
        self.request = job
        self.secrets: tuple[str, ...] = ()
        self.masker = Masker()  # the secrets that this job has seen, beyond those that any job can see
        self.own_secrets: list[str] = []  # those that the job has declared itself, as with mask_secret
        self._supervisor = supervisor
        self._pool = pool
        self._loop = pool.loop
        self._placements = 0
        self._fork_server: ForkServer | None = None
        self._process: Process | None = None
        self._report: Report | None = None
        self._stop_reason: str | None = None
        self._dead = False
        self._exit_info: Exited | None = None
        self._is_exiting = False
        self._killed = False  # by us
        self._was_declined = False
        self._began = 0.0

    def start(self) -> None:
        self._placements += 1
        if (
            self._was_declined
            or self._placements > _WARM_PLACEMENTS
            or isinstance(self.request, ConnectionJob)
        ):
            self._fork_server = self._pool.place(self, None)
        elif isinstance(self.request, ParseJob):
            self._fork_server = self._pool.place(self, None, to_parse=self.request.file)
        else:
            self._fork_server = self._pool.place(self, self.request.code.program)

    def stop(self, reason: str) -> None:
        if self._stop_reason or self._dead:
            return
        self._stop_reason = reason
        if self._process:
            self._log_message(f"Stopping: {reason}")
            self._process.terminate()
            self._loop.set_timer(self, _GRACE_SECONDS, self._kill)
        else:
            assert self._fork_server
            self._fork_server.withdraw(self)
            self._end(self._failure("it had not begun"))

    def kill_by(self, moment: float) -> None:
        """Kill the process at this monotonic time, even if its callbacks would otherwise get longer."""
        self._loop.set_timer((self, moment), moment - time.monotonic(), self._kill_if_alive)

    def _kill_if_alive(self) -> None:
        if self._process and not self._dead:
            self._kill()

    def answered(self) -> None:  # noqa: B027
        """Called when the server has replied to one of the job's calls."""

    def secrets_in(self, message: Call | Result) -> tuple[str, ...]:
        """Returns the secrets that the server must remember, so that stored data stays masked.

        They occur in the message, which the server is about to store, or in the run's conf.
        """
        maskers = [masker for masker in (self._pool.masker, self.masker) if masker]
        if not maskers or not isinstance(message, _STORED_UNMASKED) or isinstance(self.request, ParseJob):
            return ()
        data = searchable_message(message)
        if isinstance(message, Outcome) and isinstance(self.request, TaskJob):
            data += searchable(self.request.run.conf)
        found = {secret for masker in maskers for secret in masker.found_in(data)}
        # Any other number is a variable's, or came from the server, which knows whether to remember it.
        numbers = self._pool.secret_numbers.union(self.own_secrets)
        return tuple(secret for secret in found if secret in numbers or not is_number(secret))

    def process_assigned(self, process: Process) -> None:
        self._process, self._began = process, time.monotonic()

    def process_unavailable(self, why: str) -> None:
        if self._placements < _MOST_PLACEMENTS:
            self.start()
        else:
            self._end(self._failure(f"no process could be started: {why}"))

    def receive(self, connection: Connection, message: FromProcess) -> None:
        if isinstance(message, Call):
            self._supervisor.forward(self, connection, message)
        elif isinstance(message, Hide):
            new = self.masker.add(message.secrets)
            if message.remember:
                self.own_secrets += {*new, *filter(is_number, message.secrets)}
            connection.send(Reply(known_calls=_KNOWN_CALLS))
        elif isinstance(message, Report) and (message.stays or not self._report):
            self._report = message
            if message.imported and self._fork_server:
                self._fork_server.import_ahead(message.imported)
            if message.spent:
                self._end(message.result)
            elif message.stays:
                self._end(message.result, keep_process=True)
            else:
                self._reported(message)
        elif isinstance(message, Deadline) and not self._report:
            self._set_time_limit(message.seconds + _DEADLINE_SLACK_SECONDS, PAST_TIMEOUT)
        elif isinstance(message, Outdated) and not self._stop_reason:
            self._start_again(message)
        elif isinstance(message, Leaving):
            self._is_exiting = True
            seconds = min(OVERTIME_SECONDS + THREAD_SECONDS, max(self._timeout or math.inf, _LEAVING_SECONDS))
            self._loop.set_timer(self, _LEAVING_SECONDS if message.was_interrupted else seconds, self._kill)

    def exited(self, exit_info: Exited | None) -> None:
        assert self._process
        self._dead, self._exit_info = True, exit_info
        self._loop.cancel_timer(self)
        self._pool.reaper.kill_leftovers(self._process.pid, partial(self._cleaned_up, exit_info))

    @abstractmethod
    def write(self, output: bytes) -> None: ...

    @abstractmethod
    def _reported(self, report: Report) -> None:
        """Called when the job has reported its result and its process is still running."""

    @abstractmethod
    def _failure(self, how: str) -> Result:
        """Builds the result of a job that ended without reporting one."""

    @property
    def _timeout(self) -> float | None:
        return self.request.task.execution_timeout if isinstance(self.request, TaskJob) else None

    def _start_again(self, declined: Outdated) -> None:
        assert self._process
        self._log_message(f"{declined.reason}, so the job starts again in another process")
        self._loop.cancel_timer(self)
        self._process.release()
        self._process.signal(signal.SIGKILL)
        self._process, self._was_declined = None, True
        if self._fork_server and declined.is_stale:
            self._fork_server.retire()
        elif isinstance(self.request, ParseJob):
            self._pool.parse_by_root(self.request.file)
        self.start()

    def _log_message(self, text: str) -> None:  # noqa: B027
        """Add a message from the supervisor to the job's log, if it has one."""

    def _complete(self, result: Result) -> Result:
        return result

    def _mask(self, text: str) -> str:
        return MaskedStream(self._pool.masker, self.masker).feed(text.encode(), last=True).decode()

    def _set_time_limit(self, seconds: float | None, reason: str) -> None:
        if self._stop_reason or self._dead:
            return
        if seconds is None:
            self._loop.cancel_timer(self)
        else:
            self._loop.set_timer(self, seconds, partial(self.stop, reason))

    def _set_time_limit_without_cpu_wait(self, seconds: float, reason: str) -> None:
        """Time spent waiting for a CPU does not count: a busy host is not the file's fault."""
        if self._stop_reason or self._dead:
            return
        assert self._process
        elapsed = time.monotonic() - self._began - processes.seconds_waited_for_cpu(self._process.pid)
        if elapsed < seconds:
            self._loop.set_timer(
                self, seconds - elapsed, partial(self._set_time_limit_without_cpu_wait, seconds, reason)
            )
        else:
            self.stop(reason)

    def _kill(self) -> None:
        assert self._process
        self._log_message("The process did not end in time, and is killed")
        self._killed = True
        self._process.signal(signal.SIGKILL)

    def _cleaned_up(self, exit_info: Exited | None, leftovers: list[str]) -> None:
        assert self._process
        self._process.release()
        if leftovers:
            self._log_message(f"Ended what the process left running: {', '.join(leftovers)}")
        how = f"the process {describe_exit(exit_info)}"
        if self._report and exit_info and exit_info.code:
            self._log_message(f"After it gave its result, {how}")
        self._end(self._report.result if self._report else self._failure(how))

    def _end(self, result: Result, *, keep_process: bool = False) -> None:
        self._dead = True
        self._loop.cancel_timer(self)
        if self._process and keep_process:
            assert isinstance(self.request, TaskJob)
            self._process.drain_output()
            self._pool.idle_processes.add(
                self.request, self._process, self.masker, reusable=not self._stop_reason
            )
        elif self._process:
            self._process.release()
        self._supervisor.ended(self, self._complete(result))
