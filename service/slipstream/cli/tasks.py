"""`slipstream tasks`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from slipstream.cli import output, remote, reruns, words
from slipstream.cli.lazy import LazyGroup, Listed
from slipstream.cli.output import say
from slipstream.cli.remote import Json, command_line, dag_path, run_path, with_client

if TYPE_CHECKING:
    from slipstream.cli.client import Client


@click.group(cls=LazyGroup)
def tasks() -> None:
    """See tasks' states and logs, rerun them, or mark them."""


@tasks.command()
@remote.dag_argument
@click.option("--run", "dag_run_id", metavar="RUN", help="Only in this run.")
@click.option("--from", "--start-date", "-s", "start_date", metavar="DATE", help="In runs from this date on.")
@click.option(
    "--to", "--end-date", "-e", "end_date", metavar="DATE", help="In runs up to this date, inclusive."
)
@remote.tasks
@remote.upstream
@remote.downstream
@reruns.only_failed
@remote.original_code
@remote.dry_run
@remote.yes
@with_client
def clear(
    client: Client,
    dag_id: str,
    *,
    task_ids: tuple[str, ...],
    include_upstream: bool,
    include_downstream: bool,
    original_code: bool,
    dry_run: bool,
    yes: bool,
    **fields: object,
) -> None:
    """Run tasks again: in one run, a range of dates, or all runs.

    Shows what would be cleared, then asks. Earlier tries and their logs stay.
    """
    which = fields | remote.chosen_tasks(task_ids, upstream=include_upstream, downstream=include_downstream)
    reruns.clear(client, dag_id, which, original_code=original_code, dry_run=dry_run, yes=yes)


@tasks.command()
@remote.dag_argument
@remote.run_argument
@remote.task_argument
@click.argument("new_state", type=click.Choice(["success", "failed", "skipped"]))
@click.option("--map-index", type=click.IntRange(0), help="Only this instance of a mapped task.")
@remote.upstream
@remote.downstream
@remote.dry_run
@remote.yes
@with_client
def mark(
    client: Client, dag_id: str, dag_run_id: str, task_id: str, dry_run: bool, yes: bool, **fields: object
) -> None:
    """Set a task's state without running it.

    After success or skipped, the tasks that its failure had stopped go on. Asks before it marks other tasks.
    """
    reruns.mark(client, dag_id, dag_run_id, task_id, fields, dry_run=dry_run, yes=yes)


@tasks.command()
@remote.dag_argument
@remote.run_argument
@with_client
def states(client: Client, dag_id: str, dag_run_id: str) -> None:
    """List the tasks of a run, with the reason for each failure."""
    zone, path = client.get(dag_path(dag_id))["timezone"], run_path(dag_id, dag_run_id)
    run = client.get(path)
    instances = client.get_all(f"{path}/taskInstances", "task_instances")
    output.result(instances)
    say(f"{dag_run_id} of {dag_id}: {run['state']}" + (f" ({run['reason']})" if run["reason"] else ""), "")
    output.table(
        ["Task", "State", "Tries", f"Started ({zone})", "Took", "Retries at", "Reason"],
        (_instance_row(instance, zone) for instance in instances),
    )
    if failed := next((i["task_id"] for i in instances if i["state"] == "failed" and i["try_number"]), None):
        say("", f"See a log with: {command_line('tasks', 'log', dag_id, dag_run_id, failed)}")


tasks.add_command(states, "states-for-dag-run")


def _instance_row(instance: Json, zone: str) -> list[object]:
    has_run = instance["try_number"] > 0
    return [
        instance["task_id"],
        instance["state"] or "none",
        instance["try_number"],
        words.when(instance["start_date"], zone) if has_run else None,
        words.duration(instance["duration"]) if has_run else None,
        words.when(instance["retry_at"], zone),
        " ".join((instance["reason"] or "").split()),
    ]


tasks.add_command(Listed("log", "task_log", "Print a task's log, or follow it."))
