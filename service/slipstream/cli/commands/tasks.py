"""`slipstream tasks`."""

from __future__ import annotations

import sys
from itertools import chain
from typing import TYPE_CHECKING

import click

from slipstream.cli.support import completion_names, formatting, lookup, output, remote, reruns
from slipstream.cli.support.lazy import LazyGroup, Listed
from slipstream.cli.support.output import Json, say
from slipstream.cli.support.remote import command_line, with_client
from slipstream.common.api_paths import dag_path, run_path, task_path
from slipstream.common.words import instance_name

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client


@click.group(cls=LazyGroup)
def tasks() -> None:
    """See tasks' states and logs, rerun them, or mark them."""


@tasks.command("list")
@remote.dag_argument
@with_client
def list_tasks(client: Client, dag_id: str) -> None:
    """List a DAG's tasks. In a pipe, just their ids."""
    found = _tasks_of(client, dag_id)
    output.result(found)
    if sys.stdout.isatty():
        output.table(
            ["Task", "Operator", "Then"],
            (
                [t["task_id"], t["operator_name"], formatting.shortened(", ".join(t["downstream_task_ids"]))]
                for t in found
            ),
        )
    elif found:
        say(*(task["task_id"] for task in found))


def _tasks_of(client: Client, dag_id: str) -> list[Json]:
    return list(client.get(f"{dag_path(dag_id)}/tasks")["tasks"])


@tasks.command()
@remote.dag_argument
@remote.task_argument
@lookup.run_or_date
@click.option("--map-index", type=click.IntRange(-1), default=-1, help="Which instance of a mapped task.")
@with_client
def state(client: Client, dag_id: str, task_id: str, run_or_date: str, map_index: int) -> None:
    """Print a task's state. RUN is an id or a logical date."""
    run_id = lookup.find_run(client, dag_id, run_or_date)["dag_run_id"]
    instance = client.get(task_path(dag_id, run_id, task_id), map_index=map_index)
    output.result(instance)
    say(str(instance["state"]))


@tasks.command()
@remote.dag_argument
@remote.run_argument
@remote.task_argument
@click.option("--map-index", type=click.IntRange(-1), default=-1, help="Which instance of a mapped task.")
@with_client
def tries(client: Client, dag_id: str, dag_run_id: str, task_id: str, map_index: int) -> None:
    """List a task's tries, each with its worker, host and pid."""
    zone = client.get(dag_path(dag_id))["timezone"]
    found = client.get(f"{task_path(dag_id, dag_run_id, task_id)}/tries", map_index=map_index)[
        "task_instances"
    ]
    output.result(found)
    _print_instances(found, zone, "Try")
    if not found:
        say(f"{task_id} has made no try in {dag_run_id}.")


@tasks.command()
@remote.dag_argument
@click.option(
    "--run", "dag_run_id", metavar="RUN", shell_complete=completion_names.of_runs, help="Only in this run."
)
@click.option("--from", "--start-date", "-s", "start_date", metavar="DATE", help="In runs from this date on.")
@click.option(
    "--to", "--end-date", "-e", "end_date", metavar="DATE", help="In runs up to this date, inclusive."
)
@remote.tasks
@click.option("--task-regex", "-t", metavar="REGEX", help="Only the tasks whose id has this in it.")
@click.option("--dag-regex", "-R", is_flag=True, help="Take DAG as a regular expression too.")
@remote.upstream
@remote.downstream
@reruns.only_failed
@click.option(
    "--cut-short",
    "include_cut_short",
    is_flag=True,
    help="Also all that a cancel, a timeout or fail_fast cut short in the same runs.",
)
@click.option("--only-running", "-r", is_flag=True, help="Only tasks that are running.")
@remote.original_code
@remote.dry_run
@remote.yes
@with_client
def clear(
    client: Client,
    dag_id: str,
    *,
    task_ids: tuple[str, ...],
    task_regex: str | None,
    dag_regex: bool,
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
    dag_ids = [dag["dag_id"] for dag in lookup.dags_matching(client, dag_id)] if dag_regex else [dag_id]
    chosen = dict.fromkeys(dag_ids, task_ids)
    if task_regex is not None:
        known = {each: [task["task_id"] for task in _tasks_of(client, each)] for each in dag_ids}
        matched = set(remote.matching(task_regex, chain(*known.values()), "task"))
        chosen = {each: (*task_ids, *(name for name in known[each] if name in matched)) for each in dag_ids}
        chosen = {each: ids for each, ids in chosen.items() if ids}  # no task would mean every task
    for each, ids in chosen.items():
        if dag_regex:
            output.note(f"{each}:")
        which = fields | remote.chosen_tasks(ids, upstream=include_upstream, downstream=include_downstream)
        reruns.clear(client, each, which, original_code=original_code, dry_run=dry_run, yes=yes)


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
@lookup.run_or_date
@remote.airflow_output
@with_client
def states(client: Client, dag_id: str, run_or_date: str) -> None:
    """List the tasks of a run, with the reason for each failure. RUN is an id or a logical date."""
    zone, run = client.get(dag_path(dag_id))["timezone"], lookup.find_run(client, dag_id, run_or_date)
    dag_run_id = run["dag_run_id"]
    instances = client.get_all(f"{run_path(dag_id, dag_run_id)}/taskInstances", "task_instances")
    output.result(instances)
    listed = ("dag_id", "logical_date", "task_id", "state", "start_date", "end_date", "map_index")
    output.records({name: instance[name] for name in listed} for instance in instances)
    say(f"{dag_run_id} of {dag_id}: {run['state']}" + (f" ({run['reason']})" if run["reason"] else ""), "")
    _print_instances(instances, zone, "Tries")
    if failed := next((i["task_id"] for i in instances if i["state"] == "failed" and i["try_number"]), None):
        say("", f"See a log with: {command_line('tasks', 'log', dag_id, dag_run_id, failed)}")


tasks.add_command(states, "states-for-dag-run")


def _print_instances(instances: list[Json], zone: str, try_heading: str) -> None:
    times, places = [f"Started ({zone})", "Took"], ["Worker", "Host", "Pid"]
    output.table(
        ["Task", "State", try_heading, *times, *places, "Retries at", "Reason"],
        (_instance_row(instance, zone) for instance in instances),
    )


def _instance_row(instance: Json, zone: str) -> list[object]:
    has_run = instance["try_number"] > 0
    return [
        instance_name(instance["task_id"], instance["map_index"]),
        instance["state"] or "none",
        instance["try_number"],
        formatting.when(instance["start_date"], zone) if has_run else None,
        formatting.duration(instance["duration"]) if has_run else None,
        *(instance[name] for name in ("worker", "hostname", "pid")),
        formatting.when(instance["retry_at"], zone),
        " ".join((instance["reason"] or "").split()),
    ]


tasks.add_command(Listed("log", "cli.commands.task_log", "Print a task's log, or follow it."))
tasks.add_command(Listed("test", "devtools.local_run.tasks_test", "Run one task alone, with no server."))
