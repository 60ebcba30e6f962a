"""Variables and connections, as they are stored: encrypted."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from slipstream.store.postgres.db import Connection, Db
from slipstream.store.reads.list_queries import Listing, patterns

_WRITE_LOCK = 0x511B_5EC2
_COLUMNS = "kind, key, conn_type, description, sealed"


class Row(NamedTuple):
    kind: str
    key: str
    conn_type: str | None
    description: str | None
    sealed: str


def _listing(kind: str, pattern: str, **orders: str) -> Listing:
    return Listing(
        columns=_COLUMNS,
        source=f"(SELECT * FROM setting WHERE kind = '{kind}') setting",
        filters=patterns(**{pattern: "key"}),
        orders={"id": "id", "description": "description", "team_name": "id", **orders},
        identity="id",
    )


VARIABLES = _listing("variable", "variable_key", key="key", is_encrypted="id")
CONNECTIONS = _listing(
    "connection", "connection_id", connection_id="key", conn_id="key", conn_type="conn_type"
)


async def read_setting(db: Db, kind: str, key: str) -> Row | None:
    row = await db.fetchrow(f"SELECT {_COLUMNS} FROM setting WHERE kind = $1 AND key = $2", kind, key)
    return Row(*row) if row else None


async def read_settings(db: Db, kind: str, keys: Collection[str] | None) -> list[Row]:
    """With None for `keys`, return all rows of this kind."""
    if keys is None:
        rows = await db.fetch(f"SELECT {_COLUMNS} FROM setting WHERE kind = $1 ORDER BY key", kind)
    else:
        rows = await db.fetch(f"SELECT {_COLUMNS} FROM setting WHERE kind = $1 AND key = ANY($2)", kind, keys)
    return [Row(*row) for row in rows]


async def setting_keys(db: Db, kind: str, beginning: str, limit: int) -> list[str]:
    query = "SELECT key FROM setting WHERE kind = $1 ORDER BY NOT key ^@ $2 LIMIT $3"
    return [row["key"] for row in await db.fetch(query, kind, beginning, limit)]


async def variable_keys(db: Db, prefix: str) -> list[str]:
    query = "SELECT key FROM setting WHERE kind = 'variable' AND key ^@ $1 ORDER BY key"
    return [row["key"] for row in await db.fetch(query, prefix)]


async def settings_named(db: Db, keys: Collection[str]) -> list[Row]:
    return [Row(*row) for row in await db.fetch(f"SELECT {_COLUMNS} FROM setting WHERE key = ANY($1)", keys)]


async def all_settings(db: Db) -> list[Row]:
    return [Row(*row) for row in await db.fetch(f"SELECT {_COLUMNS} FROM setting")]


async def lock_for_writing(connection: Connection) -> str | None:
    """Lock out other writers until the transaction ends.

    Returns a stored value, if any, on which to test the key.
    """
    await connection.execute("SELECT pg_advisory_xact_lock($1)", _WRITE_LOCK)
    sealed: str | None = await connection.fetchval(
        "(SELECT sealed FROM setting ORDER BY id LIMIT 1) "
        "UNION ALL (SELECT sealed FROM remembered_secret ORDER BY id LIMIT 1)"
    )
    return sealed


async def write_settings(db: Db, rows: Sequence[Row]) -> None:
    if rows:
        await db.execute(
            f"""
            INSERT INTO setting ({_COLUMNS})
            SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[])
            ON CONFLICT (key, kind) DO UPDATE
            SET (conn_type, description, sealed) = (excluded.conn_type, excluded.description, excluded.sealed)
            """,
            *zip(*rows, strict=True),
        )


async def delete_settings(db: Db, kind: str, keys: Collection[str]) -> None:
    if keys:
        await db.execute("DELETE FROM setting WHERE kind = $1 AND key = ANY($2)", kind, keys)
