"""Users. Only hashes of their passwords are stored."""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

import asyncpg

from slipstream.common.errors import ConflictError, NotFoundError
from slipstream.core.access import Role
from slipstream.protocol.events import Change, about
from slipstream.store.postgres.db import Connection, Db, Pool
from slipstream.store.postgres.events import log_changes
from slipstream.store.reads.list_queries import Filter, Listing, patterns

_SHOWN = "name, role, first_name, last_name, email, created_at, last_login_at"

USERS = Listing(
    columns=_SHOWN,
    source="account",
    filters={
        **patterns(username="name"),
        "role": Filter(Role, "role = $"),
        "email": Filter(str, "lower(email) = lower($)"),
    },
    orders={"username": "name", "role": "role", "created_at": "created_at", "last_login_at": "last_login_at"},
    identity="name",
)


class NewAccount(NamedTuple):
    name: str
    password_hash: str
    role: Role
    first_name: str | None = None
    last_name: str | None = None
    email: str | None = None


@contextlib.asynccontextmanager
async def changing(pool: Pool) -> AsyncIterator[Connection]:
    """Open a transaction during which no other one changes a user or logs one in, so that its checks stay
    true.
    """
    async with pool.acquire() as connection, connection.transaction():
        await connection.execute("LOCK TABLE account IN SHARE ROW EXCLUSIVE MODE")
        yield connection


async def get_account(db: Db, name: str) -> asyncpg.Record:
    if row := await db.fetchrow(f"SELECT {_SHOWN} FROM account WHERE name = $1", name):
        return row
    raise NotFoundError(f"there is no user {name!r}")


async def has_accounts(db: Db) -> bool:
    return bool(await db.fetchval("SELECT EXISTS (SELECT FROM account)"))


async def password_hash(db: Db, name: str) -> str | None:
    stored: str | None = await db.fetchval("SELECT password_hash FROM account WHERE name = $1", name)
    return stored


# Call the following functions inside `changing`.


async def add_account(connection: Connection, actor: str, new: NewAccount) -> None:
    if taken := await connection.fetchval("SELECT name FROM account WHERE lower(name) = lower($1)", new.name):
        raise ConflictError(f"the user {taken!r} exists already")
    await connection.execute("INSERT INTO account VALUES ($1, $2, $3, $4, $5, $6)", *new)
    await log_changes(
        connection, [about("user", actor, "created", new.name), _made(actor, new.name, new.role)]
    )


async def set_role(connection: Connection, actor: str, name: str, role: Role) -> None:
    if (await get_account(connection, name))["role"] != role:
        await _refuse_if_last_admin(connection, name)
        await connection.execute("UPDATE account SET role = $2 WHERE name = $1", name, role)
        await log_changes(connection, [_made(actor, name, role)])


async def reset_password(connection: Connection, actor: str, name: str, hashed: str) -> None:
    """Ends every token of the user's, since whoever had the old password may have made some."""
    await get_account(connection, name)
    await connection.execute("UPDATE account SET password_hash = $2 WHERE name = $1", name, hashed)
    await connection.execute("DELETE FROM token WHERE account = $1", name)
    await log_changes(connection, [about("user", actor, "password_reset", name)])


async def change_password(connection: Connection, name: str, old: str, new: str, *, kept_token: int) -> None:
    """Apply a user's own change from one password hash to another.

    It ends their other logins, but no API token.
    """
    statement = "UPDATE account SET password_hash = $3 WHERE name = $1 AND password_hash = $2 RETURNING true"
    if not await connection.fetchval(statement, name, old, new):
        raise ConflictError("the password has just been changed by another request")
    await connection.execute(
        "DELETE FROM token WHERE account = $1 AND kind <> 'api' AND id <> $2", name, kept_token
    )
    await log_changes(connection, [about("user", name, "password_changed", name)])


async def delete_account(connection: Connection, actor: str, name: str) -> None:
    await get_account(connection, name)
    await _refuse_if_last_admin(connection, name)
    await connection.execute("DELETE FROM account WHERE name = $1", name)
    await log_changes(connection, [about("user", actor, "deleted", name)])


async def _refuse_if_last_admin(connection: Connection, name: str) -> None:
    if await connection.fetchval("SELECT every(name = $1) FROM account WHERE role = 'admin'", name):
        raise ConflictError(f"{name!r} is the only admin; make another user an admin first")


def _made(actor: str, name: str, role: Role) -> Change:
    return about("user", actor, f"made_{role}", name)
