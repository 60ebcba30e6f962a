"""`slipstream backfill`, and `slipstream backfills` to manage those that were started."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from slipstream.cli.support import formatting, output, remote
from slipstream.cli.support.output import Json, say
from slipstream.cli.support.remote import command_line, with_client
from slipstream.cli.support.reruns import check_newest_code
from slipstream.cli.support.watch import controls, runs_done, state_of, typed_range, watch
from slipstream.common.api_paths import dag_path
from slipstream.common.words import counted

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client


@click.command()
@remote.dag_argument
@click.option(
    *("--from", "--from-date", "--start-date", "-s", "from_date"),
    metavar="DATE",
    required=True,
    help="The first run's date, read in the DAG's zone.",
)
@click.option(
    *("--to", "--to-date", "--end-date", "-e", "to_date"),
    metavar="DATE",
    required=True,
    help="The last run's date. A bare date means all of that day.",
)
@click.option(
    *("--rerun", "--reprocess-behavior", "rerun"),
    type=click.Choice(["none", "failed", "all", "completed"]),
    metavar="none|failed|all",
    default="none",
    show_default=True,
    help="Which existing runs to run again.",
)
@remote.tasks
@remote.upstream
@remote.downstream
@click.option("--newest-first", "--run-backwards", "run_backwards", is_flag=True, help="Start at the end.")
@click.option("--max-active-runs", type=click.IntRange(1), help="By default the DAG's limit, up to 10.")
@remote.conf("dag_run_conf")
@remote.original_code
@remote.dry_run
@click.option("--no-wait", is_flag=True, help="Start it, and do not follow it.")
@with_client
def backfill(
    client: Client,
    dag_id: str,
    *,
    rerun: str,
    task_ids: tuple[str, ...],
    include_upstream: bool,
    include_downstream: bool,
    original_code: bool,
    dry_run: bool,
    no_wait: bool,
    **fields: object,
) -> None:
    """Run a DAG for a range of past dates.

    The server does the work, also for a paused DAG. This follows it, and exits with 1 unless every run
    succeeds. Ctrl-C stops only the watching.

    \b
      slipstream backfill sales --from 2024-03-01 --to 2024-03-31 --dry-run
      slipstream backfill sales --from 2024-03-01 --to 2024-03-31 --rerun all --task load
    """
    order = fields | remote.chosen_tasks(task_ids, upstream=include_upstream, downstream=include_downstream)
    order |= {
        "dag_id": dag_id,
        "reprocess_behavior": "completed" if rerun == "all" else rerun,
        "run_on_latest_version": not original_code,
    }
    zone, plan = _zone(client, dag_id), client.send("POST", "/backfills/dry_run", order)
    check_newest_code(plan)
    steps = plan["backfills"]
    if not steps:
        output.result([] if dry_run else None)
        _explain_nothing_to_do(client, order, plan["left_as_they_are"])
    elif dry_run:
        output.result(steps)
        output.table(
            [*formatting.tick_headings(zone), "Action"],
            ([*formatting.tick_cells(step, zone), step["action"]] for step in steps),
        )
        say("", f"This backfill would {_work(plan)}.", *_conf_notes(order, plan))
    else:
        started = client.send("POST", "/backfills", order)
        say(f"Backfill {started['id']} of {dag_id} will {_work(plan)}.", *_conf_notes(order, plan))
        if no_wait:
            output.result(started)
            say("You can:", *controls(started))
        else:
            watch(client, started, zone)


def _zone(client: Client, dag_id: str) -> str:
    return str(client.get(dag_path(dag_id))["timezone"])


def _work(plan: Json) -> str:
    actions = Counter(step["action"] for step in plan["backfills"])
    work = " and ".join(f"{action} {counted(actions[action], 'run')}" for action in sorted(actions))
    left = plan["left_as_they_are"]
    return f"{work}, leaving {counted(left, 'existing run')} alone" if left else work


def _conf_notes(order: Json, plan: Json) -> Iterator[str]:
    if count := plan["with_own_conf"]:
        runs = counted(count, "existing run")
        if order["dag_run_conf"] is None:
            yield f"{runs} will run again with the conf of before. Give --conf to replace it."
        else:
            yield f"This conf replaces that of {runs}."


def _explain_nothing_to_do(client: Client, order: Json, existing: int) -> None:
    why = {
        "none": ". Add --rerun failed or --rerun all to run them again",
        "failed": " and none has failed. Use --rerun all to run them again",
        "completed": " and none has ended yet",
    }[order["reprocess_behavior"]]
    say(f"Nothing to do: every run of this range exists ({existing:,} in all){why}.")
    for other in client.get_all("/backfills", "backfills", dag_id=order["dag_id"], active="true"):
        follow = command_line("backfills", "watch", other["id"])
        say(f"Backfill {other['id']} of this DAG is {state_of(other)}: {follow}")


@click.group()
def backfills() -> None:
    """List, watch, pause, resume or cancel backfills."""


_id_argument = click.argument("backfill_id", metavar="ID", type=click.IntRange(0))


@backfills.command("list")
@click.argument("dag_id", metavar="[DAG]", required=False)
@with_client
def list_backfills(client: Client, dag_id: str | None) -> None:
    """List backfills, newest first."""
    zones = {dag_id: _zone(client, dag_id)} if dag_id else {}
    found = client.get_all("/backfills", "backfills", order_by="-id", dag_id=[*zones])
    zones |= {name: _zone(client, name) for name in {each["dag_id"] for each in found} - zones.keys()}
    output.result(found)
    output.table(
        ["ID", "DAG", "From", "To", "State", "Done", "Failed"],
        (_row(each, zones[each["dag_id"]]) for each in found),
    )
    if not found:
        say("There are no backfills.")


def _row(backfill: Json, zone: str) -> list[object]:
    counts = backfill["progress"]
    progress = [state_of(backfill), f"{runs_done(backfill):,}/{counts['total']:,}", counts["failed"] or None]
    return [backfill["id"], backfill["dag_id"], *typed_range(backfill, zone), *progress]


@backfills.command("watch")
@_id_argument
@with_client
def watch_backfill(client: Client, backfill_id: int) -> None:
    """Follow a backfill to its end."""
    found = client.get(f"/backfills/{backfill_id}")
    watch(client, found, _zone(client, found["dag_id"]))


@backfills.command()
@_id_argument
@with_client
def pause(client: Client, backfill_id: int) -> None:
    """Start no more of its runs until it is resumed."""
    _change_state(client, backfill_id, "pause", "is paused. Runs that have started go on")


@backfills.command()
@_id_argument
@with_client
def resume(client: Client, backfill_id: int) -> None:
    """Let a paused backfill go on."""
    _change_state(client, backfill_id, "unpause", "goes on")


@backfills.command()
@_id_argument
@remote.dry_run
@remote.yes
@with_client
def cancel(client: Client, backfill_id: int, dry_run: bool, yes: bool) -> None:
    """Give up the runs that have not started.

    On a terminal it asks first if the DAG's schedule would run some of their dates anyway.
    """
    preview = client.send("PUT", f"/backfills/{backfill_id}/cancel/dry_run")
    say(*_effects_of_cancel(preview))
    if dry_run:
        output.result(preview)
        return
    if preview["left_to_schedule"] and output.can_ask() and not yes:
        output.confirm("Cancel the backfill?")
    _change_state(client, backfill_id, "cancel", "is cancelled")


def _effects_of_cancel(preview: Json) -> Iterator[str]:
    left, is_paused = preview["left_to_schedule"], preview["is_dag_paused"]
    if stopped := preview["will_not_start"] + (left if is_paused else 0):
        yield f"{counted(stopped, 'run')} will not start."
    if left and is_paused:
        yield f"Once the DAG is unpaused, its schedule runs {left:,} of those dates, with no conf."
    elif left:
        yield f"The schedule will run {counted(left, 'date')} anyway, with no conf. Pause the DAG to hold it."
    if going_on := preview["going_on"]:
        unless = ", unless waiting for an earlier run" if preview["stops_blocked_runs"] else ""
        yield f"{counted(going_on, 'run')} that started will go on{unless}."


def _change_state(client: Client, backfill_id: int, verb: str, outcome: str) -> None:
    output.result(client.send("PUT", f"/backfills/{backfill_id}/{verb}"))
    say(f"Backfill {backfill_id} {outcome}.")
