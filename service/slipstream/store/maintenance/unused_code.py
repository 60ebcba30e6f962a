"""Garbage-collects stored files that nothing refers to.

A file is first marked as unused, and is deleted by a later sweep that still finds it unused. A scan that
needs it again removes the mark (`files.missing_digests`), and a parse that has just begun on it has time to
finish. Files encrypted with another key are left alone, since that key's snapshots cannot be read.
"""

from collections.abc import AsyncIterator, Iterable, Set
from datetime import timedelta

from slipstream.core.dag import snapshots
from slipstream.store.encryption.cipher import Cipher
from slipstream.store.postgres.db import Db
from slipstream.store.tables.files import read_files

_SNAPSHOTS_AT_ONCE = 20
_NODES_AT_ONCE = 20
_VERSIONS_AT_ONCE = 500
_FILES_AT_ONCE = 500


async def _parts_of(db: Db, cipher: Cipher, roots: Iterable[str], visited: set[str]) -> list[str]:
    """The digests of these snapshots' nodes and files. Nodes that have been `visited` are passed over."""
    found, waiting = [], set(roots) - visited
    while waiting:
        visited.update(page := [waiting.pop() for _ in range(min(len(waiting), _NODES_AT_ONCE))])
        files, children = snapshots.below((await read_files(db, cipher, page)).values())
        found += [*page, *(digest for _, digest in files)]
        waiting |= set(children) - visited
    return found


async def _current_roots(db: Db) -> list[str]:
    return [row["snapshot"] for row in await db.fetch("SELECT snapshot FROM folder")]


async def current_files(db: Db, cipher: Cipher) -> list[str]:
    return await _parts_of(db, cipher, await _current_roots(db), set())


async def used_files(db: Db, cipher: Cipher) -> AsyncIterator[list[str]]:
    """Yield, in batches, the digests that the DAG folder, the runs' snapshots and the DAG versions use."""
    visited = set[str]()
    yield await _parts_of(db, cipher, await _current_roots(db), visited)
    roots = [""]
    while roots := await _snapshots_after(db, roots[-1]):
        yield await _parts_of(db, cipher, roots, visited)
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
    """Return the next distinct snapshots.

    The query skips through the index, so its cost ignores how many runs share one.
    """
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


async def sweep(db: Db, cipher: Cipher, used: Set[str], grace: timedelta, after: str) -> str | None:
    """Sweep the page of files after the digest `after`.

    Returns the page's last digest, or None if it was empty.
    """
    page: list[str] = await db.fetchval(
        "SELECT ARRAY(SELECT digest FROM code WHERE key_id = $1 AND digest > $2 ORDER BY digest LIMIT $3)",
        *(cipher.key_id, after, _FILES_AT_ONCE),
    )
    await db.execute(
        """
        WITH changing AS (
            SELECT digest, digest = ANY($2) AS is_used, unused_since FROM code
            WHERE key_id = $4 AND digest = ANY($1) AND CASE
                WHEN digest = ANY($2) THEN unused_since IS NOT NULL
                ELSE coalesce(unused_since < now() - $3::interval, true) END
            FOR UPDATE SKIP LOCKED
        ), noted AS (
            UPDATE code SET unused_since = CASE WHEN NOT is_used THEN now() END FROM changing
            WHERE key_id = $4 AND code.digest = changing.digest AND (is_used OR changing.unused_since IS NULL)
        )
        DELETE FROM code
        WHERE digest = ANY(ARRAY(SELECT digest FROM changing WHERE NOT is_used AND unused_since IS NOT NULL))
            AND key_id = $4 AND digest NOT IN (SELECT snapshot FROM folder)
        """,
        *(page, [digest for digest in page if digest in used], grace, cipher.key_id),
    )
    return page[-1] if page else None
