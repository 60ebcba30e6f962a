"""`slipstream tasks log`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from slipstream.cli import output, remote
from slipstream.cli.output import say
from slipstream.cli.remote import task_path, with_client
from slipstream.core.errors import SlipstreamError

if TYPE_CHECKING:
    from slipstream.cli.client import Client


@click.command()
@remote.dag_argument
@remote.run_argument
@remote.task_argument
@click.option("--try", "try_number", type=click.IntRange(1), help="Which try. By default the last.")
@with_client
def log(client: Client, dag_id: str, dag_run_id: str, task_id: str, try_number: int | None) -> None:
    """Print a task's log."""
    path = task_path(dag_id, dag_run_id, task_id)
    if not (try_number := try_number or client.get(path)["try_number"]):
        raise SlipstreamError(f"{task_id} has not run in {dag_run_id}, so it has no log")
    path += f"/logs/{try_number}"
    if output.wants_json():
        for line in client.lines(path, "application/x-ndjson"):
            click.echo(json.dumps(json.loads(line)))
    else:
        for line in client.lines(path, "text/plain"):
            say(click.unstyle(line))  # many tools colour their output, which escaped would be noise
