"""What the commands that start a run, or start it again, say afterwards."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from slipstream.cli.support import output, remote
from slipstream.cli.support.output import Json, note, say
from slipstream.cli.support.remote import command_line
from slipstream.common.api_paths import dag_path

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client


follow_option = click.option(
    "--follow", "-f", is_flag=True, help="Show its progress until it ends. Exits with 1 if it fails."
)


def report_triggered(client: Client, run: Json, *, follow: bool) -> None:
    say(f"Triggered {run['dag_run_id']} of {run['dag_id']}.")
    note_if_paused(client, run["dag_id"], "this run waits")
    if follow:
        from slipstream.cli.support.follow import follow as follow_run  # it imports the client

        follow_run(client, run)
    else:
        output.result(run)
        output.records([remote.triggered_record(run)])


def note_if_paused(client: Client, dag_id: str, consequence: str) -> None:
    if client.get(dag_path(dag_id))["is_paused"]:
        note(
            f"{dag_id} is paused, so {consequence}. To unpause it: {command_line('dags', 'unpause', dag_id)}"
        )
