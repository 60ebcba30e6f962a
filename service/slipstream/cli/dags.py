"""`slipstream dags`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from slipstream.cli import output, remote, words
from slipstream.cli.output import note, say
from slipstream.cli.remote import Json, command_line, dag_path, with_client
from slipstream.core.errors import SlipstreamError
from slipstream.core.states import RunState

if TYPE_CHECKING:
    from slipstream.cli.client import Client

_DROPPED_SHOWN = 5


@click.group()
def dags() -> None:
    """List, trigger and pause DAGs, and see their schedules."""


@dags.command("list")
@with_client
def list_dags(client: Client) -> None:
    """List the DAGs, and the files that failed to load."""
    found = client.get_all("/dags", "dags")
    output.result(found)
    output.table(["DAG", "State", "Schedule", "Next run", "File"], map(_dag_row, found))
    if not found:
        say("There are no DAGs.")
    for error in client.get_all("/importErrors", "import_errors"):
        note(f"Error in {error['filename']}: {error['cause']}")


def _dag_row(dag: Json) -> list[str]:
    upcoming = words.when(dag["next_dagrun_run_after"], dag["timezone"])
    return [
        dag["dag_id"],
        "paused" if dag["is_paused"] else "active",
        dag["timetable_summary"],
        f"{upcoming} {dag['timezone']}" if upcoming and not dag["is_paused"] else "",
        dag["relative_fileloc"],
    ]


@dags.command()
@remote.dag_argument
@remote.conf("conf")
@click.option("--run-id", "-r", "dag_run_id", metavar="RUN", help="By default it is made from the time.")
@click.option("--logical-date", "-l", "--exec-date", "-e", metavar="DATE", help="Read in the DAG's zone.")
@with_client
def trigger(client: Client, dag_id: str, **fields: Any) -> None:
    """Start a run of a DAG."""
    run = client.send("POST", f"{dag_path(dag_id)}/dagRuns", fields)
    output.result(run)
    say(f"Triggered {run['dag_run_id']} of {dag_id}.")
    note_if_paused(client, dag_id, "this run waits")


def note_if_paused(client: Client, dag_id: str, consequence: str) -> None:
    if client.get(dag_path(dag_id))["is_paused"]:
        note(
            f"{dag_id} is paused, so {consequence}. To unpause it: {command_line('dags', 'unpause', dag_id)}"
        )


@dags.command("list-runs")
@remote.dag_argument
@click.option("--state", type=click.Choice([*map(str, RunState)]), multiple=True, help="Repeatable.")
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="0 lists them all.")
@with_client
def list_runs(client: Client, dag_id: str, state: tuple[str, ...], limit: int) -> None:
    """List the runs of a DAG, newest first."""
    zone, path = client.get(dag_path(dag_id))["timezone"], f"{dag_path(dag_id)}/dagRuns"
    runs = client.get_all(path, "dag_runs", at_most=limit or None, state=state, order_by="-run_after")
    output.result(runs)
    output.table(
        ["Run", "State", "Covers from", "To", f"Started ({zone})", "Took", "Reason"],
        (_run_row(run, zone) for run in runs),
    )
    if not runs:
        say(" ".join(filter(None, [dag_id, "has no", " or ".join(state), "runs."])))
    elif len(runs) == limit and (total := client.get(path, state=state, limit=0)["total_entries"]) > limit:
        note(f"These are the newest {limit:,} of {total:,}; --limit 0 lists them all.")


def _run_row(run: Json, zone: str) -> list[str]:
    times = [
        words.when(run[field], zone) for field in ("data_interval_start", "data_interval_end", "start_date")
    ]
    return [run["dag_run_id"], run["state"], *times, words.duration(run["duration"]), run["reason"]]


@dags.command("next-execution")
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
    output.table(words.tick_headings(zone), (words.tick_cells(tick, zone) for tick in schedule["next_runs"]))
    if not schedule["next_runs"]:
        say("No run is scheduled.")
    if dropped := drops["dropped_ticks"]:
        say("", "Ticks that recently got no run:")
        output.table(
            ["First dated", "Last", "Reason"],
            ([words.when(d["first"], zone), words.when(d["last"], zone), d["reason"]] for d in dropped),
        )


dags.add_command(next_execution, "schedule")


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
    return f"{words.count(at_once, 'run')} would start at once{rest}"


@dags.command()
@remote.dag_argument
@with_client
def pause(client: Client, dag_id: str) -> None:
    """Stop a DAG from starting runs and tasks."""
    output.result(client.send("PATCH", dag_path(dag_id), {"is_paused": True}))
    say(f"{dag_id} is paused.")


@dags.command()
@remote.dag_argument
@click.option("--wait-for-next-tick", is_flag=True, help="Drop the runs that are already due.")
@remote.yes
@with_client
def unpause(client: Client, dag_id: str, wait_for_next_tick: bool, yes: bool) -> None:
    """Let a DAG run, after saying how many runs would start."""
    path = dag_path(dag_id)
    if not (dag := client.get(path))["is_paused"]:
        output.result(dag)
        say(f"{dag_id} is not paused.")
        return
    schedule = client.get(f"{path}/schedule", count=1)
    zone, tick = schedule["timezone"], schedule["use_job_schedule"] and schedule["next_tick"]
    next_tick = tick and f"{words.when(tick['starts_at'], zone)} {zone}"
    if schedule["pause_reason"]:
        note(f"{dag_id} was paused for a reason: {schedule['pause_reason']}")
    if wait_for_next_tick and (due := _runs_due(schedule)):
        note(f"Dropping {'over ' if schedule['more_runs_due'] else ''}{words.count(due, 'due run')}.")
    else:
        note(f"On unpausing {dag_id}, {_what_is_due(schedule)}.")
    held = client.get(f"{path}/dagRuns", state="queued", run_type=["manual", "scheduled"], limit=0)
    if held["total_entries"]:
        note(f"Unpausing also releases {words.count(held['total_entries'], 'queued run')}.")
    if _runs_due(schedule) and not (yes or wait_for_next_tick) and output.can_ask():
        wait_for_next_tick = _prefers_to_wait(next_tick)
    output.result(client.send("PATCH", path, {"is_paused": False, "wait_for_next_tick": wait_for_next_tick}))
    is_idle = wait_for_next_tick or not _runs_due(schedule)
    say(f"{dag_id} is unpaused." + (f" Its next run starts at {next_tick}." if is_idle and next_tick else ""))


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
