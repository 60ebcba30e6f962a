"""`slipstream dags`."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING, Any

import click

from slipstream.cli import lookup, names, output, remote, words
from slipstream.cli.lazy import LazyGroup, Listed
from slipstream.cli.output import note, say
from slipstream.cli.remote import Json, command_line, dag_path, with_client
from slipstream.core.dates import parse_when
from slipstream.core.errors import SlipstreamError
from slipstream.core.states import RunState, RunType
from slipstream.core.words import counted

if TYPE_CHECKING:
    from slipstream.cli.client import Client

_DROPPED_SHOWN = 5
_RUNS_LISTED = 50

follow_option = click.option(
    "--follow", "-f", is_flag=True, help="Show its progress until it ends. Exits with 1 if it fails."
)
_as_pattern = click.option(
    "--treat-dag-id-as-regex", "is_pattern", is_flag=True, help="All the DAGs whose id has this in it."
)


@click.group(cls=LazyGroup)
def dags() -> None:
    """List, trigger and pause DAGs, and see their schedules."""


@dags.command("list")
@remote.columns
@remote.airflow_output
@with_client
def list_dags(client: Client, columns: str | None) -> None:
    """List the DAGs, and the files that failed to load."""
    found = client.get_all("/dags", "dags")
    output.result(found)
    if columns:
        output.chosen_columns(found, columns)
    else:
        listed = ("dag_id", "fileloc", "owners", "is_paused", "bundle_name", "bundle_version")
        output.records({name: dag[name] for name in listed} for dag in found)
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
@remote.airflow_output
@with_client
def details(client: Client, dag_id: str) -> None:
    """Show a DAG's settings."""
    dag = client.get(f"{dag_path(dag_id)}/details")
    output.result(dag)
    output.records([dag])
    _, state, _, upcoming, _ = _dag_row(dag)
    output.facts(
        [
            ("DAG", dag_id),
            ("Description", dag["description"]),
            ("State", ": ".join(filter(None, [state, dag["pause_reason"]]))),
            ("File", dag["fileloc"] + (", which no longer defines it" if dag["is_stale"] else "")),
            ("Version", dag["latest_dag_version"]["version_number"]),
            ("Dialect", f"{dag['dialect']}: {dag['dialect_reason']}"),
            ("Owners", dag["owners"]),
            ("Tags", [tag["name"] for tag in dag["tags"]]),
            ("Schedule", dag["timetable_description"]),
            ("Time zone", dag["timezone"]),
            ("Starts", words.when(dag["start_date"], dag["timezone"])),
            ("Ends", words.when(dag["end_date"], dag["timezone"])),
            ("Catchup", "on" if dag["catchup"] else "off"),
            ("Next run", upcoming),
            ("Active runs", f"{dag['active_runs_count']} of at most {dag['max_active_runs']}"),
            ("Tasks at once", dag["max_active_tasks"]),
            ("Params", [*(dag["params"] or ())]),
            *(("Warning", warning) for warning in dag["warnings"]),
        ]
    )


@dags.command("list-import-errors")
@remote.airflow_output
@with_client
def list_import_errors(client: Client) -> None:
    """Show why files failed to load. Exits with 1 if any did."""
    errors = client.get_all("/importErrors", "import_errors", order_by="filename")
    output.result(errors)
    output.records({"filepath": error["filename"], "error": error["stack_trace"]} for error in errors)
    for error in errors:
        say(
            f"{error['filename']}: {error['cause']}",
            *(f"  {line}" for line in error["stack_trace"].splitlines()),
            "",
        )
    say(f"{counted(len(errors), 'import error')}." if errors else "There are no import errors.")
    if errors:
        sys.exit(1)


@dags.command()
@with_client
def reserialize(client: Client) -> None:
    """Have the server load its DAG files again. It notices edits without this."""
    known = client.get_all("/dags", "dags") + client.get_all("/importErrors", "import_errors")
    tokens = {each["file_token"] for each in known}
    for token in tokens:
        client.send("PUT", remote.named_path("parseDagFile", token))
    output.result({"files": len(tokens)})
    say(f"The server is loading {counted(len(tokens), 'file')} again.")


@dags.command()
@remote.dag_argument
@remote.yes
@with_client
def delete(client: Client, dag_id: str, yes: bool) -> None:
    """Delete a DAG with all of its runs. If its file still defines it, it comes back as new."""
    dag = client.get(dag_path(dag_id))
    if not yes:
        runs = client.get(f"{dag_path(dag_id)}/dagRuns", limit=0)["total_entries"]
        output.confirm(f"Delete {dag_id} and its {counted(runs, 'run')}, for good?")
    client.send("DELETE", dag_path(dag_id))
    output.result({"deleted": dag_id})
    say(f"Deleted {dag_id}.")
    if not dag["is_stale"]:
        note(f"It comes back for as long as {dag['relative_fileloc']} defines it.")


@dags.command()
@remote.dag_argument
@lookup.run_or_date
@with_client
def state(client: Client, dag_id: str, run_or_date: str) -> None:
    """Print a run's state, and its conf if it has one. RUN is an id or a logical date."""
    run = lookup.find_run(client, dag_id, run_or_date)
    output.result(run)
    say(run["state"] + (f", {json.dumps(run['conf'])}" if run["conf"] else ""))


