"""Pools."""

from slipstream.core.events import about
from slipstream.store.db import Connection, Db
from slipstream.store.events import log_changes

DEFAULT_POOL = "default_pool"


async def pool_sizes(db: Db) -> dict[str, int]:
    return {row["name"]: row["slots"] for row in await db.fetch("SELECT name, slots FROM pool")}


async def add_pool(
    connection: Connection, actor: str, name: str, slots: int, description: str | None
) -> bool:
    statement = "INSERT INTO pool VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING true"
    return await _change(connection, actor, "created", statement, name, slots, description)


async def set_pool(
    connection: Connection, actor: str, name: str, slots: int, description: str | None
) -> bool:
    statement = "UPDATE pool SET slots = $2, description = $3 WHERE name = $1 RETURNING true"
    return await _change(connection, actor, "changed", statement, name, slots, description)


async def delete_pool(connection: Connection, actor: str, name: str) -> bool:
    return await _change(
        connection, actor, "deleted", "DELETE FROM pool WHERE name = $1 RETURNING true", name
    )


async def _change(
    connection: Connection, actor: str, verb: str, statement: str, name: str, *values: object
) -> bool:
    async with connection.transaction():
        if changed := bool(await connection.fetchval(statement, name, *values)):
            await log_changes(connection, [about("pool", actor, verb, name)])
    return changed


async def active_tasks(db: Db) -> list[tuple[int, str, str, int]]:
    """(version, task id, state, how many) of the task instances that use a pool or wait for one."""
    rows = await db.fetch(
        """
        SELECT version, task_id,
            CASE WHEN attempt IS NOT NULL AND ti.state <> 'deferred' THEN 'running' ELSE ti.state END,
            count(*)
        FROM run JOIN task_instance ti ON ti.run = run.id
        WHERE run.state = 'running' AND (attempt IS NOT NULL OR ti.state IN ('scheduled', 'deferred'))
        GROUP BY 1, 2, 3
        """
    )
    return [(row[0], row[1], row[2], row[3]) for row in rows]
