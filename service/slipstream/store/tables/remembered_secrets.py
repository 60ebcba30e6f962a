"""Stores the secrets that stay masked because history may contain them, and reads that history."""

from collections.abc import AsyncIterator, Collection, Mapping
from datetime import timedelta
from typing import Any

from slipstream.protocol.events import SCHEDULER, Change
from slipstream.store.postgres.db import Connection, Db, Pool
from slipstream.store.postgres.events import log_changes

REMEMBERED = Change("secret", SCHEDULER, "", "remembered")
FORGOTTEN = Change("secret", SCHEDULER, "", "forgotten")
NOT_FORGOTTEN = Change("secret", SCHEDULER, "", "not_forgotten")
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1000, 1 << 20
# These texts are stored unmasked, and are masked only when shown. Each table maps to its key columns and its
# text columns.
_HISTORY = {
    "xcom": ("instance, key", "key, value"),
    "xcom_item": ("instance, position", "value"),
    "run": ("id", "conf, note, ending"),
    "task_instance": ("id", "note, error"),
    "attempt": ("id", "error"),
    "callback_result": ("job, kind, position", "error"),
    "backfill": ("id", "conf"),
    "question": ("instance, try_number", "answer"),
    "asset": ("id", "name, uri, extra"),
    "asset_event": ("id", "name, uri, extra"),
    "dag_version": ("id", "spec"),
    "event": ("id", "detail"),
    "webhook_delivery": ("id", "payload"),
}


async def remember(connection: Connection, sealed: Mapping[str, str]) -> bool:
    """Store encrypted secrets by fingerprint, and return whether any is new, in which case the caller logs
    REMEMBERED.

    Call `lock_for_writing` first.
    """
    is_new: bool = await connection.fetchval(
        """
        WITH written AS (
            INSERT INTO remembered_secret (fingerprint, sealed) SELECT * FROM unnest($1::text[], $2::text[])
            ON CONFLICT (fingerprint) DO UPDATE SET seen_at = now() RETURNING id
        )
        SELECT max(id) > (SELECT coalesce(max(id), 0) FROM remembered_secret) FROM written
        """,
        *(list(sealed), list(sealed.values())),
    )
    return is_new


async def remembered_after(db: Db, last_id: int) -> dict[int, str]:
    rows = await db.fetch("SELECT id, sealed FROM remembered_secret WHERE id > $1", last_id)
    return {row["id"]: row["sealed"] for row in rows}


async def unseen_for(db: Db, age: timedelta) -> dict[int, str]:
    rows = await db.fetch(
        "SELECT id, sealed FROM remembered_secret WHERE seen_at < now() - $1::interval", age
    )
    return {row["id"]: row["sealed"] for row in rows}


async def settle(
    connection: Connection, found: Collection[int], unused: Collection[int], age: timedelta
) -> None:
    """Mark the `found` secrets as seen, and delete the `unused` ones. Call `lock_for_writing` first.

    A secret that a task has used during the search has a newer `seen_at` by now, and is kept.
    """
    await connection.execute("UPDATE remembered_secret SET seen_at = now() WHERE id = ANY($1)", found)
    if await connection.fetch(
        "DELETE FROM remembered_secret WHERE id = ANY($1) AND seen_at < now() - $2::interval RETURNING id",
        *(unused, age),
    ):
        await log_changes(connection, [FORGOTTEN])


async def forget(connection: Connection, fingerprints: Collection[str]) -> bool:
    """Delete secrets, and return whether any was stored, in which case the caller logs FORGOTTEN.

    Call `lock_for_writing` first.
    """
    query = "DELETE FROM remembered_secret WHERE fingerprint = ANY($1) RETURNING id"
    return bool(await connection.fetch(query, fingerprints))


async def history_texts(pool: Pool) -> AsyncIterator[str]:
    """Yield the texts of the history one page at a time, with each page's texts joined."""
    for table, (key, texts) in _HISTORY.items():
        size = " + ".join(f"coalesce(octet_length({column}), 0)" for column in texts.split(", "))
        places = ", ".join(f"${number}" for number in range(1, key.count(",") + 2))
        last: list[Any] = []
        while rows := await pool.fetch(
            f"""
            SELECT {key}, concat_ws(' ', {texts}) FROM (
                SELECT *, sum({size}) OVER (ORDER BY {key}) - ({size}) AS bytes_before FROM (
                    SELECT * FROM {table} WHERE {f"({key}) > ({places})" if last else "true"}
                    ORDER BY {key} LIMIT {_ROWS_AT_ONCE}
                ) page
            ) sized WHERE bytes_before < {_BYTES_AT_ONCE} ORDER BY {key}
            """,
            *last,
        ):
            *last, _ = rows[-1]
            yield " ".join(row[-1] for row in rows)


async def shown_files(db: Db) -> list[str]:
    """The digests of the source files of all versions."""
    rows = await db.fetch(
        "SELECT DISTINCT value FROM dag_version, json_each_text(program::json -> 'sources')"
    )
    return [row[0] for row in rows]
