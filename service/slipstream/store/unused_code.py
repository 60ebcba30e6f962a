"""Collecting stored files that nothing refers to.

A file is first noted as unused, and deleted by a later sweep that still finds it so. A scan that wants it
again takes the note back (`code.missing_digests`), and a parse that has just begun on it has time to finish.
"""

from collections.abc import AsyncIterator, Collection, Set
from datetime import timedelta

from slipstream.store.db import Db

_SNAPSHOTS_AT_ONCE = 20
_VERSIONS_AT_ONCE = 500
_FILES_AT_ONCE = 500


async def files_of(db: Db, snapshots: Collection[str]) -> list[str]:
    """The digests in these manifests, and their own."""
    rows = await db.fetch(
        """
        SELECT DISTINCT value FROM code, json_each_text(convert_from(content, 'UTF8')::json)
        WHERE digest = ANY($1)
        """,
        snapshots,
    )
    return [*snapshots, *(row["value"] for row in rows)]


async def current_files(db: Db) -> list[str]:
    return await files_of(db, await db.fetchval("SELECT ARRAY(SELECT snapshot FROM folder)"))


async def used_files(db: Db) -> AsyncIterator[list[str]]:
    """Those of the folder, of each run's snapshot and of each version, some at a time."""
    yield await current_files(db)
    snapshots = [""]
    while snapshots := await _snapshots_after(db, snapshots[-1]):
        yield await files_of(db, snapshots)
    version = 0
    while version is not None:
        ((version, digests),) = await db.fetch(
            """
            WITH page AS (SELECT id, program FROM dag_version WHERE id > $1 ORDER BY id LIMIT $2)
            SELECT (SELECT max(id) FROM page),
                ARRAY(SELECT DISTINCT value FROM page, json_each_text(program::json -> 'sources'))
            """,
            *(version, _VERSIONS_AT_ONCE),
        )
        yield digests


async def _snapshots_after(db: Db, after: str) -> list[str]:
    """It skips through the index, so it costs the same however many runs share one."""
    rows = await db.fetch(
        """
        WITH RECURSIVE found(snapshot) AS (
            SELECT min(snapshot) FROM run WHERE snapshot > $1
            UNION ALL
            SELECT (SELECT min(snapshot) FROM run WHERE snapshot > found.snapshot) FROM found
            WHERE snapshot IS NOT NULL
        )
        SELECT snapshot FROM found WHERE snapshot IS NOT NULL LIMIT $2
        """,
        *(after, _SNAPSHOTS_AT_ONCE),
    )
    return [row["snapshot"] for row in rows]


async def sweep(db: Db, used: Set[str], grace: timedelta, after: str) -> str | None:
    """The page after a digest. Returns its last, unless there was no page."""
    page: list[str] = await db.fetchval(
        "SELECT ARRAY(SELECT digest FROM code WHERE digest > $1 ORDER BY digest LIMIT $2)",
        after,
        _FILES_AT_ONCE,
    )
    await db.execute(
        """
        WITH changing AS (
            SELECT digest, digest = ANY($2) AS is_used, unused_since FROM code
            WHERE digest = ANY($1) AND CASE WHEN digest = ANY($2) THEN unused_since IS NOT NULL
                ELSE coalesce(unused_since < now() - $3::interval, true) END
            FOR UPDATE SKIP LOCKED
        ), noted AS (
            UPDATE code SET unused_since = CASE WHEN NOT is_used THEN now() END FROM changing
            WHERE code.digest = changing.digest AND (is_used OR changing.unused_since IS NULL)
        )
        DELETE FROM code
        WHERE digest = ANY(ARRAY(SELECT digest FROM changing WHERE NOT is_used AND unused_since IS NOT NULL))
            AND digest NOT IN (SELECT snapshot FROM folder)
        """,
        *(page, [digest for digest in page if digest in used], grace),
    )
    return page[-1] if page else None
