"""Prints a local run's progress: the tasks' logs and states as they arrive, and a summary at the end."""

import re
import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from slipstream.cli.support import formatting
from slipstream.cli.support.output import inert
from slipstream.common.ids import log_path
from slipstream.common.words import counted, instance_name
from slipstream.core.dag.dag import Dag
from slipstream.core.states import ENDED, TaskState
from slipstream.core.waits import ForAnswer, ForStates
from slipstream.devtools.local_run.inputs import LocalRun
from slipstream.protocol.calls import StateRow
from slipstream.protocol.events import Event
from slipstream.protocol.jobs import CallbackJob, Outcome, RunInfo, TaskJob
from slipstream.protocol.local_runs import Account, Instance, Report

_STAMP = len("2027-01-02T03:04:05.678Z ")
# The supervisor's first and last lines in a log are left out, since they repeat the printed states.
_FRAMING = re.compile(r"(Starting|Resuming) .*DAG .* \(pid \d+\)$|Ended: (success$|skipped$|failed: )")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_PIECE_BYTES = 1 << 20  # well over the longest line of a log
_FAILURES_SHOWN = 10


@dataclass
class _Log:
    name: str
    path: Path


class Reporter:
    def __init__(self, local_run: LocalRun, logs: Path, stops: list[int]) -> None:
        self._say, self._request, self._retry_delay = local_run.say, local_run.request, local_run.retry_delay
        self._folder, self._stops = logs, stops
        self._dag_id = ""
        self._run: int | None = None
        self._logs: dict[str, _Log] = {}  # by job
        self._read: dict[Path, int] = {}  # offsets by file, since a resumed try appends to the same file
        self.has_ended = False  # whether the requested run has ended; runs that it triggered may go on

    def show(self, *lines: str) -> None:
        try:
            if lines:
                self._say("\n".join(map(inert, lines)))
        except OSError:  # as when the output is piped to `head`, which has exited
            if not self._stops:
                self._stops.append(signal.SIGPIPE)

    def begin(self, dag: Dag) -> None:
        self._dag_id = dag.dag_id
        subject = ".".join(filter(None, [dag.dag_id, self._request.only_task]))
        self.show(f"Running {subject} as {dag.dialect}, because {dag.dialect_reason}.")
        self.show(*(f"Warning: {warning}" for warning in dag.spec.warnings))

    def made_pool(self, name: str, slots: int) -> None:
        self.show(f"The pool {name} is made for this run, with {counted(slots, 'slot')}.")

    def is_left_out(self, dag_id: str, map_index: int | None) -> bool:
        """Whether this is an instance of the requested task with another map index than the requested one."""
        return dag_id == self._dag_id and self._request.map_index not in (None, map_index)

    def started(self, job: TaskJob | CallbackJob) -> None:
        task = instance_name(job.task.task_id, job.task.map_index) if job.task else "callback"
        path = self._folder / log_path(job.log or job.id if isinstance(job, TaskJob) else job.id)
        self._logs[job.id] = log = _Log(self._name(job.run.dag_id, task), path)
        if isinstance(job, TaskJob) and not job.task.watching:
            tries = f" (try {job.task.try_number} of {job.task.max_tries + 1})"
            self.show(f"{log.name}: running{tries if job.task.try_number > 1 else ''}")

    def ended(self, job_id: str, outcome: Outcome) -> None:
        if log := self._logs.pop(job_id, None):
            while self._read_log(log) and not self._stops:
                pass
            wait = outcome.wait
            if wait and log.path not in self._read:  # a task in the host has no log to say so
                self.show(f"{log.name}: waits for {wait.about or 'its trigger'}")
            if isinstance(wait, ForAnswer) or (isinstance(wait, ForStates) and not wait.query.run_ids):
                self.show(
                    "Nobody answers here, and only the runs that this one triggers exist. To pass over "
                    f"{log.name}, use --mark-success-pattern or mark_success_pattern."
                )

    def read_logs(self) -> None:
        for log in self._logs.values():
            self._read_log(log)

    def show_events(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.type == "run":
                self._run = self._run or event.run
                if event.run == self._run:
                    self.has_ended |= event.state in ENDED
                else:
                    self.show(f"{event.dag_id} {event.run_id}: {event.state}")
            elif event.type == "task" and not self.is_left_out(event.dag_id, event.map_index):
                name = self._name(event.dag_id, instance_name(event.task_id or "", event.map_index))
                if event.state == TaskState.UP_FOR_RETRY:
                    self.show(f"{name}: up_for_retry, within {self._retry_delay:g}s")
                elif event.state in ("success", "failed", "skipped", "upstream_failed"):
                    self.show(f"{name}: {event.state}")

    def _name(self, dag_id: str, task: str) -> str:
        return task if dag_id == self._dag_id else f"{dag_id}.{task}"

    def _read_log(self, log: _Log) -> bool:
        """Prints one chunk of a log, so that heavy output delays nothing else.

        Returns False if there was nothing to read.
        """
        try:
            with log.path.open("rb") as file:
                file.seek(start := self._read.get(log.path, 0))
                piece, newline, _ = file.read(_PIECE_BYTES).rpartition(b"\n")
        except FileNotFoundError:
            return False
        self._read[log.path] = start + len(piece) + len(newline)
        lines = (line[_STAMP:].rstrip("\r") for line in piece.decode(errors="replace").split("\n") if line)
        self.show(*(f"{log.name} | {_COLOURS.sub('', line)}" for line in lines if not _FRAMING.match(line)))
        return bool(newline)


def summary(report: Report) -> Iterator[str]:
    """The summary of all runs. The requested run comes last, where it is easiest to see."""
    for account in (*report.triggered, report.account):
        yield ""
        yield from map(inert, _summary(account))


def _summary(account: Account) -> Iterator[str]:
    run, failures = account.run, account.failures
    counts = Counter(instance.row.state or "not run" for instance in account.instances)
    took = f" in {formatting.duration(seconds)}" if (seconds := _seconds(run)) is not None else ""
    tally = ", ".join(f"{count:,} {state}" for state, count in counts.items()) or "no tasks"
    yield f"{run.dag_id} {run.run_id}: {run.state}{took} ({tally})"
    if account.end_reason:
        yield f"It was ended: {account.end_reason}"
    for place, failure in enumerate(failures[:_FAILURES_SHOWN]):
        tries = f" after {failure.row.try_number} tries" if failure.row.try_number > 1 else ""
        first, *rest = (failure.error or "no reason was given").splitlines()
        yield f"{'Also failed' if place else 'Root failure'}: {failure.name}{tries}: {first}"
        yield from (f"  {line}" for line in rest)
    if len(failures) > _FAILURES_SHOWN:
        yield f"And {len(failures) - _FAILURES_SHOWN:,} more."
    if failures and run.state == "success":
        yield "The run counts as a success all the same, since its last tasks decide."


def _seconds(span: RunInfo | StateRow) -> float | None:
    return (span.end_date - span.start_date).total_seconds() if span.start_date and span.end_date else None


def as_data(report: Report) -> dict[str, Any]:
    return _run_data(report.account) | {"triggered": list(map(_run_data, report.triggered))}


def _run_data(account: Account) -> dict[str, Any]:
    run = account.run
    dates = "logical_date", "data_interval_start", "data_interval_end", "start_date", "end_date"
    return {
        "dag_id": run.dag_id,
        "dag_run_id": run.run_id,
        "state": run.state,
        "dialect": run.dialect,
        **{name: _stamp(getattr(run, name)) for name in dates},
        "end_reason": account.end_reason,
        "root_failure": next(map(_instance_data, account.failures), None),
        "task_instances": list(map(_instance_data, account.instances)),
    }


def _instance_data(instance: Instance) -> dict[str, Any]:
    row = instance.row
    fields = {name: getattr(row, name) for name in ("task_id", "map_index", "state", "try_number")}
    return fields | {"duration": _seconds(row), "error": instance.error}


def _stamp(moment: datetime | None) -> str | None:
    return moment.isoformat() if moment else None
