"""A DAG's runs side by side: their tasks' states and durations, and their dates."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Literal

import asyncpg

from slipstream.core.states import RunState, TaskState
from slipstream.store.postgres.db import Db

SEPARATOR = "/"  # no task id has one
DurationOrder = Literal["median", "growth"]
_ORDERS: dict[DurationOrder, str] = {"median": "median", "growth": "recent_median - median"}
_FOR_TICKS = "FROM run WHERE dag_id = $1 AND run_type IN ('scheduled', 'backfill')"


async def newest_runs(
    db: Db, dag_id: str, states: Collection[RunState], limit: int, offset: int = 0
) -> list[asyncpg.Record]:
    """The newest first, by logical date where there is one."""
    return await db.fetch(
        """
        SELECT run.*, (SELECT number FROM dag_version WHERE id = version) AS version_number FROM (
            SELECT id, run_id, run_type, state, version, date, run_after, interval_start, interval_end,
                started_at, ended_at
            FROM run WHERE dag_id = $1 AND state = ANY($2) ORDER BY date DESC, id DESC LIMIT $3 OFFSET $4
        ) run ORDER BY date DESC, id DESC
        """,
        *(dag_id, list(states), limit, offset),
    )


async def tasks_by_state(db: Db, runs: Sequence[int]) -> dict[int, dict[TaskState | None, str]]:
    """Return each run's task ids by state.

    They are joined by SEPARATOR, since a million strings would block the event loop.
    """
    found = defaultdict[int, dict[TaskState | None, str]](dict)
    for run, state, task_ids in await db.fetch(
        """
        SELECT wanted, grouped.* FROM unnest($1::bigint[]) wanted, LATERAL (
            SELECT state, string_agg(task_id, $2) FROM task_instance WHERE run = wanted GROUP BY state
        ) grouped
        """,
        *(runs, SEPARATOR),
    ):
        found[run][state and TaskState(state)] = task_ids
    return found


async def task_durations(
    db: Db,
    runs: Sequence[int],
    recent: Sequence[int],
    *,
    search: str,
    order: DurationOrder,
    limit: int,
    offset: int,
) -> list[asyncpg.Record]:
    """A mapped task lasts from its first start to its last end. Failures count in a median only if nothing
    succeeded, as they tend to be short."""
    median = "percentile_cont(0.5) WITHIN GROUP (ORDER BY seconds)"
    return await db.fetch(
        f"""
        SELECT *, count(*) OVER () AS total FROM (
            SELECT task_id, array_agg(run) AS runs, array_agg(seconds) AS seconds,
                array_agg(failed) AS failed,
                coalesce({median} FILTER (WHERE NOT failed), {median}) AS median,
                {median} FILTER (WHERE NOT failed AND run = ANY($2)) AS recent_median
            FROM unnest($1::bigint[]) wanted(run), LATERAL (
                SELECT task_id, bool_or(state = 'failed') AS failed,
                    greatest(date_part('epoch', max(ended_at) - min(started_at)), 0) AS seconds
                FROM task_instance
                WHERE run = wanted.run AND state IN ('success', 'failed') AND try_number > 0
                    AND started_at IS NOT NULL AND ($3 = '' OR strpos(lower(task_id), lower($3)) > 0)
                GROUP BY task_id
            ) took GROUP BY task_id
        ) tasks ORDER BY {_ORDERS[order]} DESC NULLS LAST, task_id LIMIT $4 OFFSET $5
        """,
        *(runs, recent, search, limit, offset),
    )


async def runs_by_period(db: Db, dag_id: str, bounds: Sequence[datetime]) -> list[asyncpg.Record]:
    """How many runs of each state are dated from one bound until the next. The periods count from 0."""
    return await db.fetch(
        """
        SELECT width_bucket(date, $2::timestamptz[]) - 1 AS period, state, count(*) FROM run
        WHERE dag_id = $1 AND date >= $3 AND date < $4 GROUP BY 1, 2
        """,
        *(dag_id, bounds, bounds[0], bounds[-1]),
    )


async def scheduled_spans(db: Db, dag_id: str, first: datetime, last: datetime) -> list[asyncpg.Record]:
    """Return, in order, the date and the interval's end of each run that may cover a tick between `first` and
    `last`.
    """
    return await db.fetch(
        f"""
        SELECT date, coalesce(interval_end, date) {_FOR_TICKS}
            AND date BETWEEN coalesce((SELECT max(date) {_FOR_TICKS} AND date <= $2), $2) AND $3
        ORDER BY date
        """,
        *(dag_id, first, last),
    )


async def first_scheduled(db: Db, dag_id: str) -> datetime | None:
    first: datetime | None = await db.fetchval(
        "SELECT min(logical_date) FROM run WHERE dag_id = $1 AND run_type = 'scheduled'", dag_id
    )
    return first
