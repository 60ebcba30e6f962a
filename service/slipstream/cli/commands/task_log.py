"""`slipstream tasks log`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from slipstream.cli.support import output, remote
from slipstream.cli.support.output import Json, say
from slipstream.cli.support.remote import with_client
from slipstream.common.api_paths import task_path
from slipstream.common.errors import SlipstreamError

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client


@click.command()
@remote.dag_argument
@remote.run_argument
@remote.task_argument
@click.option("--try", "try_number", type=click.IntRange(1), help="Which try. By default the last.")
@click.option("--map-index", type=click.IntRange(0), help="Which instance of a mapped task.")
@click.option(
    "--follow",
    "-f",
    is_flag=True,
    help="Wait for the try to start, and print until it ends. Exits with 1 unless it succeeds or is skipped.",
)
@with_client
def log(
    client: Client,
    dag_id: str,
    dag_run_id: str,
    task_id: str,
    *,
    try_number: int | None,
    map_index: int | None,
    follow: bool,
) -> None:
    """Print a task's log, or follow it."""
    path, index = task_path(dag_id, dag_run_id, task_id), -1 if map_index is None else map_index
    instance = client.get(path, map_index=index)
    try_number = try_number or instance["try_number"] + (follow and _awaits_a_try(instance))
    if not try_number:
        raise SlipstreamError(f"{task_id} has not run in {dag_run_id}, so it has no log")
    path += f"/logs/{try_number}"
    if not follow:
        for line in client.lines(path, map_index=index):
            show_lines([line])
    elif (state := _follow(client, f"{path}/follow", index)) not in ("success", "skipped"):
        raise SlipstreamError(
            f"try {try_number} of {task_id} " + (f"ended as {state}" if state else "was not made")
        )


def _awaits_a_try(instance: Json) -> bool:
    return instance["state"] == "up_for_retry" or instance["start_date"] is None


def show_lines(lines: list[Json]) -> None:
    if output.wants_json():
        click.echo(
            "\n".join(json.dumps({name: line[name] for name in ("timestamp", "event")}) for line in lines)
        )
    else:
        # Colour codes are removed, since many tools print them and they would be noise once escaped.
        say(*(click.unstyle(f"{line['timestamp']} {line['event']}".removeprefix(" ")) for line in lines))


def _follow(client: Client, path: str, map_index: int) -> str | None:
    """Prints the log until the try ends, resuming after a restart of the server. Returns the try's state."""
    client = client.retrying(lambda: output.note("The server does not answer; waiting for it."))
    query = {"map_index": map_index, "offset": 0}
    messages = client.follow(path, query.copy)
    while (message := next(messages))["type"] != "end":
        if message["type"] == "lines":
            show_lines(message["content"])
            query["offset"] = message["end"]
    state: str | None = message["state"]
    return state
