"""`slipstream runs`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from slipstream.cli.support import output, remote, reruns
from slipstream.cli.support.lazy import LazyGroup, Listed
from slipstream.cli.support.output import say
from slipstream.cli.support.remote import with_client
from slipstream.common.api_paths import run_path

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client


@click.group(cls=LazyGroup)
def runs() -> None:
    """Rerun, mark or cancel a whole run, or see its callbacks."""


runs.add_command(
    Listed("callbacks", "cli.commands.run_callbacks", "List the callbacks of a run and its tasks.")
)


@runs.command()
@remote.dag_argument
@remote.run_argument
@reruns.only_failed
@remote.original_code
@remote.dry_run
@remote.yes
@with_client
def clear(
    client: Client, dag_id: str, original_code: bool, dry_run: bool, yes: bool, **which: object
) -> None:
    """Run a run's tasks again.

    Shows what would be cleared, then asks. Earlier tries and their logs stay.
    """
    reruns.clear(client, dag_id, which, original_code=original_code, dry_run=dry_run, yes=yes)


@runs.command()
@remote.dag_argument
@remote.run_argument
@click.argument("state", type=click.Choice(["success", "failed"]))
@with_client
def mark(client: Client, dag_id: str, dag_run_id: str, state: str) -> None:
    """End a run in this state, stopping its running tasks.

    success marks all of its tasks too. failed fails those that run, and skips those that wait.
    """
    output.result(client.send("PATCH", run_path(dag_id, dag_run_id), {"state": state}))
    say(f"Marked {dag_run_id} of {dag_id} as {state}.")


@runs.command()
@remote.dag_argument
@remote.run_argument
@with_client
def cancel(client: Client, dag_id: str, dag_run_id: str) -> None:
    """Stop a run and its tasks. It ends as failed."""
    output.result(client.send("POST", f"{run_path(dag_id, dag_run_id)}/cancel"))
    resume = remote.command_line("runs", "clear", dag_id, dag_run_id, "--only-failed")
    say(f"Cancelled {dag_run_id} of {dag_id}.", f"To take it up again: {resume}")
