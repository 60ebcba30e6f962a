"""Follows a run to its end through its events, and reports the result."""

from __future__ import annotations

import sys
from collections import Counter
from typing import TYPE_CHECKING

import click

from slipstream.cli.support import formatting, output
from slipstream.cli.support.output import Json, note, say
from slipstream.cli.support.progress import Progress
from slipstream.cli.support.remote import command_line, triggered_record
from slipstream.cli.support.watch import INTERRUPTED
from slipstream.client import UnavailableError
from slipstream.common.api_paths import run_path, task_path
from slipstream.common.errors import SlipstreamError
from slipstream.common.words import instance_name
from slipstream.core.states import FINISHED

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client

_POLL_SECONDS = 2  # after this much silence the run is read again, which shows whether it is blocked
_WAITING = ("up_for_retry", "up_for_reschedule", "deferred")
_RUNNING_NAMED, _FAILURES_SHOWN, _LOG_LINES, _LOG_BYTES = 3, 3, 15, 16_000


class _TaskStates:
    """Tracks the state of each task instance, and shows it as progress."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._states: dict[tuple[str, int], str | None] = {}
        self._counts = Counter[str | None]()
        self._running: dict[str, None] = {}
        self._printed: set[tuple[str, int, str]] = set()

    def record(self, update: Json) -> None:
        """Records a state from an event or a task instance. Recording the same one twice does no harm."""
        task_id, index, state, tries = (
            update[name] for name in ("task_id", "map_index", "state", "try_number")
        )
        # A mapped task's instances replace the unexpanded instance, whose map index is -1.
        for key in {(task_id, -1), (task_id, index)} & self._states.keys():
            self._counts[self._states.pop(key)] -= 1
        self._states[task_id, index] = state
        self._counts[state] += 1
        name = instance_name(task_id, index)
        self._running.pop(name, None)
        if state == "running":
            self._running[name] = None
        is_trouble = state in ("failed", "up_for_retry")
        if (is_trouble or (state in FINISHED and index < 0)) and (name, tries, state) not in self._printed:
            self._printed.add((name, tries, state))
            line = f"try {tries} failed; it will be retried" if state == "up_for_retry" else state
            self._progress.print_line(f"{name}: {line}", is_routine=not is_trouble)

    def show(self, blocker: str = "") -> None:
        counts = self._counts
        others = {"failed": counts["failed"], "waiting": sum(counts[state] for state in _WAITING)}
        details = [f"{count:,} {kind}" for kind, count in others.items() if count]
        if len(self._running) > _RUNNING_NAMED:
            details.append(f"{len(self._running):,} running")
        elif self._running:
            details.append(f"running {' and '.join(self._running)}")
        self._progress.show(
            sum(counts[state] for state in FINISHED), len(self._states), details, blocker=blocker
        )


def follow(client: Client, run: Json) -> None:
    """Follows the run, and exits with 1 unless it succeeds."""
    dag_id, run_id = run["dag_id"], run["dag_run_id"]
    path, look = run_path(dag_id, run_id), command_line("tasks", "states", dag_id, run_id)
    try:
        with Progress(steps_are_alike=False) as progress:
            run = _to_the_end(client, run, _TaskStates(progress))
    except KeyboardInterrupt:
        cancel = command_line("runs", "cancel", dag_id, run_id)
        note("Stopped following. The run goes on; you can:", f"  {look}", f"  {cancel}")
        sys.exit(INTERRUPTED)
    except UnavailableError as error:
        raise SlipstreamError(f"{error} The run is kept; see it with: {look}") from None
    failed = client.get_all(f"{path}/taskInstances", "task_instances", state="failed", order_by="end_date")
    root = run["ending"]["task_id"], run["ending"]["map_index"]
    failed.sort(key=lambda instance: (instance["task_id"], instance["map_index"]) != root)
    output.result(run | {"failed_tasks": failed})
    output.records([triggered_record(run)])
    took = f" after {formatting.duration(run['duration'])}" if run["duration"] is not None else ""
    outcome = "succeeded" if run["state"] == "success" else "failed"
    reason = None if run["ending"]["task_id"] else run["reason"]  # the root task's error follows
    say(f"{run_id} of {dag_id} {outcome}{took}" + (f": {reason}" if reason else "."))
    for instance in failed[:_FAILURES_SHOWN] if output.is_for_people() else ():
        _explain(client, instance)
    if len(failed) > _FAILURES_SHOWN:
        say("", f"{len(failed) - _FAILURES_SHOWN:,} more failed; see them with: {look}")
    if run["state"] != "success":
        say("", f"Rerun what failed: {command_line('runs', 'clear', dag_id, run_id, '--only-failed')}")
        sys.exit(1)


def _to_the_end(client: Client, run: Json, task_states: _TaskStates) -> Json:
    dag_id, run_id = run["dag_id"], run["dag_run_id"]
    client, path = (
        client.retrying(lambda: task_states.show("waiting for the server")),
        run_path(dag_id, run_id),
    )

    def record_all() -> None:
        for instance in client.get_all(f"{path}/taskInstances", "task_instances", order_by="end_date"):
            task_states.record(instance)

    # From the first line of this block on no event is missed, so reading the present state leaves no gap.
    with client.events(dag_id=dag_id, run_id=run_id, type=["run", "task"], keepalive=_POLL_SECONDS) as events:
        record_all()
        while not (run := client.get(path))["end_date"]:
            task_states.show(run["reason"] or "")
            while (message := events.receive())["type"] == "task":
                task_states.record(message)
                task_states.show()
    record_all()
    return run


def _explain(client: Client, instance: Json) -> None:
    """Prints a failed task's error and the end of its log."""
    ids, index = (instance["dag_id"], instance["dag_run_id"], instance["task_id"]), instance["map_index"]
    name, tries = instance_name(instance["task_id"], index), instance["try_number"]
    heading = f"{name} failed" + (f" on try {tries}" if tries > 1 else "")
    say("", *": ".join(filter(None, [heading, instance["reason"]])).splitlines())
    if tries:
        log = client.get(f"{task_path(*ids)}/logs/{tries}", map_index=index, tail_bytes=_LOG_BYTES)["content"]
        say(*(f"  | {click.unstyle(line['event'])}" for line in log[-_LOG_LINES:]))
        which = ["--map-index", str(index)] if index >= 0 else []
        say(f"Whole log: {command_line('tasks', 'log', *ids, *which)}")
