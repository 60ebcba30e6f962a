"""Supervises a task or callback job: its log, its time limits and its outcome."""

import math
import os
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace

from slipstream.common.ids import log_path
from slipstream.common.masking import MaskedStream
from slipstream.common.words import instance_name
from slipstream.protocol.calls import AskToDetach, Reply, ReportCallbacks, ReportPid
from slipstream.protocol.jobs import CallbackJob, Outcome, Result, TaskJob
from slipstream.protocol.wire import Detached, FromProcess, Report
from slipstream.runner import processes
from slipstream.runner.supervisor.callbacks import CallbackResults
from slipstream.runner.supervisor.exit_status import OOM_EVIDENCE, describe_exit, explain
from slipstream.runner.supervisor.fork_servers import ForkServerPool
from slipstream.runner.supervisor.jobs import OVERTIME_SECONDS, PAST_TIMEOUT, RunningJob, Supervisor
from slipstream.runner.supervisor.output import LogFile
from slipstream.runner.supervisor.process import Connection, Process

_CALLBACK_SECONDS = 600
# If a job ends sooner than this, its pid and its callbacks are stored with its outcome, and cost no commit.
_PROGRESS_SECONDS = 0.5
_LOADING_SECONDS = 10  # added to a task's timeout, since Airflow does not count the time of imports


