"""`slipstream answer`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from slipstream.cli.support import output, remote
from slipstream.cli.support.output import say
from slipstream.cli.support.remote import with_client
from slipstream.common.api_paths import task_path

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client


@click.command()
@remote.dag_argument
@remote.run_argument
@remote.task_argument
@click.argument("chosen_options", metavar="OPTION...", nargs=-1, required=True)
@click.option("--map-index", type=click.IntRange(-1), default=-1, help="Which instance of a mapped task.")
@click.option(
    "--params", "params_input", metavar="JSON", callback=remote.read_json, help="Values for its form."
)
@with_client
def answer(
    client: Client, dag_id: str, dag_run_id: str, task_id: str, map_index: int, **fields: object
) -> None:
    """Answer a task that waits for a person, such as an approval.

    \b
      slipstream answer release manual__2024-03-10T09:00:00+00:00 ship Approve
    """
    output.result(
        client.send("PATCH", f"{task_path(dag_id, dag_run_id, task_id)}/{map_index}/hitlDetails", fields)
    )
    say(f"{task_id} has its answer.")
