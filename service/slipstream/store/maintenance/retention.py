"""Finding and deleting history that is too old. Each statement looks at one page, which an index gives."""

import contextlib
from collections.abc import AsyncIterator, Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from slipstream.common.dates import INSTANT
from slipstream.core.dag.dag import Dag
from slipstream.core.retention import Cleaning
from slipstream.store.postgres.db import Connection, Db, Pool
from slipstream.store.tables.assets import key_is

RUNS_AT_ONCE = 200
ROWS_AT_ONCE = 200
EVENTS_AT_ONCE = 2_000

# The tries that may still write to their logs, or repeat a call.
_UNFINISHED_TRIES = """
    SELECT id, log FROM attempt WHERE state IS NULL
    UNION ALL
    SELECT attempt.id, log FROM run, LATERAL (
        SELECT id, try_number FROM task_instance WHERE run = run.id AND resume IS NOT NULL OFFSET 0
    ) ti, LATERAL (
        SELECT id, log FROM attempt WHERE instance = ti.id AND try_number = ti.try_number OFFSET 0
    ) attempt
    WHERE run.state = 'running'
"""

# CASE, so that the cheap tests come first and each subquery stays a lookup for one run.
EXPIRED_RUNS = f"""
    SELECT id, instances FROM run old WHERE id = ANY($1) AND CASE
        WHEN ended_at IS NULL OR ended_at >= $2 OR backfill IS NOT NULL THEN false
        -- Until the schedule is past its date, only the run itself keeps that tick from getting another.
        WHEN run_type IN ('scheduled', 'backfill') AND (date < $4) IS NOT TRUE THEN false
        -- The DAG's newest, and those that count towards pausing it.
        WHEN id = ANY(ARRAY(
            SELECT id FROM run WHERE dag_id = $3 AND ended_at IS NOT NULL AND run_type <> 'backfill'
            ORDER BY date DESC, id DESC LIMIT $6
        )) THEN false
        WHEN id = ANY(ARRAY(SELECT run FROM callback UNION SELECT run FROM attempt WHERE state IS NULL))
            THEN false
        WHEN EXISTS (SELECT FROM due_check WHERE run = old.id OFFSET 0) THEN false
        -- The task that triggered it may be waiting for it.
        WHEN made_by_job IS NOT NULL
            AND made_by_job = ANY(ARRAY(SELECT unnest(ARRAY[id, log]) FROM ({_UNFINISHED_TRIES}) tries))
            THEN false
        -- Runs look back to the one before, the scheduled one before and the last success. So a dated run
        -- goes only if a later one serves for all that it does, with no recent or coming run up to that one.
        WHEN logical_date IS NOT NULL AND (
            SELECT (old.date < $5 AND $5 <= heir.date) IS TRUE OR EXISTS (
                SELECT FROM run WHERE dag_id = $3 AND logical_date > old.date AND logical_date <= heir.date
                    AND (ended_at IS NULL OR ended_at >= $2 OR backfill IS NOT NULL)
            )
            FROM run heir WHERE dag_id = $3 AND logical_date > old.date
                AND (run_type <> 'manual' OR old.run_type = 'manual')
                AND (state = 'success' OR old.state <> 'success')
                AND (only_tasks IS NULL OR only_tasks @> old.only_tasks)
            ORDER BY logical_date LIMIT 1
        ) IS NOT FALSE THEN false
        -- A consumer takes its interval, and its events' sources, from the producers' runs.
        ELSE NOT EXISTS (
            SELECT FROM task_instance ti,
                LATERAL (SELECT id FROM asset_event WHERE source = ti.id OFFSET 0) made,
                LATERAL (SELECT run FROM asset_delivery WHERE event = made.id OFFSET 0) delivery
            WHERE ti.run = old.id AND (SELECT ended_at FROM run WHERE id = delivery.run) IS NULL OFFSET 0
        )
    END
"""


@contextlib.asynccontextmanager
async def batch(pool: Pool) -> AsyncIterator[Connection]:
    """Open a transaction whose plans read indexes in order.

    With poor statistics, Postgres would sort the whole history.
    """
    async with pool.acquire() as connection, connection.transaction():
        await connection.execute("SET LOCAL enable_sort = off; SET LOCAL enable_bitmapscan = off")
        yield connection


async def unfinished_logs(db: Db) -> set[str]:
    return {row[0] for row in await db.fetch(f"SELECT log::text FROM ({_UNFINISHED_TRIES}) tries")}


def _of_chosen_dags(ids: str, excluded: str) -> str:
    return f"({ids}::text[] IS NULL OR dag_id = ANY({ids})) AND dag_id <> ALL({excluded}::text[])"


async def next_dag(db: Db, cleaning: Cleaning, after: str) -> str | None:
    """Return the id of the next DAG that has a run with an old enough date."""
    dag_id: str | None = await db.fetchval(
        f"""
        SELECT dag_id FROM dag WHERE dag_id > $1 AND {_of_chosen_dags("$3", "$4")}
            AND (SELECT min(date) FROM run WHERE run.dag_id = dag.dag_id) < $2
        ORDER BY dag_id LIMIT 1
        """,
        *(after, cleaning.before, cleaning.dag_ids, cleaning.exclude_dag_ids),
    )
    return dag_id


class OldRun(NamedTuple):
    date: datetime
    key: int
    instances: int


