"""The life of one job: from waiting for a process until none of its processes is left."""

import math
import os
import re
import signal
import time
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from slipstream.common.ids import log_path
from slipstream.common.masking import MaskedStream, Masker, is_number, searchable, searchable_message
from slipstream.common.words import instance_name
from slipstream.protocol.jobs import (
    AddAssetEvent,
    AskPerson,
    Call,
    CallbackJob,
    ConnectionJob,
    Job,
    Outcome,
    Parsed,
    ParseJob,
    Problem,
    PushXCom,
    QueryJob,
    Reply,
    Result,
    SetVariable,
    TaskJob,
    TriggerRun,
    WatchJob,
    file_of,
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
from slipstream.runner.supervisor.exit_status import OOM_EVIDENCE, OomKills, account_of, explain
from slipstream.runner.supervisor.fork_servers import ForkServer, ForkServerPool
from slipstream.runner.supervisor.output import LogFile, Tail
from slipstream.runner.supervisor.process import Connection, Process

_GRACE_SECONDS = 5  # from TERM to KILL
_DEADLINE_SLACK_SECONDS = 3  # a task's own timeout comes first, since it gives a traceback
_CALLBACK_SECONDS = 600
_LEAVING_SECONDS = 3  # for the threads and exit handlers of a task that was interrupted
_OVERTIME_SECONDS = 20  # what Airflow gives a process after its result
_LOADING_SECONDS = 10  # on top of a task's timeout, since Airflow does not count its imports
_PARSE_EXIT_SECONDS = 2
_OUTAGE_SECONDS = 1  # a call that takes longer has waited for the database
_MOST_PLACEMENTS = 5
_WARM_PLACEMENTS = 3  # the others are at the root
_PAST_TIMEOUT = "it ran past its execution_timeout"
_TAIL_CHARACTERS = 4000
_STORED_AS_IT_IS = (Outcome, PushXCom, TriggerRun, AskPerson, AddAssetEvent, SetVariable)
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)  # as faulthandler writes it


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
            self._limit(message.seconds + _DEADLINE_SLACK_SECONDS, _PAST_TIMEOUT)
        elif isinstance(message, Outdated) and not self._stopped:
            self._start_again(message)
        elif isinstance(message, Leaving):
            self._leaving = True
            seconds = min(
                _OVERTIME_SECONDS + THREAD_SECONDS, max(self._timeout or math.inf, _LEAVING_SECONDS)
            )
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


class Attempt(Running):
    """A task or callback job. It has a log, and outlives the server."""

    order: TaskJob | CallbackJob

    def __init__(
        self, server_connection: ServerConnection, pool: ForkServerPool, job: TaskJob | CallbackJob, logs: str
    ) -> None:
        super().__init__(server_connection, pool, job)
        log = job.log or job.id if isinstance(job, TaskJob) else job.id
        self._masking = MaskedStream(pool.masker, self.masker)
        self._log = LogFile(f"{logs}/{log_path(log)}", self._masking)
        self._heading = f"DAG {job.run.dag_id}, run {job.run.run_id}"
        if task := job.task:
            self._heading += f", task {instance_name(task.task_id, task.map_index)}, try {task.try_number}"
        if isinstance(job, CallbackJob):
            self._heading = f"the {job.kind} callbacks of {self._heading}"
        self._oom_kills_before = 0

    @property
    def has_try_at_stake(self) -> bool:
        """Callbacks and triggers are simply started again if they are lost, and a report is kept."""
        return isinstance(self.order, TaskJob) and not (self.order.task.watching or self._report)

    def start(self) -> None:
        while isinstance(self.order, TaskJob) and (
            idle_process := self._pool.idle_processes.take(self.order)
        ):
            # The process's masker grows with each task, so it is taken over and not copied.
            idle_process.masker.add(self.masker)
            self.masker = idle_process.masker
            self._masking.maskers = (self._pool.masker, self.masker)
            if idle_process.process.lease(self):
                return
        super().start()

    def stop(self, reason: str) -> None:
        if self.has_try_at_stake and not self._stopped:
            error = f"stopped ({reason}): the process ended together with its supervisor"
            self._server_connection.keep(
                self, Outcome(state="failed", error=error, ended_at=datetime.now(UTC))
            )
        super().stop(reason)

    def moved_in(self, process: Process) -> None:
        super().moved_in(process)
        self._oom_kills_before = self._server_connection.oom_kills.count()
        resumes = self.order.task and self.order.task.resumed and isinstance(self.order, TaskJob)
        host = f" on {os.uname().nodename}" if self.order.code.program.unpacked_in else ""
        self._note(f"{'Resuming' if resumes else 'Starting'} {self._heading} (pid {process.pid}{host})")
        if isinstance(self.order, CallbackJob):
            self._limit(_CALLBACK_SECONDS, f"the callbacks ran for more than {_CALLBACK_SECONDS} s")
        elif self._timeout:  # until the file is loaded, when the process sets a deadline of its own
            self._limit_own_time(self._timeout + _LOADING_SECONDS, f"{_PAST_TIMEOUT} while its file loaded")

    def write(self, output: bytes) -> None:
        self._log.write(output)

    def _note(self, text: str) -> None:
        self._log.note(text)

    def _reported(self, report: Report) -> None:
        assert isinstance(report.result, Outcome)
        outcome = self._with_reason(self._masked(report.result))
        self._server_connection.keep(self, replace(outcome, ended_at=datetime.now(UTC)))
        if self._leaving:
            return
        seconds = min(_CALLBACK_SECONDS, max(self._timeout or math.inf, _OVERTIME_SECONDS))
        if not self._stopped:
            self._limit(seconds, f"its callbacks ran for more than {seconds:g} s")
        elif report.callbacks_follow:
            self._loop.set_timer(self, seconds, self._kill)

    def _failure(self, how: str) -> Result:
        return Outcome(state="failed", error=how)

    def _complete(self, result: Result) -> Result:
        assert isinstance(result, Outcome)
        result = self._with_reason(self._explained(self._masked(result)))
        error = result.error
        if not self._process:
            self._note(f"Did not start {self._heading}")
        if result.wait:
            self._note(f"Waiting for {result.wait.about}" if result.wait.about else "Waiting")
        else:
            self._note(f"Ended: {result.state}: {error}" if error else f"Ended: {result.state}")
        self._server_connection.close_log(self._log)
        done = result.callbacks_done or bool(self._report and self._report.callbacks_follow)
        return replace(result, callbacks_done=done, ended_at=datetime.now(UTC))

    def _with_reason(self, outcome: Outcome) -> Outcome:
        if self._stopped and outcome.state == "failed":
            return replace(outcome, error=f"stopped ({self._stopped}): {outcome.error}")
        return outcome

    def _explained(self, outcome: Outcome) -> Outcome:
        if not (self._process and outcome.error):
            return outcome
        oom_killed = self._server_connection.oom_kills.count() > self._oom_kills_before
        ours = bool(self._stopped) or self._killed
        error = explain(outcome.error, self._death, ours=ours, oom_killed=oom_killed)
        if oom_killed and OOM_EVIDENCE not in error:
            self._note(f"It may have no bearing on this task, but {OOM_EVIDENCE}")
        return replace(outcome, error=error)

    def _masked(self, outcome: Outcome) -> Outcome:
        if not (self.masker or self._pool.masker):
            return outcome
        rendered = outcome.rendered
        return replace(
            outcome,
            error=outcome.error and self._mask(outcome.error),
            map_label=outcome.map_label and self._mask(outcome.map_label),
            rendered=rendered and self._pool.masker.mask_json(self.masker.mask_json(rendered)),
            wait=outcome.wait and replace(outcome.wait, about=self._mask(outcome.wait.about)),
        )


