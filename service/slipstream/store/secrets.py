"""Variables and connections, as they are stored: encrypted."""

from collections.abc import Collection
from typing import NamedTuple

from slipstream.store.db import Connection, Db
from slipstream.store.querying import Filter, Listing, like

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
        filters={
            f"{pattern}_pattern": like("key"),
            f"{pattern}_prefix_pattern": Filter(str, "starts_with(key, $)"),
        },
        orders={"id": "id", "description": "description", **orders},
        identity="id",
    )


VARIABLES = _listing("variable", "variable_key", key="key")
CONNECTIONS = _listing(
    "connection", "connection_id", connection_id="key", conn_id="key", conn_type="conn_type"
)


async def read_setting(db: Db, kind: str, key: str) -> Row | None:
    row = await db.fetchrow(f"SELECT {_COLUMNS} FROM setting WHERE kind = $1 AND key = $2", kind, key)
    return Row(*row) if row else None


async def settings_named(db: Db, keys: Collection[str]) -> list[Row]:
    return [Row(*row) for row in await db.fetch(f"SELECT {_COLUMNS} FROM setting WHERE key = ANY($1)", keys)]


async def all_settings(db: Db) -> list[Row]:
    return [Row(*row) for row in await db.fetch(f"SELECT {_COLUMNS} FROM setting")]


async def take_turn_to_write(connection: Connection) -> str | None:
    """Until the transaction ends. Returns a stored value, if there is one, to try a key on."""
    await connection.execute("SELECT pg_advisory_xact_lock($1)", _WRITE_LOCK)
    sealed: str | None = await connection.fetchval("SELECT sealed FROM setting ORDER BY id LIMIT 1")
    return sealed


async def write_setting(db: Db, row: Row) -> None:
    await db.execute(
        f"""
        INSERT INTO setting ({_COLUMNS}) VALUES ($1, $2, $3, $4, $5)
        ON CONFLICT (key, kind) DO UPDATE SET conn_type = $3, description = $4, sealed = $5
        """,
        *row,
    )


async def delete_setting(db: Db, kind: str, key: str) -> None:
    await db.execute("DELETE FROM setting WHERE kind = $1 AND key = $2", kind, key)