async def old_runs(db: Db, dag_id: str, before: datetime, date: datetime | None, key: int) -> list[OldRun]:
    """Return the next page of old runs after the given date and key."""
    rows = await db.fetch(
        """
        SELECT date, id, instances FROM run
        WHERE dag_id = $1 AND date < $2 AND (date, id) > (coalesce($3::timestamptz, '-infinity'), $4)
        ORDER BY date, id LIMIT $5
        """,
        *(dag_id, before, date, key, RUNS_AT_ONCE),
    )
    return [OldRun(*row) for row in rows]


async def expired_runs(db: Db, dag: Dag, runs: Collection[int], before: datetime) -> dict[int, int]:
    """Return the runs that ended before `before` and are no longer needed, each with its number of task
    instances.
    """
    cursor = dag.last_tick.start if dag.last_tick else None
    coming = dag.next_tick.start if dag.next_tick else cursor and cursor + INSTANT
    newest = max(1, dag.spec.max_consecutive_failed_runs)
    rows = await db.fetch(EXPIRED_RUNS, runs, before, dag.dag_id, cursor, coming, newest)
    return {row["id"]: row["instances"] for row in rows}


async def lock_dag_against_deletion(connection: Connection, dag_id: str) -> None:
    """Keep the DAG from being deleted. Deletion also locks the DAG before its runs."""
    await connection.execute("SELECT FROM dag WHERE dag_id = $1 FOR KEY SHARE", dag_id)


async def lock_free_runs(connection: Connection, runs: Collection[int]) -> list[int]:
    """Lock these runs and return their keys, skipping those that another transaction has locked."""
    rows = await connection.fetch(
        "SELECT id FROM run WHERE id = ANY($1) ORDER BY id FOR UPDATE SKIP LOCKED", runs
    )
    return [row["id"] for row in rows]


class Table(NamedTuple):
    """`expired` is a condition on the row `old`, in which $1 is the time."""

    name: str
    expired: str
    has_dags: bool = True


BACKFILLS = Table("backfill", "completed_at < $1")
DROPPED_TICKS = Table("dropped_ticks", "at < $1")
# Tasks read an asset's newest event, however old it is.
ASSET_EVENTS = Table(
    "asset_event",
    f"""
    at < $1 AND source IS NULL AND NOT EXISTS (SELECT FROM asset_delivery WHERE event = old.id OFFSET 0)
    AND NOT EXISTS (
        SELECT FROM unnest(keys) own(name) WHERE NOT EXISTS (
            SELECT FROM asset_event_key WHERE {key_is("own.name")} AND event > old.id OFFSET 0
        )
    )
    """,
    has_dags=False,
)
# A version's age counts from when the next version replaced it. For a while after that, a run that uses it
# may still be in the course of being created.
VERSIONS = Table(
    "dag_version",
    """
    (
        SELECT created_at FROM dag_version WHERE dag_id = old.dag_id AND number > old.number
        ORDER BY number LIMIT 1
    ) < least($1, now() - interval '1 hour')
    AND NOT EXISTS (SELECT FROM run WHERE version = old.id OFFSET 0)
    AND NOT EXISTS (SELECT FROM earlier_version WHERE version = old.id OFFSET 0)
    """,
)


async def prune_rows(db: Db, table: Table, cleaning: Cleaning, after: int) -> tuple[int, int | None]:
    """Prune the page of rows after the id `after`.

    Returns how many were expired, and the page's last id or None if it was empty.
    """
    chosen = [cleaning.dag_ids, cleaning.exclude_dag_ids] if table.has_dags else []
    expired = f"""
        SELECT id FROM {table.name} old WHERE id = ANY(ARRAY(SELECT id FROM page)) AND {table.expired}
        {f"AND {_of_chosen_dags('$3', '$4')}" if chosen else ""}
    """
    if not cleaning.dry_run:
        expired = (
            f"DELETE FROM {table.name} WHERE id = ANY(ARRAY({expired} FOR UPDATE SKIP LOCKED)) RETURNING id"
        )
    (row,) = await db.fetch(
        f"""
        WITH page AS (SELECT id FROM {table.name} WHERE id > $2 ORDER BY id LIMIT {ROWS_AT_ONCE}),
            expired AS ({expired})
        SELECT (SELECT count(*) FROM expired), (SELECT max(id) FROM page)
        """,
        *(cleaning.before, after, *chosen),
    )
    return row[0], row[1]


async def prune_events(db: Db, cleaning: Cleaning, after: int, read_up_to: int) -> tuple[int, int | None]:
    """Like `prune_rows`, but stops at the first event that must be kept, so that the remaining ids have no
    gap.

    The last minute's events are kept for other servers' feeds. `read_up_to` is the position of this server's
    feed. The events that a webhook has yet to turn into deliveries are kept too.
    """
    expired = "SELECT id FROM page WHERE id < ALL(SELECT id FROM page WHERE stays ORDER BY id LIMIT 1)"
    if not cleaning.dry_run:
        expired, after = f"DELETE FROM event WHERE id = ANY(ARRAY({expired})) RETURNING id", 0
    (row,) = await db.fetch(
        f"""
        WITH page AS (
            SELECT id, id >= $3 OR at >= least($1, now() - interval '1 minute')
                OR id > ANY(ARRAY(SELECT position FROM webhook WHERE disabled_reason IS NULL)) AS stays
            FROM event WHERE id > $2 ORDER BY id LIMIT {EVENTS_AT_ONCE}
        ), expired AS ({expired})
        SELECT count(*), max(id) FROM expired
        """,
        *(cleaning.before, after, read_up_to),
    )
    return row[0], row[1]


async def forget_homes(db: Db, silent_for: timedelta) -> None:
    """Delete the rows of homes that have long been silent. A home without a row also counts as silent."""
    await db.execute("DELETE FROM home WHERE seen_at < now() - $1::interval", silent_for)