class Query(Running):
    """A job whose result only the server that asked wants. All but an asset's watchers have a time limit."""

    order: QueryJob

    def __init__(self, server_connection: ServerConnection, pool: ForkServerPool, job: QueryJob) -> None:
        super().__init__(server_connection, pool, job)
        self._tail = Tail(MaskedStream(pool.masker, self.masker))
        self._asked = 0.0
        if isinstance(job, ParseJob) and job.inspects:
            pool.note_parse(("slipstream.runner.inspection.warm_up",))

    def moved_in(self, process: Process) -> None:
        super().moved_in(process)
        self._start_clock()

    def receive(self, line: Connection, message: FromProcess) -> None:
        if isinstance(message, Call):  # a database outage is not the file's fault
            self._asked = time.monotonic()
            self._limit(None, "")
        super().receive(line, message)

    def answered(self) -> None:
        if not self._process:  # its parent has asked, while it warms up
            return
        if (waited := time.monotonic() - self._asked) > _OUTAGE_SECONDS:
            self._began += waited
        self._start_clock()

    def write(self, output: bytes) -> None:
        self._tail.write(output)

    def _start_clock(self) -> None:
        if not isinstance(self.order, WatchJob) and not self._report:
            self._limit_own_time(self.order.timeout, f"it did not finish within {self.order.timeout:g} s")

    def _reported(self, report: Report) -> None:
        """The process exits by itself, unless an exit handler hangs."""
        self._loop.set_timer(self, _PARSE_EXIT_SECONDS, self._kill)

    def _failure(self, how: str) -> Result:
        """A process that is stopped or crashes dumps its stack, innermost frame first."""
        file = file_of(self.order)
        folder = os.fsdecode(self._pool.hello.dags) + "/"
        for escaped, line in _DUMPED_FRAME.findall(self._tail.text()):
            path = escaped.encode().decode("unicode_escape", "replace")
            if path.startswith(folder):
                return Problem(cause=self._stopped or how, file=path.removeprefix(folder), line=int(line))
        return Problem(cause=self._stopped or how, file=file)

    def _complete(self, result: Result) -> Result:
        if isinstance(result, Parsed):
            self._pool.note_parse(result.program.preload)
        if not isinstance(result, Problem):
            return result
        result = replace(result, cause=self._mask(result.cause), traceback=self._mask(result.traceback))
        if not (output := self._tail.text()):
            return result
        lines = [line for line in output.splitlines() if not _is_our_frame(line)]
        shown = "\n".join(lines)[-_TAIL_CHARACTERS:]
        return replace(result, traceback=f"{result.traceback}\nIts last output:\n{shown}".lstrip())


def _is_our_frame(line: str) -> bool:
    frame = _DUMPED_FRAME.match(line)
    return bool(frame and ("/slipstream/runner/" in frame[1] or frame[1].startswith("<frozen ")))
