"""`slipstream dags`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from slipstream.cli.commands.dags import runs, schedule
from slipstream.cli.support import formatting, output, remote
from slipstream.cli.support.lazy import LazyGroup, Listed
from slipstream.cli.support.output import Json, note, say
from slipstream.cli.support.remote import with_client
from slipstream.common.api_paths import dag_path
from slipstream.common.words import counted

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client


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
    upcoming = formatting.when(dag["next_dagrun_run_after"], dag["timezone"])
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
            ("Starts", formatting.when(dag["start_date"], dag["timezone"])),
            ("Ends", formatting.when(dag["end_date"], dag["timezone"])),
            ("Catchup", "on" if dag["catchup"] else "off"),
            ("Next run", upcoming),
            ("Active runs", f"{dag['active_runs_count']} of at most {dag['max_active_runs']}"),
            ("Runs for each key", dag["max_active_runs_per_key"]),
            (
                "Run starts",
                (rate := dag["run_rate_limit"])
                and f"{rate['starts']} within {formatting.duration(rate['seconds'])}",
            ),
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
        total = client.get(f"{dag_path(dag_id)}/dagRuns", limit=0)["total_entries"]
        output.confirm(f"Delete {dag_id} and its {counted(total, 'run')}, for good?")
    client.send("DELETE", dag_path(dag_id))
    output.result({"deleted": dag_id})
    say(f"Deleted {dag_id}.")
    if not dag["is_stale"]:
        note(f"It comes back for as long as {dag['relative_fileloc']} defines it.")


for command in (
    runs.list_runs,
    runs.state,
    runs.trigger,
    schedule.next_execution,
    schedule.pause,
    schedule.unpause,
):
    dags.add_command(command)
dags.add_command(schedule.next_execution, "schedule")
dags.add_command(Listed("backfill", "cli.commands.backfills", "Run a DAG for a range of past dates."))
dags.add_command(
    Listed("test", "devtools.local_run.run", "Run a DAG of the DAG folder once, with no server.")
)
