"""Brings the schema up to date. Safe when several servers start at once."""

from collections.abc import Collection
from pathlib import Path

import asyncpg

from slipstream.common.errors import SlipstreamError
from slipstream.store.postgres.db import Connection

LOCK = 0x511B_0001
_IN_WHEEL = Path(__file__).with_name("migrations")
FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[4] / "migrations"


def known_migrations() -> list[str]:
    return sorted(script.stem for script in FOLDER.glob("*.sql"))


async def has_table(connection: Connection, name: str) -> bool:
    query = "SELECT true FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1"
    return bool(await connection.fetchval(query, name))


async def applied_migrations(connection: Connection) -> list[str]:
    """Changes nothing, and refuses the database of a newer release."""
    if not await has_table(connection, "migration"):
        return []
    applied = sorted(row["name"] for row in await connection.fetch("SELECT name FROM migration"))
    if unknown := set(applied).difference(known_migrations()):
        raise SlipstreamError(
            f"the database was last used by a newer Slipstream (migration {max(unknown)}). Nothing was "
            "changed. Install that release or a later one. To go back to this one, restore a backup from "
            "before the upgrade into an empty database, with `slipstream db restore`"
        )
    return applied


async def migrate(connection: Connection, only: Collection[str] | None = None) -> None:
    """`only` names the migrations of an earlier schema to stop at."""
    encoding = await connection.fetchval("SHOW server_encoding")
    if encoding != "UTF8":
        raise SlipstreamError(f"the database's encoding is {encoding}; create one with ENCODING 'UTF8'")
    if await connection.fetchval("SHOW transaction_read_only") == "on":
        raise SlipstreamError(
            "the database is read-only: it is a standby, or default_transaction_read_only is on for the "
            "server, the database or the role"
        )
    try:
        async with connection.transaction():
            await _apply(connection, [name for name in known_migrations() if only is None or name in only])
    except asyncpg.PostgresError as error:
        raise SlipstreamError(f"cannot set up the database: {error.args[0]}") from error


async def _apply(connection: Connection, names: list[str]) -> None:
    await connection.execute("SELECT pg_advisory_xact_lock($1)", LOCK)
    applied = await applied_migrations(connection)
    # IF NOT EXISTS would demand the right to create schemas even when there is nothing to do.
    if not await connection.fetchval("SELECT to_regnamespace('slipstream') IS NOT NULL"):
        await connection.execute("CREATE SCHEMA slipstream")
    await connection.execute("CREATE TABLE IF NOT EXISTS migration (name text PRIMARY KEY)")
    for name in names:
        if name not in applied:
            await connection.execute((FOLDER / f"{name}.sql").read_text(encoding="utf-8"))
            await connection.execute("INSERT INTO migration VALUES ($1)", name)
