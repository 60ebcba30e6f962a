"""`slipstream users`."""

from __future__ import annotations

import secrets
import sys
from typing import TYPE_CHECKING

import click

from slipstream.cli.support import formatting, options, output, remote
from slipstream.cli.support.output import Json, say
from slipstream.cli.support.remote import with_client
from slipstream.common.errors import SlipstreamError
from slipstream.core.access import Role

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client


class RoleName(click.Choice[str]):
    """Also takes Airflow's names."""

    def __init__(self) -> None:
        super().__init__([role.value for role in Role], case_sensitive=False)

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return super().convert(Role.OPERATOR.value if value.lower() in ("op", "user") else value, param, ctx)


_role = click.option(
    "--role", "-r", type=RoleName(), required=True, help="Airflow's Op and User both mean operator."
)


def _which_user(command: options.F) -> options.F:
    by_name = click.option("--username", "-u", metavar="NAME", help="The user.")
    return by_name(click.option("--email", "-e", help="Or the user with this e-mail address.")(command))


def _password_options(command: options.F) -> options.F:
    typed = click.option("--password", "-p", help="By default it is asked for, or read from standard input.")
    made_up = click.option("--use-random-password", is_flag=True, help="Generate one, and print it.")
    return typed(made_up(command))


@click.group()
def users() -> None:
    """Manage who may log in, and their roles."""


@users.command("list")
@remote.airflow_output
@with_client
def list_users(client: Client) -> None:
    """List the users."""
    found = client.get_all("/users", "users")
    output.result(found)
    output.records(map(_record, found))
    output.table(["User", "Role", "Name", "E-mail", "Last login (UTC)"], map(_row, found))


def _record(user: Json) -> Json:
    role = "Op" if user["role"] == Role.OPERATOR else user["role"].capitalize()
    return {name: user[name] for name in ("username", "email", "first_name", "last_name")} | {"roles": [role]}


def _row(user: Json) -> list[str]:
    name = " ".join(filter(None, [user["first_name"], user["last_name"]]))
    return [
        user["username"],
        user["role"],
        name,
        user["email"],
        formatting.when(user["last_login_at"], "UTC"),
    ]


@users.command()
@click.option("--username", "-u", metavar="NAME", required=True, help="The name to log in with.")
@_role
@click.option("--firstname", "-f", "first_name", help="Shown in lists.")
@click.option("--lastname", "-l", "last_name", help="Shown in lists.")
@click.option("--email", "-e", help="Shown in lists.")
@_password_options
@with_client
def create(client: Client, password: str | None, use_random_password: bool, **fields: str | None) -> None:
    """Add a user."""
    password = _new_password(password, generate=use_random_password)
    user = client.send("POST", "/users", {**fields, "password": password})
    _report(
        user, f"Created the {user['role']} {user['username']}.", password if use_random_password else None
    )


@users.command()
@_which_user
@with_client
def delete(client: Client, username: str | None, email: str | None) -> None:
    """Delete a user, with their logins and tokens."""
    user = _find(client, username, email)
    client.send("DELETE", _path(user["username"]))
    _report(user, f"Deleted {user['username']}.")


@users.command("reset-password")
@_which_user
@_password_options
@with_client
def reset_password(
    client: Client, username: str | None, email: str | None, password: str | None, use_random_password: bool
) -> None:
    """Set a user's password, and end their logins and tokens."""
    name = _find(client, username, email)["username"]
    password = _new_password(password, generate=use_random_password)
    user = client.send("PATCH", _path(name), {"password": password})
    done = f"Set the password of {name}, and ended their logins and tokens."
    _report(user, done, password if use_random_password else None)


@users.command("set-role")
@_which_user
@_role
@with_client
def set_role(client: Client, username: str | None, email: str | None, role: str) -> None:
    """Change a user's role."""
    user = client.send("PATCH", _path(_find(client, username, email)["username"]), {"role": role})
    _report(user, f"The role of {user['username']} is now {role}.")


def _path(username: str) -> str:
    return remote.named_path("users", username)


def _find(client: Client, username: str | None, email: str | None) -> Json:
    if bool(username) == bool(email):
        raise click.UsageError("Give either --username or --email.")
    if username:
        return client.get(_path(username))
    found = client.get_all("/users", "users", email=email)
    if not found:
        raise SlipstreamError(f"no user has the address {email!r}")
    if len(found) > 1:
        names = ", ".join(user["username"] for user in found)
        raise SlipstreamError(f"several users have the address {email!r} ({names}); use --username")
    return found[0]


def _new_password(given: str | None, *, generate: bool) -> str:
    if generate and given is not None:
        raise click.UsageError("Give either --password or --use-random-password.")
    if generate:
        return secrets.token_urlsafe(15)
    if given is not None:
        return given
    if sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    line = sys.stdin.buffer.readline(1 << 16).decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    if not line:
        raise SlipstreamError(
            "there is no password on standard input; pipe one, or add --use-random-password"
        )
    return line


def _report(user: Json, done: str, generated: str | None = None) -> None:
    output.result(user | ({"password": generated} if generated else {}))
    say(done, *([f"Password: {generated}"] if generated else []))
