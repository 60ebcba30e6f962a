"""Queries for what needs attention across all DAGs.

Their cost depends on the numbers of DAGs and of active runs.
"""

from dataclasses import replace
from datetime import datetime, timedelta

import asyncpg

from slipstream.core.states import FINISHED
from slipstream.store.postgres.db import Db
from slipstream.store.reads.dag_listings import DAGS
from slipstream.store.reads.list_queries import like

RECENT_RUNS = 14
_TOTAL = "count(*) OVER () AS total"
_LAST = "FROM run WHERE run.dag_id = dag.dag_id AND state = '{}' ORDER BY ended_at DESC LIMIT 1".format

SUMMARIES = replace(
    DAGS,
    filters={**DAGS.filters, "search": like("concat_ws(' ', dag.dag_id, display_name, tags, owners)")},
)


async def recent_runs(db: Db, dag_ids: list[str]) -> list[asyncpg.Record]:
    """The oldest first."""
    return await db.fetch(
        f"""
        SELECT run.* FROM unnest($1::text[]) wanted, LATERAL (
            SELECT id, dag_id, run_id, state, date, run_after, started_at, ended_at FROM run
            WHERE dag_id = wanted ORDER BY date DESC, id DESC LIMIT {RECENT_RUNS}
        ) run ORDER BY date, id
        """,
        dag_ids,
    )


async def failing(db: Db, recent: timedelta, most: int) -> list[asyncpg.Record]:
    """Each DAG's last failed run, if that is recent or no run has succeeded since."""
    return await db.fetch(
        f"""
        SELECT dag_id, display_name, last.*, {_TOTAL}
        FROM dag, LATERAL (SELECT run_id, state, ended_at, end_reason, ending {_LAST("failed")}) last
        WHERE NOT is_stale AND (
            last.ended_at > now() - $1::interval
            OR last.ended_at > coalesce((SELECT ended_at {_LAST("success")}), '-infinity')
        )
        ORDER BY last.ended_at DESC LIMIT $2
        """,
        *(recent, most),
    )


async def running(db: Db, most: int) -> list[asyncpg.Record]:
    """Return the running runs that started first."""
    return await db.fetch(
        f"""
        SELECT active.*, display_name,
            (SELECT count(*) FROM task_instance WHERE run = active.id AND state = ANY($2)) AS finished
        FROM (
            SELECT id, dag_id, run_id, started_at, instances, {_TOTAL} FROM run WHERE state = 'running'
            ORDER BY started_at LIMIT $1
        ) active JOIN dag USING (dag_id) ORDER BY started_at
        """,
        *(most, list(FINISHED)),
    )


# For each active DAG, when its oldest queued run, or else its next tick, is or was due.
_DUE = """
    SELECT dag_id, display_name, run_id, coalesce(queued.due_at, next_run_after) AS due_at FROM dag
    LEFT JOIN LATERAL (
        SELECT run_id, greatest(run_after, queued_at) AS due_at FROM run
        WHERE run.dag_id = dag.dag_id AND state = 'queued' AND backfill IS NULL ORDER BY date, id LIMIT 1
    ) queued ON queued.due_at <= next_run_after OR next_run_after IS NULL OR NOT $2
    WHERE NOT is_paused AND NOT is_stale AND (run_id IS NOT NULL OR $2)
"""


async def late(db: Db, due_before: datetime, most: int, *, by_schedule: bool) -> list[asyncpg.Record]:
    return await db.fetch(
        f"SELECT *, {_TOTAL} FROM ({_DUE}) due WHERE due_at < $1 ORDER BY due_at LIMIT $3",
        *(due_before, by_schedule, most),
    )


async def next_due(db: Db, after: datetime, *, by_schedule: bool) -> datetime | None:
    due: datetime | None = await db.fetchval(
        f"SELECT min(due_at) FROM ({_DUE}) due WHERE due_at >= $1", after, by_schedule
    )
    return due


async def open_questions(db: Db, most: int) -> list[asyncpg.Record]:
    return await db.fetch(
        f"""
        SELECT dag_id, display_name, run_id, task_id, map_index, asked, asked_at, {_TOTAL}
        FROM task_instance ti JOIN question ON instance = ti.id AND question.try_number = ti.try_number
        JOIN run ON run.id = ti.run JOIN dag USING (dag_id)
        WHERE coalesce(ti.state, 'none') = 'deferred' AND answer IS NULL ORDER BY asked_at LIMIT $1
        """,
        most,
    )
