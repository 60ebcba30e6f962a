"""Follows a backfill to its end, and reports the result."""

from __future__ import annotations

import sys
import time
from datetime import datetime
from typing import TYPE_CHECKING

from slipstream.cli.support import formatting, output
from slipstream.cli.support.output import Json, note, say
from slipstream.cli.support.progress import Progress
from slipstream.cli.support.remote import command_line
from slipstream.common.api_paths import dag_path
from slipstream.common.errors import SlipstreamError
from slipstream.common.words import counted

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client

INTERRUPTED = 130  # as shells report a Ctrl-C
_POLL_SECONDS = 0.25
_FAILURES_NAMED = 10


def state_of(backfill: Json) -> str:
    if backfill["is_cancelled"]:
        return "cancelled" if backfill["completed_at"] else "cancelling"
    if backfill["completed_at"]:
        return "failed" if backfill["progress"]["failed"] else "success"
    return "paused" if backfill["is_paused"] else "running"


def runs_done(backfill: Json) -> int:
    return int(backfill["progress"]["succeeded"] + backfill["progress"]["failed"])


def controls(backfill: Json) -> list[str]:
    verbs = ("watch", "resume" if backfill["is_paused"] else "pause", "cancel")
    return [f"  {command_line('backfills', verb, backfill['id'])}" for verb in verbs]


def watch(client: Client, backfill: Json, zone: str) -> None:
    """Follows the backfill, and exits with 1 unless all of its runs succeed."""
    try:
        with Progress() as progress:
            while not backfill["completed_at"]:
                state = state_of(backfill)
                _show(progress, backfill, blocker=_blocker(backfill) if state == "running" else state)
                backfill = _next_report(client, progress, backfill)
    except KeyboardInterrupt:
        note(f"Stopped watching. Backfill {backfill['id']} goes on; you can:", *controls(backfill))
        sys.exit(INTERRUPTED)
    failed = _failed_runs(client, backfill) if backfill["progress"]["failed"] else []
    output.result(backfill | {"failed_runs": failed})
    say(_outcome(backfill))
    if failed:
        _name_failures(backfill, failed, zone)
    if state_of(backfill) != "success":
        sys.exit(1)


def _blocker(backfill: Json) -> str:
    """Describes the backfill's blocker if it is a failure.

    Waiting for a run that is still going is not reported.
    """
    cause = (backfill["blocked"] or "").rpartition(", and ")[2]
    return f"blocked, as {cause}; clear that to go on" if "failed in " in cause else ""


def _show(progress: Progress, backfill: Json, *, blocker: str) -> None:
    counts = backfill["progress"]
    details = [f"{counts[kind]:,} {kind}" for kind in ("failed", "running") if counts[kind]]
    progress.show(runs_done(backfill), counts["total"], details, blocker=blocker)


def _next_report(client: Client, progress: Progress, backfill: Json) -> Json:
    from slipstream.client import UnavailableError  # imported late, to keep --help fast

    time.sleep(_POLL_SECONDS)
    client = client.retrying(lambda: _show(progress, backfill, blocker="waiting for the server"))
    try:
        return client.get(f"/backfills/{backfill['id']}")
    except UnavailableError as error:
        again = command_line("backfills", "watch", backfill["id"])
        raise SlipstreamError(f"{error} The backfill is kept; watch it again with: {again}") from None


def _outcome(backfill: Json) -> str:
    counts = backfill["progress"]
    began, ended = (datetime.fromisoformat(backfill[field]) for field in ("created_at", "completed_at"))
    parts = [f"{counts['succeeded']:,} of {counted(counts['total'], 'run')} succeeded"]
    if counts["failed"]:
        parts.append(f"{counts['failed']:,} failed")
    if left := backfill["left_to_schedule"]:
        parts.append(f"{left:,} left to the schedule")
    if (unrun := counts["total"] - runs_done(backfill) - left) > 0:
        parts.append(f"{unrun:,} did not start")
    how = "was cancelled" if backfill["is_cancelled"] else "ended"
    took = formatting.duration((ended - began).total_seconds())
    return f"Backfill {backfill['id']} {how} after {took}: {', '.join(parts)}."


def _failed_runs(client: Client, backfill: Json) -> list[str]:
    """Finds the failed runs by their dates, since a backfill's runs are unlinked from it when it ends."""
    runs = client.get_all(
        f"{dag_path(backfill['dag_id'])}/dagRuns",
        "dag_runs",
        state="failed",
        run_type=["backfill", "scheduled"],
        logical_date_gte=backfill["from_date"],
        logical_date_lte=backfill["to_date"],
        end_date_gte=backfill["created_at"],
        order_by="logical_date",
    )
    return [run["dag_run_id"] for run in runs if run["start_date"]]


def _name_failures(backfill: Json, failed: list[str], zone: str) -> None:
    dag_id = backfill["dag_id"]
    say("", "Failed runs:", *(f"  {run_id}" for run_id in failed[:_FAILURES_NAMED]))
    if len(failed) > _FAILURES_NAMED:
        say(f"  and {len(failed) - _FAILURES_NAMED:,} more")
    first, last = typed_range(backfill, zone)
    flags = ["--from", first, "--to", last, "--rerun", "failed"]
    flags += [word for task_id in backfill["task_ids"] or () for word in ("--task", task_id)]
    if backfill["max_active_runs"] < len(failed):
        flags += ["--max-active-runs", backfill["max_active_runs"]]
    say(
        "",
        f"See why:     {command_line('tasks', 'states', dag_id, failed[0])}",
        f"Rerun them:  {command_line('backfill', dag_id, *flags)}",
    )


def typed_range(backfill: Json, zone: str) -> tuple[str, str]:
    """Formats the backfill's range for --from and --to, where a bare date means a day's first or last
    instant.
    """

    def typed(field: str, bare: datetime) -> str:
        moment = formatting.local(backfill[field], zone)
        return moment.date().isoformat() if moment.time() == bare.time() else moment.isoformat()

    return typed("from_date", datetime.min), typed("to_date", datetime.max)
