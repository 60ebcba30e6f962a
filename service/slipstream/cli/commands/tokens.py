"""`slipstream tokens`."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click

from slipstream.cli.commands.users import RoleName
from slipstream.cli.support import formatting, output, remote
from slipstream.cli.support.output import Json, note, say
from slipstream.cli.support.remote import with_client
from slipstream.common.api_paths import run_path

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@click.group()
def tokens() -> None:
    """Manage the tokens with which programs use the API."""


def _as_date(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text and (span := re.fullmatch(r"([0-9]{1,5})([mhdw])", text)):
        return (datetime.now(UTC) + timedelta(**{_UNITS[span[2]]: int(span[1])})).isoformat(
            timespec="seconds"
        )
    return text


@tokens.command()
@click.argument("name")
@click.option("--role", "-r", type=RoleName(), help="A lower role than its user's.")
@click.option(
    "--expires",
    "expires_at",
    metavar="WHEN",
    callback=_as_date,
    help="A span such as 12h, 90d or 4w, or a date in UTC. By default, never.",
)
@click.option("--username", "-u", metavar="USER", help="For an admin: make it for this user.")
@with_client
def create(client: Client, **fields: str | None) -> None:
    """Make a token, and print it. NAME says what it is for."""
    token = client.send("POST", "/tokens", fields)
    output.result(token)
    say(token["token"])
    end = (
        f"expires at {formatting.when(token['expires_at'], 'UTC')} UTC"
        if token["expires_at"]
        else "never expires"
    )
    note(
        f"Token {token['id']} acts as {token['username']} ({token['role']}) and {end}. It is shown only once."
    )


@tokens.command("for-run")
@remote.dag_argument
@remote.run_argument
@click.option(
    "--seconds", "expires_in_seconds", type=int, default=900, show_default=True, help="How long it lasts."
)
@click.option(
    "--result",
    metavar="TASK",
    multiple=True,
    help="A task whose result it may read. By default the last ones.",
)
@with_client
def for_run(
    client: Client, dag_id: str, dag_run_id: str, expires_in_seconds: int, result: tuple[str, ...]
) -> None:
    """Make a token that can only follow one run, and print it."""
    body = {"expires_in_seconds": expires_in_seconds, "result": result or None}
    token = client.send("POST", f"{run_path(dag_id, dag_run_id)}/tokens", body)
    output.result(token)
    say(token["token"])
    note(f"It expires at {formatting.when(token['expires_at'], 'UTC')} UTC.")


@tokens.command("list")
@click.option("--username", "-u", metavar="USER", help="Only this user's.")
@click.option("--all", "everything", is_flag=True, help="Also logins, browsers' sessions and homes' tokens.")
@with_client
def list_tokens(client: Client, username: str | None, everything: bool) -> None:
    """List your tokens, or for an admin everybody's."""
    filters = ({} if everything else {"kind": "api"}) | ({"username": username} if username else {})
    found = client.get_all("/tokens", "tokens", at_most=None, **filters)
    output.result(found)
    headings = ["Id", "Name", "Kind", "User", "Role", "Created (UTC)", "Last used", "Expires"]
    output.table(headings, (_row(token, with_kind=everything) for token in found))
    if not found:
        say("There are no tokens.")


def _row(token: Json, *, with_kind: bool) -> list[object]:
    times = [formatting.when(token[field], "UTC") for field in ("created_at", "last_used_at", "expires_at")]
    kind = token["kind"] if with_kind else None
    return [token["id"], token["name"], kind, token["username"], token["role"], *times]


@tokens.command()
@click.argument("token_id", metavar="ID", type=click.IntRange(1))
@with_client
def revoke(client: Client, token_id: int) -> None:
    """End a token at once. `tokens list` shows the ids."""
    client.send("DELETE", f"/tokens/{token_id}")
    output.result({"id": token_id})
    say(f"Revoked token {token_id}.")
