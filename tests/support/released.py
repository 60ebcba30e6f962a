"""The schema of the first release, for tests of upgrades."""

import asyncpg

from slipstream.store.migrate import FOLDER


async def released_database(url):
    """Makes it in an empty database, and returns a connection."""
    connection = await asyncpg.connect(url, server_settings={"search_path": "slipstream"})
    await connection.execute("CREATE SCHEMA slipstream; CREATE TABLE migration (name text PRIMARY KEY)")
    for name in ("0001_initial", "0002_secrets"):
        await connection.execute((FOLDER / f"{name}.sql").read_text())
        await connection.execute("INSERT INTO migration VALUES ($1)", name)
    return connection
