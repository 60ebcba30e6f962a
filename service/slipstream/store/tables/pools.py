"""Queries for pools and the task instances that use them."""

import asyncio
from collections.abc import Collection
from typing import NamedTuple

from slipstream.core import bulk_changes
from slipstream.store.postgres.db import Connection, Db
from slipstream.store.postgres.events import log_changes
from slipstream.store.reads.list_queries import Filter, Listing, patterns

DEFAULT_POOL = "default_pool"

POOLS = Listing(
    columns="name, slots, description",
    source="pool",
    filters={"name": Filter(str, "name = $"), **patterns(pool_name="name")},
    orders={"id": "name", "name": "name", "pool": "name", "slots": "slots"},
    identity="name",
)


class PoolEntry(NamedTuple):
    slots: int
    description: str | None


async def pool_sizes(db: Db) -> dict[str, int]:
    return {row["name"]: row["slots"] for row in await db.fetch("SELECT name, slots FROM pool")}


async def pool_names(db: Db, beginning: str, limit: int) -> list[str]:
    rows = await db.fetch("SELECT name FROM pool ORDER BY NOT name ^@ $1 LIMIT $2", beginning, limit)
    return [row["name"] for row in rows]


async def change_pools(
    connection: Connection, actor: str, names: Collection[str], edit: bulk_changes.Edit[PoolEntry]
) -> dict[str, PoolEntry]:
    async with connection.transaction():
        await connection.execute("LOCK pool IN SHARE ROW EXCLUSIVE MODE")  # writers take turns; readers go on
        rows = await connection.fetch("SELECT name, slots, description FROM pool WHERE name = ANY($1)", names)
        before = {name: PoolEntry(*rest) for name, *rest in rows}
        await asyncio.to_thread(edit, after := dict(before))
        if written := bulk_changes.written(before, after):
            await connection.execute(
                """
                INSERT INTO pool SELECT * FROM unnest($1::text[], $2::integer[], $3::text[])
                ON CONFLICT (name) DO UPDATE SET slots = excluded.slots, description = excluded.description
                """,
                written.keys(),
                *zip(*written.values(), strict=True),
            )
        await connection.execute("DELETE FROM pool WHERE name = ANY($1)", before.keys() - after.keys())
        await log_changes(connection, bulk_changes.changes("pool", actor, before, after))
    return after


async def active_tasks(db: Db) -> list[tuple[int, str, str, int]]:
    """(version, task id, state, how many) of the task instances that use a pool or wait for one."""
    rows = await db.fetch(
        """
        SELECT version, task_id,
            CASE WHEN attempt IS NULL OR ti.state IN ('deferred', 'queued') THEN ti.state ELSE 'running' END,
            count(*)
        FROM run JOIN task_instance ti ON ti.run = run.id
        WHERE run.state = 'running' AND (attempt IS NOT NULL OR ti.state IN ('scheduled', 'deferred'))
        GROUP BY 1, 2, 3
        """
    )
    return [(row[0], row[1], row[2], row[3]) for row in rows]
