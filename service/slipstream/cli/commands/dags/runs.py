"""The commands of `slipstream dags` that start and show a DAG's runs."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

from slipstream.cli.support import completion_names, formatting, lookup, output, remote
from slipstream.cli.support.output import Json, note, say
from slipstream.cli.support.remote import with_client
from slipstream.cli.support.triggering import follow_option, report_triggered
from slipstream.common.api_paths import dag_path
from slipstream.common.dates import parse_when
from slipstream.common.errors import SlipstreamError
from slipstream.core.states import RunState, RunType

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client


_RUNS_LISTED = 50


@click.command()
@remote.dag_argument
@lookup.run_or_date
@with_client
def state(client: Client, dag_id: str, run_or_date: str) -> None:
    """Print a run's state, and its conf if it has one. RUN is an id or a logical date."""
    run = lookup.find_run(client, dag_id, run_or_date)
    output.result(run)
    say(run["state"] + (f", {json.dumps(run['conf'])}" if run["conf"] else ""))


@click.command()
@remote.dag_argument
@remote.conf("conf")
@click.option("--run-id", "-r", "dag_run_id", metavar="RUN", help="By default it is made from the time.")
@click.option("--logical-date", "-l", "--exec-date", "-e", metavar="DATE", help="Read in the DAG's zone.")
@click.option("--concurrency-key", metavar="KEY", help="Queued runs of different keys take turns.")
@click.option("--priority", type=int, help="Higher goes first. By default 0.")
@click.option("--idempotency-key", metavar="KEY", help="A repeat with the same key makes no second run.")
# Airflow's flag; microseconds are always kept.
@click.option("--no-replace-microseconds", is_flag=True, hidden=True, expose_value=False)
@follow_option
@remote.airflow_output
@with_client
def trigger(client: Client, dag_id: str, follow: bool, idempotency_key: str | None, **fields: Any) -> None:
    """Start a run of a DAG."""
    if idempotency_key and not (idempotency_key.isascii() and idempotency_key.isprintable()):
        raise SlipstreamError("--idempotency-key: use printable ASCII")
    run = client.send("POST", f"{dag_path(dag_id)}/dagRuns", fields, idempotency_key=idempotency_key)
    report_triggered(client, run, follow=follow)


@click.command("list-runs")
@click.argument("dag_id", metavar="DAG", required=False, shell_complete=completion_names.of_dags)
@click.option("--dag-id", "-d", "flagged_id", hidden=True)  # as Airflow 2 takes it
@click.option("--state", type=click.Choice([*map(str, RunState)]), multiple=True, help="Repeatable.")
@click.option("--from", "--start-date", "-s", "first", metavar="DATE", help="From this logical date on.")
@click.option("--to", "--end-date", "-e", "last", metavar="DATE", help="Up to this one, inclusive.")
@click.option("--concurrency-key", metavar="KEY", help="Only the runs with this key.")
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
    concurrency_key: str | None,
    limit: int | None,
) -> None:
    """List the runs of a DAG, newest first."""
    if not (dag_id := dag_id or flagged_id):
        raise click.UsageError("Missing argument 'DAG'.")
    zone, path = client.get(dag_path(dag_id))["timezone"], f"{dag_path(dag_id)}/dagRuns"
    which: Json = {"state": state}
    if concurrency_key is not None:
        which["concurrency_key"] = concurrency_key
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
        formatting.when(run[field], zone)
        for field in ("data_interval_start", "data_interval_end", "start_date")
    ]
    reason = " ".join((run["reason"] or "").split())
    return [run["dag_run_id"], run["state"], *times, formatting.duration(run["duration"]), reason]
