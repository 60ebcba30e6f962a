"""`slipstream db clean`."""

from __future__ import annotations

import time
from collections import Counter
from typing import TYPE_CHECKING

import click

from slipstream.cli.support import formatting, output, remote
from slipstream.cli.support.output import Json
from slipstream.cli.support.remote import with_client
from slipstream.common.errors import SlipstreamError
from slipstream.common.words import counted

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client

_KINDS = {
    **dict.fromkeys(("runs", "dag_run"), "runs"),
    "logs": "logs",
    **dict.fromkeys(("events", "log"), "events"),
    **dict.fromkeys(("versions", "dag_version"), "versions"),
}
_NOUNS = {
    "runs": "run",
    "task_instances": "task instance",
    "log_files": "log file",
    "backfills": "backfill",
    "dropped_ticks": "dropped tick range",
    "asset_events": "asset event",
    "versions": "code version",
    "events": "audit log event",
}
_SECONDS_BETWEEN_LINES = 5


def _read_list(_context: click.Context, _option: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def _read_kinds(context: click.Context, option: click.Parameter, text: str | None) -> list[str] | None:
    names = _read_list(context, option, text)
    for name in names or ():
        if name not in _KINDS:
            raise click.BadParameter(
                f"{name!r} cannot be cleaned by itself. Choose from runs (dag_run), logs, events (log) and "
                "versions (dag_version). Task instances, XComs and asset events go with their runs"
            )
    return names and [_KINDS[name] for name in names]


@click.command()
@click.option(
    "--clean-before-timestamp",
    "before",
    metavar="WHEN",
    required=True,
    help="Delete what ended before this. It is in UTC unless it names a zone.",
)
@click.option(
    "--tables",
    "-t",
    "kinds",
    metavar="A,B",
    callback=_read_kinds,
    help="Only these, of runs, logs, events and versions.",
)
@click.option("--dag-ids", metavar="A,B", callback=_read_list, help="Only these DAGs' runs and versions.")
@click.option("--exclude-dag-ids", metavar="A,B", callback=_read_list, help="Only those of the other DAGs.")
@remote.dry_run
@remote.yes
# These flags are accepted for Airflow's scripts. There is no archive, and a failure is always an error.
@click.option("--skip-archive", is_flag=True, hidden=True)
@click.option("--error-on-cleanup-failure", is_flag=True, hidden=True, expose_value=False)
@click.option("--batch-size", type=int, hidden=True)
@with_client
def clean(
    client: Client, *, dry_run: bool, yes: bool, skip_archive: bool, batch_size: int | None, **given: object
) -> None:
    """Delete old runs, logs, events and code versions, while the server runs.

    What schedules, active runs and pending asset events need is kept. Nothing is archived. It can be stopped
    at any moment, and run again.
    """
    order = {name: value for name, value in given.items() if value is not None}
    if batch_size is not None:
        output.note("--batch-size has no effect: batches are always small.")
    if not (dry_run or skip_archive):
        output.note("There are no archive tables: only a backup keeps what is deleted.")
    if dry_run or not yes:
        order, counts = _clean_all_batches(client, order | {"dry_run": True})
        _report(order, counts, is_final=dry_run)
        if dry_run or not counts.total():
            return
        output.confirm("Delete them for good?")
    _report(*_clean_all_batches(client, order | {"dry_run": False}), is_final=True)


def _clean_all_batches(client: Client, order: Json) -> tuple[Json, Counter[str]]:
    """Sends the request until no cursor is left.

    Returns it with `before` as the server read it, and the counts.
    """
    counts, cursor, told_at = Counter[str](), None, time.monotonic()
    while True:
        try:
            answer = client.send("POST", "/storage/clean", order | {"cursor": cursor})
        except (SlipstreamError, KeyboardInterrupt):
            if cursor and not order["dry_run"]:
                output.note(f"Stopped after deleting at least {_in_words(counts)}. Run it again to go on.")
            raise
        counts.update(answer["counts"])
        order = order | {"before": answer["before"]}
        if (cursor := answer["cursor"]) is None:
            return order, counts
        if time.monotonic() - told_at >= _SECONDS_BETWEEN_LINES:
            output.note(f"{'Found' if order['dry_run'] else 'Deleted'} so far: {_in_words(counts)}")
            told_at = time.monotonic()


def _report(order: Json, counts: Counter[str], *, is_final: bool) -> None:
    if is_final or not counts.total():
        output.result({"before": order["before"], "dry_run": order["dry_run"], "counts": counts})
    verb, when = "Would delete" if order["dry_run"] else "Deleted", formatting.when(order["before"], "UTC")
    output.say(f"{verb}, from before {when} UTC: {_in_words(counts)}.")
    if order["dry_run"] and counts["runs"]:
        output.say(
            "The runs' logs would go too, and old asset events and versions that only they hold on to."
        )


def _in_words(counts: Counter[str]) -> str:
    parts = {item: counted(counts[item], noun) for item, noun in _NOUNS.items() if counts[item]}
    if "log_files" in parts:
        parts["log_files"] += f" ({counts['log_bytes'] / 2**20:,.1f} MB)"
    return ", ".join(parts.values()) or "nothing"
