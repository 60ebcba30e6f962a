"""Queries for tokens, of which only digests are stored. Every kind of login is a token."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

import asyncpg

from slipstream.common.errors import ConflictError, NotFoundError
from slipstream.core.access import Role, User
from slipstream.core.accounts import ADMIN, TokenKind
from slipstream.protocol.events import SCHEDULER, Change, about
from slipstream.store.postgres.db import Connection, Db, Pool
from slipstream.store.postgres.events import log_changes
from slipstream.store.reads.list_queries import Filter, Listing
from slipstream.store.tables import accounts

NAMED_TOKENS_AT_MOST = 1000  # for each user

_LIVE = """(
    SELECT id, digest, kind, token.name, account, least(token.role, account.role) AS role,
        token.created_at, last_used_at, expires_at
    FROM token LEFT JOIN account ON account.name = token.account
    WHERE expires_at IS NULL OR expires_at > now()
) live"""
_SHOWN = "id, kind, name, account, role, created_at, last_used_at, expires_at"

TOKENS = Listing(
    columns=_SHOWN,
    source=_LIVE,
    filters={
        "username": Filter(str, "account = $"),
        "kind": Filter(list[TokenKind], "kind = ANY($)"),
        "role_lte": Filter(Role, "role <= $"),
    },
    orders={name: name for name in ("id", "name", "last_used_at", "expires_at")} | {"username": "account"},
    identity="id",
)


class Login(NamedTuple):
    """What a token allows at the moment."""

    token_id: int
    kind: TokenKind
    user: User
    expires_at: datetime | None
    digest: bytes


class NewToken(NamedTuple):
    digest: bytes
    account: str
    name: str
    role: Role
    expires_at: datetime | None


async def use_token(db: Db, digest: bytes) -> Login | None:
    row = await db.fetchrow(
        f"""
        SELECT id, kind, account, role, expires_at, last_used_at > now() - interval '1 minute' AS is_noted
        FROM {_LIVE} WHERE digest = $1
        """,
        digest,
    )
    if row is None:
        return None
    if not row["is_noted"]:
        await db.execute(
            """
            UPDATE token SET last_used_at = now()
            WHERE id = (SELECT id FROM token WHERE id = $1 FOR UPDATE SKIP LOCKED)
            """,
            row["id"],
        )
    user = User(row["account"] or ADMIN, Role(row["role"]))
    return Login(row["id"], TokenKind(row["kind"]), user, row["expires_at"], digest)


async def is_good(db: Db, digest: bytes) -> bool:
    return bool(await db.fetchval(f"SELECT true FROM {_LIVE} WHERE digest = $1", digest))


async def roles_of(db: Db, token_ids: Collection[int]) -> dict[int, Role]:
    """Return the role of each of these tokens that is still valid."""
    rows = await db.fetch(f"SELECT id, role FROM {_LIVE} WHERE id = ANY($1)", token_ids)
    return {row["id"]: Role(row["role"]) for row in rows}


async def add_login(
    pool: Pool, digest: bytes, name: str, checked_hash: str, kind: TokenKind, lifetime: timedelta
) -> User | None:
    """None if the password has changed since it was checked."""
    async with pool.acquire() as connection, connection.transaction():
        role = await connection.fetchval(
            "UPDATE account SET last_login_at = now() WHERE name = $1 AND password_hash = $2 RETURNING role",
            *(name, checked_hash),
        )
        if role is None:
            return None
        await connection.execute(
            """
            WITH expired AS (
                DELETE FROM token
                WHERE id IN (SELECT id FROM token WHERE expires_at < now() FOR UPDATE SKIP LOCKED)
            )
            INSERT INTO token (digest, account, kind, last_used_at, expires_at)
            VALUES ($1, $2, $3, now(), now() + $4::interval)
            """,
            *(digest, name, kind, lifetime),
        )
        await log_changes(connection, [about("user", name, "logged_in", name)])
    return User(name, Role(role))


async def end_login(pool: Pool, login: Login) -> None:
    async with pool.acquire() as connection, connection.transaction():
        if await connection.fetchval("DELETE FROM token WHERE id = $1 RETURNING true", login.token_id):
            await log_changes(connection, [about("user", login.user.name, "logged_out", login.user.name)])


async def add_named_token(pool: Pool, maker: Login, new: NewToken) -> asyncpg.Record:
    async with accounts.changing(pool) as connection:
        if not await roles_of(connection, [maker.token_id]):
            raise ConflictError("this login has just ended")
        held = await TOKENS.count(connection, {"username": new.account, "kind": [TokenKind.API]})
        if held >= NAMED_TOKENS_AT_MOST:
            raise ConflictError(f"{new.account!r} has {held} tokens, which is the limit; revoke some")
        await accounts.get_account(connection, new.account)
        (row,) = await connection.fetch(
            f"""
            INSERT INTO token (digest, account, name, role, expires_at, kind)
            VALUES ($1, $2, $3, $4, $5, 'api') RETURNING {_SHOWN}
            """,
            *new,
        )
        await log_changes(connection, [_change(maker.user.name, "created", row)])
    return row


async def add_home_token(pool: Pool, digest: bytes, name: str) -> None:
    async with pool.acquire() as connection, connection.transaction():
        (row,) = await connection.fetch(
            f"""
            INSERT INTO token (digest, name, kind, role) VALUES ($1, $2, 'home', 'admin')
            RETURNING {_SHOWN}
            """,
            *(digest, name),
        )
        await log_changes(connection, [_change(SCHEDULER, "created", row)])


async def end_home_tokens(connection: Connection) -> None:
    ended = await connection.fetch(f"DELETE FROM token WHERE kind = 'home' RETURNING {_SHOWN}")
    await log_changes(connection, [_change(SCHEDULER, "revoked", row) for row in ended])


async def revoke(pool: Pool, user: User, token_id: int) -> None:
    """A user who is not an admin may revoke only their own tokens, and none with a higher role than their
    current login.
    """
    async with accounts.changing(pool) as connection:
        row = await connection.fetchrow(
            f"""
            DELETE FROM token WHERE id = (
                SELECT id FROM {_LIVE} WHERE id = $1 AND role <= $3 AND (account = $2 OR $3 = 'admin')
            ) RETURNING {_SHOWN}
            """,
            *(token_id, user.name, user.role),
        )
        if row is None:
            raise NotFoundError(f"there is no token {token_id}")
        await log_changes(connection, [_change(user.name, "revoked", row)])


def _change(actor: str, verb: str, token: asyncpg.Record) -> Change:
    subject = f"{token['id']}: {token['name'] or token['kind']} ({token['account'] or token['kind']})"
    return about("token", actor, verb, subject)