@dags.command()
@remote.dag_argument
@remote.conf("conf")
@click.option("--run-id", "-r", "dag_run_id", metavar="RUN", help="By default it is made from the time.")
@click.option("--logical-date", "-l", "--exec-date", "-e", metavar="DATE", help="Read in the DAG's zone.")
@click.option("--no-replace-microseconds", is_flag=True, hidden=True, expose_value=False)  # they always stay
@follow_option
@remote.airflow_output
@with_client
def trigger(client: Client, dag_id: str, follow: bool, **fields: Any) -> None:
    """Start a run of a DAG."""
    report_triggered(client, client.send("POST", f"{dag_path(dag_id)}/dagRuns", fields), follow=follow)


def report_triggered(client: Client, run: Json, *, follow: bool) -> None:
    say(f"Triggered {run['dag_run_id']} of {run['dag_id']}.")
    note_if_paused(client, run["dag_id"], "this run waits")
    if follow:
        from slipstream.cli.follow import follow as follow_run  # slow to import, for its websocket

        follow_run(client, run)
    else:
        output.result(run)
        output.records([remote.triggered_record(run)])


def note_if_paused(client: Client, dag_id: str, consequence: str) -> None:
    if client.get(dag_path(dag_id))["is_paused"]:
        note(
            f"{dag_id} is paused, so {consequence}. To unpause it: {command_line('dags', 'unpause', dag_id)}"
        )


@dags.command("list-runs")
@click.argument("dag_id", metavar="DAG", required=False, shell_complete=names.of_dags)
@click.option("--dag-id", "-d", "flagged_id", hidden=True)  # as Airflow 2 takes it
@click.option("--state", type=click.Choice([*map(str, RunState)]), multiple=True, help="Repeatable.")
@click.option("--from", "--start-date", "-s", "first", metavar="DATE", help="From this logical date on.")
@click.option("--to", "--end-date", "-e", "last", metavar="DATE", help="Up to this one, inclusive.")
@click.option("--no-backfill", is_flag=True, help="Leave out the runs of backfills.")
@click.option(
    "--limit", type=click.IntRange(0), help="By default 50, or all with --output. 0 lists them all."
)
@remote.airflow_output
@with_client
def list_runs(
    client: Client,
    dag_id: str | None,
    *,
    flagged_id: str | None,
    state: tuple[str, ...],
    first: str | None,
    last: str | None,
    no_backfill: bool,
    limit: int | None,
) -> None:
    """List the runs of a DAG, newest first."""
    if not (dag_id := dag_id or flagged_id):
        raise click.UsageError("Missing argument 'DAG'.")
    zone, path = client.get(dag_path(dag_id))["timezone"], f"{dag_path(dag_id)}/dagRuns"
    which: Json = {"state": state}
    if no_backfill:
        which["run_type"] = [kind for kind in RunType if kind is not RunType.BACKFILL]
    for flag, bound, typed in (("--from", "gte", first), ("--to", "lte", last)):
        try:
            if typed is not None:
                which[f"logical_date_{bound}"] = parse_when(typed, zone, end=bound == "lte").isoformat()
        except ValueError as error:
            raise SlipstreamError(f"{flag}: {error}") from None
    if limit is None:
        limit = _RUNS_LISTED if output.is_for_people() or output.wants_json() else 0
    runs = client.get_all(path, "dag_runs", at_most=limit or None, **which, order_by="-run_after")
    output.result(runs)
    output.records(map(_run_record, runs))
    output.table(
        ["Run", "State", "Covers from", "To", f"Started ({zone})", "Took", "Reason"],
        (_run_row(run, zone) for run in runs),
    )
    if not runs:
        say(" ".join(filter(None, [dag_id, "has no", " or ".join(state), "runs."])))
    elif len(runs) == limit and (total := client.get(path, **which, limit=0)["total_entries"]) > limit:
        note(f"These are the newest {limit:,} of {total:,}; --limit 0 lists them all.")


def _run_record(run: Json) -> Json:
    named = {"dag_id": run["dag_id"], "run_id": run["dag_run_id"], "state": run["state"]}
    dates = {name: run[name] or "" for name in ("run_after", "logical_date", "start_date", "end_date")}
    return named | dates | {"execution_date": dates["logical_date"]}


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
dags.add_command(Listed("backfill", "backfills", "Run a DAG for a range of past dates."))
dags.add_command(Listed("test", "try_dag", "Run a DAG of the DAG folder once, with no server."))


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


@dags.command()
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


@dags.command()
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
    next_tick = tick and f"{words.when(tick['starts_at'], zone)} {zone}"
    if schedule["pause_reason"]:
        note(f"{dag_id} was paused for a reason: {schedule['pause_reason']}")
    if wait_for_next_tick and (due := _runs_due(schedule)):
        note(f"Dropping {'over ' if schedule['more_runs_due'] else ''}{counted(due, 'due run')}.")
    else:
        note(f"On unpausing {dag_id}, {_what_is_due(schedule)}.")
    held = client.get(f"{path}/dagRuns", state="queued", run_type=["manual", "scheduled"], limit=0)
    if held["total_entries"]:
        note(f"Unpausing also releases {counted(held['total_entries'], 'queued run')}.")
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