class Attempt(RunningJob):
    """A task or callback job. It has a log, and outlives the server."""

    request: TaskJob | CallbackJob

    def __init__(
        self, supervisor: Supervisor, pool: ForkServerPool, job: TaskJob | CallbackJob, logs: str
    ) -> None:
        super().__init__(supervisor, pool, replace(job, reports_callbacks=True))
        self._callbacks: CallbackResults | None = None
        log = job.log or job.id if isinstance(job, TaskJob) else job.id
        self._masking = MaskedStream(pool.masker, self.masker)
        self._log = LogFile(f"{logs}/{log_path(log)}", self._masking)
        self._heading = f"DAG {job.run.dag_id}, run {job.run.run_id}"
        if task := job.task:
            self._heading += f", task {instance_name(task.task_id, task.map_index)}, try {task.try_number}"
        if isinstance(job, CallbackJob):
            self._heading = f"the {job.kind} callbacks of {self._heading}"
        self._oom_kills_before = 0
        self._has_asked_to_detach = False
        self._why_not_detach: str | None = None

    @property
    def would_lose_a_try(self) -> bool:
        """Whether losing this job would cost its task a try.

        Callbacks and triggers are simply started again, and an outcome that has been reported is already
        saved.
        """
        return isinstance(self.request, TaskJob) and not (self.request.task.watching or self._report)

    def start(self) -> None:
        while isinstance(self.request, TaskJob) and (
            idle_process := self._pool.idle_processes.take(self.request)
        ):
            # The process's masker grows with each task, so it is taken over and not copied.
            idle_process.masker.add(self.masker)
            self.masker = idle_process.masker
            self._masking.maskers = (self._pool.masker, self.masker)
            if idle_process.process.assign_to(self):
                return
        super().start()

    def stop(self, reason: str) -> None:
        if self.would_lose_a_try and not self._stop_reason:
            error = f"stopped ({reason}): the process ended together with its supervisor"
            self._supervisor.save_outcome(self, self._stamped(Outcome(state="failed", error=error)))
        super().stop(reason)

    def forbid_detaching(self, reason: str) -> None:
        """Called when the server ends for good, since the process would wait for ever for its consent."""
        self._why_not_detach = reason
        if self._has_asked_to_detach:
            self.stop(reason)

    def process_assigned(self, process: Process) -> None:
        super().process_assigned(process)
        self._oom_kills_before = self._supervisor.oom_kills.count()
        if isinstance(self.request, TaskJob):
            report_pid = partial(self._supervisor.forward, self, None, ReportPid(pid=process.pid))
            self._loop.set_timer((self, ReportPid), _PROGRESS_SECONDS, report_pid)
        resumes = self.request.task and self.request.task.resumed and isinstance(self.request, TaskJob)
        host = f" on {os.uname().nodename}" if self.request.code.program.unpacked_in else ""
        self._log_message(
            f"{'Resuming' if resumes else 'Starting'} {self._heading} (pid {process.pid}{host})"
        )
        if isinstance(self.request, CallbackJob):
            self._set_time_limit(_CALLBACK_SECONDS, f"the callbacks ran for more than {_CALLBACK_SECONDS} s")
        # This limit holds until the file is loaded, when the process sets a deadline of its own.
        elif self._timeout:
            self._set_time_limit_without_cpu_wait(
                self._timeout + _LOADING_SECONDS, f"{PAST_TIMEOUT} while its file loaded"
            )

    def receive(self, connection: Connection, message: FromProcess) -> None:
        if isinstance(message, ReportCallbacks):
            self._note_callbacks(connection, message)
        elif isinstance(message, AskToDetach):
            self._ask_to_detach(connection, message)
        elif not isinstance(message, Detached):
            super().receive(connection, message)
        elif self._stop_reason:
            self._loop.set_timer(self, 0, self._kill_if_alive)
        elif not self._dead:
            # Not at once, since it closes the connection that is being read. A stop replaces the timer.
            self._loop.set_timer(self, 0, self._detach)

    def _ask_to_detach(self, connection: Connection, call: AskToDetach) -> None:
        """Only the server knows whether the task has been cleared or marked, as a stop may be on its way."""
        if reason := self._stop_reason or self._why_not_detach:
            connection.send(Reply(refused=reason))
            return
        self._has_asked_to_detach = True
        self._loop.cancel_timer(self)  # the server may be away for any length of time
        self._supervisor.forward(self, connection, call)

    def _detach(self) -> None:
        assert self._process
        table = processes.Table()
        left = [child for pid in table.trees([self._process.pid]) for child in table.children(pid)]
        self._process.detach()
        if left:
            names = ", ".join(f"{one.name} (pid {one.pid})" for one in left)
            self._log_message(f"Left running, and no longer part of the task: {names}")

    def _note_callbacks(self, connection: Connection, message: ReportCallbacks) -> None:
        self._callbacks = callbacks = self._callbacks or CallbackResults()
        callbacks.update(replace(one, error=one.error and self._mask(one.error)) for one in message.results)
        connection.send(Reply())
        progress = ReportCallbacks(results=callbacks.so_far())
        self._loop.set_timer(
            callbacks, _PROGRESS_SECONDS, partial(self._supervisor.forward, self, None, progress)
        )

    def write(self, output: bytes) -> None:
        self._log.write(output)

    def _log_message(self, text: str) -> None:
        self._log.note(text)

    def _reported(self, report: Report) -> None:
        assert isinstance(report.result, Outcome)
        outcome = self._with_reason(self._masked(report.result))
        self._supervisor.save_outcome(self, self._stamped(outcome))
        if self._is_exiting:
            return
        seconds = min(_CALLBACK_SECONDS, max(self._timeout or math.inf, OVERTIME_SECONDS))
        if not self._stop_reason:
            self._set_time_limit(seconds, f"its callbacks ran for more than {seconds:g} s")
        elif report.callbacks_follow:
            self._loop.set_timer(self, seconds, self._kill)

    def _failure(self, how: str) -> Result:
        return Outcome(state="failed", error=how)

    def _complete(self, result: Result) -> Result:
        assert isinstance(result, Outcome)
        result = self._with_reason(self._explained(self._masked(result)))
        error = result.error
        if not self._process:
            self._log_message(f"Did not start {self._heading}")
        if result.wait:
            self._log_message(f"Waiting for {result.wait.about}" if result.wait.about else "Waiting")
        else:
            self._log_message(f"Ended: {result.state}: {error}" if error else f"Ended: {result.state}")
        self._supervisor.close_log(self._log)
        self._loop.cancel_timer((self, ReportPid))
        if self._callbacks:
            self._loop.cancel_timer(self._callbacks)
            self._callbacks.fail_unfinished(self._why_callbacks_ended(result), datetime.now(UTC))
            result = replace(result, callbacks=self._callbacks.so_far())
        done = result.callbacks_done or bool(self._report and self._report.callbacks_follow)
        return self._stamped(replace(result, callbacks_done=done))

    def _stamped(self, outcome: Outcome) -> Outcome:
        return replace(outcome, ended_at=datetime.now(UTC), pid=self._process.pid if self._process else None)

    def _why_callbacks_ended(self, outcome: Outcome) -> str:
        """The outcome's error tells it, unless the process lived on after its outcome to call them."""
        if outcome.error and not (self._report and self._report.callbacks_follow):
            return outcome.error
        how = f"the process {describe_exit(self._exit_info)}"
        return f"stopped ({self._stop_reason}): {how}" if self._stop_reason else how

    def _with_reason(self, outcome: Outcome) -> Outcome:
        if self._stop_reason and outcome.state == "failed":
            return replace(outcome, error=f"stopped ({self._stop_reason}): {outcome.error}")
        return outcome

    def _explained(self, outcome: Outcome) -> Outcome:
        if not (self._process and outcome.error):
            return outcome
        oom_killed = self._supervisor.oom_kills.count() > self._oom_kills_before
        ours = bool(self._stop_reason) or self._killed
        error = explain(outcome.error, self._exit_info, ours=ours, oom_killed=oom_killed)
        if oom_killed and OOM_EVIDENCE not in error:
            self._log_message(f"It may have no bearing on this task, but {OOM_EVIDENCE}")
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
