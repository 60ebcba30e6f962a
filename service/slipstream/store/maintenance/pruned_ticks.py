"""Records the schedule ticks whose runs retention has deleted, so that they do not count as missing or run
again unasked.
"""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from slipstream.common.dates import INSTANT
from slipstream.core.retention import DateSeries, RunTraits, fold
from slipstream.store.engine.runs import IS_GIVEN_UP
from slipstream.store.postgres.db import Connection, Db

_STRETCHES_TRIED = 20


class PrunedTick(NamedTuple):
    date: datetime
    end: datetime
    state: str
    only_tasks: list[str] | None


async def remember_ticks(connection: Connection, dag_id: str, runs: Collection[int]) -> None:
    """Record the ticks of runs that are about to be deleted.

    A backfill's run that was given up covered no tick.
    """
    rows = await connection.fetch(
        f"""
        SELECT date, coalesce(interval_end, date) AS until, run_type, state, only_tasks FROM run
        WHERE id = ANY($1) AND run_type IN ('scheduled', 'backfill')
            AND (run_type = 'scheduled' OR NOT ({IS_GIVEN_UP}))
        ORDER BY date
        """,
        runs,
    )
    if not rows:
        return
    stored = await connection.fetch(
        """
        SELECT run_type, state, only_tasks, width, first, last, step, id FROM pruned_ticks
        WHERE dag_id = $1 AND last < $2 ORDER BY last DESC LIMIT $3
        """,
        *(dag_id, rows[0]["date"], _STRETCHES_TRIED),
    )
    stretches = fold(
        (DateSeries(_likeness(*row[:4]), *row[4:]) for row in reversed(stored)),
        (
            (date, _likeness(kind, state, only, (end - date) // INSTANT))
            for date, end, kind, state, only in rows
        ),
    )
    await connection.execute("DELETE FROM pruned_ticks WHERE id = ANY($1)", [one.key for one in stretches])
    await connection.executemany(
        """
        INSERT INTO pruned_ticks (dag_id, run_type, state, only_tasks, width, first, last, step)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
        """,
        [(dag_id, *one.likeness, one.first, one.last, one.step) for one in stretches],
    )


def _likeness(run_type: str, state: str, only_tasks: list[str] | None, width: int) -> RunTraits:
    return RunTraits(run_type, state, None if only_tasks is None else tuple(only_tasks), width)


async def pruned_between(db: Db, dag_id: str, first: datetime, last: datetime) -> list[PrunedTick]:
    """Return, in order, the pruned ticks whose date or interval overlaps the range.

    If a date had several runs, a complete run wins over a partial one, and then a success over a failure.
    """
    rows = await db.fetch(
        """
        SELECT DISTINCT ON (date) date, date + width * interval '1 us', state, only_tasks
        FROM pruned_ticks, generate_series(
            greatest(0, ceil((extract(epoch FROM $2::timestamptz - first) * 1000000 - width) / step))::bigint,
            floor(extract(epoch FROM least(last, $3) - first) * 1000000 / step)::bigint
        ) place, LATERAL (SELECT first + place * step * interval '1 us') tick(date)
        WHERE dag_id = $1 AND first <= $3 AND last + width * interval '1 us' >= $2
        ORDER BY date, only_tasks IS NOT NULL, state = 'failed'
        """,
        *(dag_id, first, last),
    )
    return [PrunedTick(*row) for row in rows]


async def first_scheduled(db: Db, dag_id: str) -> datetime | None:
    first: datetime | None = await db.fetchval(
        "SELECT min(first) FROM pruned_ticks WHERE dag_id = $1 AND run_type = 'scheduled'", dag_id
    )
    return first
