"""Follows a run to its end through the events websocket, and reports the result."""

from __future__ import annotations

import asyncio
import contextlib
import json
import ssl
import sys
import time
from collections import Counter
from typing import TYPE_CHECKING

import aiohttp
import click

from slipstream.cli.support import output, words
from slipstream.cli.support.client import UnavailableError
from slipstream.cli.support.output import Json, note, say
from slipstream.cli.support.progress import Progress
from slipstream.cli.support.remote import command_line, run_path, task_path, triggered_record
from slipstream.cli.support.watch import INTERRUPTED, OUTAGE_SECONDS
from slipstream.common.errors import SlipstreamError
from slipstream.common.tls import accepting_older_certificates
from slipstream.common.words import instance_name
from slipstream.core.states import FINISHED

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client

_RETRY_SECONDS = 0.5
_PING_SECONDS = 20
_CONNECT_SECONDS = 10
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
            run = asyncio.run(_to_the_end(client, run, _TaskStates(progress)))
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
    took = f" after {words.duration(run['duration'])}" if run["duration"] is not None else ""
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


async def _to_the_end(client: Client, run: Json, task_states: _TaskStates) -> Json:
    path, deadline = run_path(run["dag_id"], run["dag_run_id"]), time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            await asyncio.to_thread(client.get, path)
            deadline = time.monotonic() + OUTAGE_SECONDS
            if ended := await _listen(client, run, task_states):
                return ended
        except aiohttp.WSServerHandshakeError as error:
            if error.status < 500:
                raise SlipstreamError(
                    f"the websocket was refused with {error.status}, perhaps by a proxy; the run goes on"
                ) from None
        except (UnavailableError, aiohttp.ClientError, TimeoutError) as error:
            if time.monotonic() > deadline:
                raise UnavailableError(str(error)) from None
        task_states.show("waiting for the server")
        await asyncio.sleep(_RETRY_SECONDS)


async def _listen(client: Client, run: Json, task_states: _TaskStates) -> Json | None:
    """The run once it has ended, or None if the server hangs up first."""
    path = run_path(run["dag_id"], run["dag_run_id"])
    address = client.socket_address("/events", dag_id=run["dag_id"], run_id=run["dag_run_id"])
    timeout = aiohttp.ClientTimeout(total=_CONNECT_SECONDS)
    is_http = address.url.startswith("http:")  # loading the CA certificates takes time
    tls = is_http or accepting_older_certificates(ssl.create_default_context())
    async with (
        aiohttp.ClientSession(proxy=address.proxy, timeout=timeout) as session,
        session.ws_connect(address.url, headers=address.headers, heartbeat=_PING_SECONDS, ssl=tls) as socket,
    ):
        # From the handshake on no event is missed, so reading the present state now leaves no gap.
        is_new = True
        while True:
            run = await asyncio.to_thread(client.get, path)
            if is_new or run["end_date"]:
                listing = (f"{path}/taskInstances", "task_instances")
                for instance in await asyncio.to_thread(client.get_all, *listing, order_by="end_date"):
                    task_states.record(instance)
            if run["end_date"]:
                return run
            is_new, blocker = False, run["reason"] or ""
            task_states.show(blocker)
            with contextlib.suppress(TimeoutError):
                while (message := await socket.receive(_POLL_SECONDS)).type is aiohttp.WSMsgType.TEXT:
                    if (event := json.loads(message.data))["type"] == "run":
                        break
                    if event["type"] == "task":
                        task_states.record(event)
                        task_states.show()
                else:
                    return None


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
