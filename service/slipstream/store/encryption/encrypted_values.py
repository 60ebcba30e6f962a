"""Lists and discards the encrypted values that become unreadable if the key is lost.

A key is tested on them before migrating, so these queries must also work on the released schema.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from slipstream.store.postgres.db import Connection, Db
from slipstream.store.postgres.migrate import applied_migrations, has_table

# No key decrypts this placeholder, so the try fails when it resumes. An empty value would restart the task
# from its beginning.
_FORGOTTEN = "forgotten"

_SETTINGS = "SELECT kind, id, key, sealed FROM setting"
_REMEMBERED = "SELECT 'masked secret', id, id::text, sealed FROM remembered_secret"
_WEBHOOKS = "SELECT 'webhook', id, id::text, sealed FROM webhook"
# Each branch has a partial index, so that a long history is not read.
_WAITS = f"""
SELECT 'waiting task', ti.id, concat_ws('/', dag_id, run_id, task_id), resume FROM (
    SELECT id, dag_id, run_id FROM run WHERE state = 'running'
    UNION ALL SELECT id, dag_id, run_id FROM run WHERE state = 'queued' AND backfill IS NULL
    UNION ALL SELECT id, dag_id, run_id FROM run WHERE state = 'queued' AND backfill IS NOT NULL
) active, LATERAL (
    SELECT id, task_id, resume FROM task_instance WHERE run = active.id AND resume <> '{_FORGOTTEN}' OFFSET 0
) ti
"""
_FORGETTING = {
    **dict.fromkeys(("variable", "connection"), "DELETE FROM setting WHERE id = $1 AND sealed = $2"),
    "waiting task": f"UPDATE task_instance SET resume = '{_FORGOTTEN}' WHERE id = $1 AND resume = $2",
    "webhook": "DELETE FROM webhook WHERE id = $1 AND sealed = $2",
    "masked secret": "DELETE FROM remembered_secret WHERE id = $1 AND sealed = $2",
}


class Sealed(NamedTuple):
    kind: Literal["variable", "connection", "waiting task", "masked secret", "webhook"]
    id: int
    name: str
    text: str


async def settings_and_waits(db: Db) -> list[Sealed]:
    return [Sealed(*row) for row in await db.fetch(f"{_SETTINGS} UNION ALL {_WAITS}")]


async def sealed_webhooks(db: Db) -> list[Sealed]:
    return [Sealed(*row) for row in await db.fetch(_WEBHOOKS)]


async def all_sealed(connection: Connection) -> list[Sealed]:
    if not await applied_migrations(connection):
        return []
    found = await settings_and_waits(connection)
    if await has_table(connection, "remembered_secret"):
        found += (Sealed(*row) for row in await connection.fetch(_REMEMBERED))
    if await has_table(connection, "webhook"):
        found += await sealed_webhooks(connection)
    return found


async def forget(connection: Connection, lost: Sequence[Sealed]) -> None:
    """Discard these values, except those that have been rewritten since they were read."""
    for one in lost:
        await connection.execute(_FORGETTING[one.kind], one.id, one.text)
