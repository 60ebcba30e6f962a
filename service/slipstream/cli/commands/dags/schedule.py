"""The commands of `slipstream dags` that explain a DAG's schedule, and pause and unpause it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from slipstream.cli.support import formatting, lookup, output, remote
from slipstream.cli.support.output import Json, note, say
from slipstream.cli.support.remote import with_client
from slipstream.common.api_paths import dag_path
from slipstream.common.errors import SlipstreamError
from slipstream.common.words import counted

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client


_DROPPED_SHOWN = 5


_as_pattern = click.option(
    "--treat-dag-id-as-regex", "is_pattern", is_flag=True, help="All the DAGs whose id has this in it."
)


@click.command("next-execution")
@remote.dag_argument
@click.option("-n", "--num-executions", "count", type=click.IntRange(1), default=5, help="How many runs.")
@with_client
def next_execution(client: Client, dag_id: str, count: int) -> None:
    """Explain a DAG's schedule, and list its next runs."""
    schedule = client.get(f"{dag_path(dag_id)}/schedule", count=count)
    drops = client.get(f"{dag_path(dag_id)}/droppedTicks", order_by="-id", limit=_DROPPED_SHOWN)
    output.result(schedule | {"dropped_ticks": drops["dropped_ticks"]})
    zone = schedule["timezone"]
    say(*(f"{label:<10}{fact}" for label, fact in _facts(schedule) if fact), "")
    output.table(
        formatting.tick_headings(zone), (formatting.tick_cells(tick, zone) for tick in schedule["next_runs"])
    )
    if not schedule["next_runs"]:
        say("No run is scheduled.")
    if dropped := drops["dropped_ticks"]:
        say("", "Ticks that recently got no run:")
        output.table(
            ["First dated", "Last", "Reason"],
            (
                [formatting.when(d["first"], zone), formatting.when(d["last"], zone), d["reason"]]
                for d in dropped
            ),
        )


def _facts(schedule: Json) -> list[tuple[str, str]]:
    facts = [
        ("Schedule", schedule["description"]),
        ("Written", schedule["summary"]),
        ("Catchup", "on: every missed tick gets a run" if schedule["catchup"] else "off"),
        ("Dialect", f"{schedule['dialect']}: {schedule['dialect_reason']}"),
    ]
    if schedule["is_paused"]:
        facts.append(("Paused", schedule["pause_reason"] or "no run starts until it is unpaused"))
        facts.append(("Due", _what_is_due(schedule)))
    if not schedule["use_job_schedule"]:
        facts.append(("Warning", "the server starts no scheduled runs, as --use-job-schedule is off"))
    return facts + [("Warning", warning) for warning in schedule["warnings"]]


def _runs_due(schedule: Json) -> int:
    return int(schedule["runs_due"]) if schedule["use_job_schedule"] else 0


def _what_is_due(schedule: Json) -> str:
    if not (due := _runs_due(schedule)):
        return "no scheduled run would start at once"
    at_once, more = schedule["runs_at_once"], schedule["more_runs_due"]
    rest = (
        f", and {'over ' if more else ''}{due - at_once:,} more as those end" if more or due > at_once else ""
    )
    return f"{counted(at_once, 'run')} would start at once{rest}"


@click.command()
@remote.dag_argument
@_as_pattern
@remote.yes
@remote.airflow_output
@with_client
def pause(client: Client, dag_id: str, is_pattern: bool, yes: bool) -> None:
    """Stop a DAG from starting runs and tasks."""
    paused = []
    for each in _chosen(client, dag_id, "Pause", yes=yes) if is_pattern else [dag_id]:
        paused.append(client.send("PATCH", dag_path(each), {"is_paused": True}))
        say(f"{each} is paused.")
    _answer_with(paused, is_pattern=is_pattern)


@click.command()
@remote.dag_argument
@click.option("--wait-for-next-tick", is_flag=True, help="Drop the runs that are already due.")
@_as_pattern
@remote.yes
@remote.airflow_output
@with_client
def unpause(client: Client, dag_id: str, wait_for_next_tick: bool, is_pattern: bool, yes: bool) -> None:
    """Let a DAG run, after saying how many runs would start."""
    chosen = _chosen(client, dag_id, "Unpause", yes=yes) if is_pattern else [dag_id]
    unpaused = [_unpause(client, each, wait_for_next_tick=wait_for_next_tick, yes=yes) for each in chosen]
    _answer_with(unpaused, is_pattern=is_pattern)


def _chosen(client: Client, pattern: str, verb: str, *, yes: bool) -> list[str]:
    chosen = [dag["dag_id"] for dag in lookup.dags_matching(client, pattern)]
    if not yes:
        say(*chosen)
        output.confirm(f"{verb} {counted(len(chosen), 'DAG')}?")
    return chosen


def _answer_with(changed: list[Json], *, is_pattern: bool) -> None:
    output.result(changed if is_pattern else changed[0])
    output.records({"dag_id": dag["dag_id"], "is_paused": dag["is_paused"]} for dag in changed)


def _unpause(client: Client, dag_id: str, *, wait_for_next_tick: bool, yes: bool) -> Json:
    path = dag_path(dag_id)
    if not (dag := client.get(path))["is_paused"]:
        say(f"{dag_id} is not paused.")
        return dag
    schedule = client.get(f"{path}/schedule", count=1)
    zone, tick = schedule["timezone"], schedule["use_job_schedule"] and schedule["next_tick"]
    next_tick = tick and f"{formatting.when(tick['starts_at'], zone)} {zone}"
    if schedule["pause_reason"]:
        note(f"{dag_id} was paused for a reason: {schedule['pause_reason']}")
    if wait_for_next_tick and (due := _runs_due(schedule)):
        note(f"Dropping {'over ' if schedule['more_runs_due'] else ''}{counted(due, 'due run')}.")
    else:
        note(f"On unpausing {dag_id}, {_what_is_due(schedule)}.")
    held = client.get(f"{path}/dagRuns", state="queued", run_type=["manual", "scheduled"], limit=0)
    if held["total_entries"]:
        note(f"Unpausing also releases {counted(held['total_entries'], 'queued run')}.")
    if updated := client.get(f"{path}/assets/queuedEvents")["total_entries"]:
        note(f"Updates of {counted(updated, 'asset')} are queued, and may start one run.")
    if _runs_due(schedule) and not (yes or wait_for_next_tick) and output.can_ask():
        wait_for_next_tick = _prefers_to_wait(next_tick)
    dag = client.send("PATCH", path, {"is_paused": False, "wait_for_next_tick": wait_for_next_tick})
    is_idle = wait_for_next_tick or not _runs_due(schedule)
    say(f"{dag_id} is unpaused." + (f" Its next run starts at {next_tick}." if is_idle and next_tick else ""))
    return dag


def _prefers_to_wait(next_tick: str | None) -> bool:
    say(
        "  start  start what is due now",
        f"  wait   drop what is due, and wait for the next tick ({next_tick or 'there is none'})",
        "  abort  leave it paused",
    )
    choices = click.Choice(["start", "wait", "abort", "s", "w", "a"], case_sensitive=False)
    answer: str = click.prompt("Start, wait or abort?", "abort", type=choices, show_choices=False)
    if answer.startswith("a"):
        raise SlipstreamError("nothing was changed")
    return answer.startswith("w")
