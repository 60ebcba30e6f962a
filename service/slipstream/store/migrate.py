"""Brings the schema up to date. Safe when several servers start at once."""

from pathlib import Path

import asyncpg

from slipstream.core.errors import SlipstreamError
from slipstream.store.db import Connection

_LOCK = 0x511B_0001
_IN_WHEEL = Path(__file__).with_name("migrations")
FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "migrations"


async def migrate(connection: Connection) -> None:
    encoding = await connection.fetchval("SHOW server_encoding")
    if encoding != "UTF8":
        raise SlipstreamError(f"the database's encoding is {encoding}; create one with ENCODING 'UTF8'")
    try:
        async with connection.transaction():
            await _apply(connection, sorted(FOLDER.glob("*.sql")))
    except asyncpg.PostgresError as error:
        raise SlipstreamError(f"cannot set up the database: {error.args[0]}") from error


async def _apply(connection: Connection, scripts: list[Path]) -> None:
    await connection.execute("SELECT pg_advisory_xact_lock($1)", _LOCK)
    # IF NOT EXISTS would demand the right to create schemas even when there is nothing to do.
    if not await connection.fetchval("SELECT to_regnamespace('slipstream') IS NOT NULL"):
        await connection.execute("CREATE SCHEMA slipstream")
    await connection.execute("CREATE TABLE IF NOT EXISTS migration (name text PRIMARY KEY)")
    applied = {row["name"] for row in await connection.fetch("SELECT name FROM migration")}
    if unknown := applied - {script.stem for script in scripts}:
        raise SlipstreamError(
            f"the database was last used by a newer Slipstream (migration {max(unknown)}); upgrade this one"
        )
    for script in scripts:
        if script.stem not in applied:
            await connection.execute(script.read_text(encoding="utf-8"))
            await connection.execute("INSERT INTO migration VALUES ($1)", script.stem)
