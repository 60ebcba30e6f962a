"""Queries about other runs, which the scheduler and tasks make."""

from collections.abc import Iterable, Mapping
from datetime import datetime

import asyncpg

from slipstream.core.dag.spec import TaskSpec
from slipstream.core.scheduling.depends_on_past import Past, ignores_first
from slipstream.core.scheduling.run import Run
from slipstream.core.states import RunState, TaskState
from slipstream.core.waits import StateQuery
from slipstream.protocol.calls import DescribeInstance, DescribeRun, FindRuns, RunDetails, StateRow
from slipstream.protocol.events import SCHEDULER
from slipstream.protocol.jobs import RunInfo
from slipstream.store.engine.runs import CANCEL_REASON, run_info
from slipstream.store.postgres.db import Db, to_json

ROWS_AT_MOST = 10_000


async def look_back(db: Db, run: Run, tasks: Iterable[TaskSpec], *, catchup: bool) -> dict[str, Past]:
    """Return the previous run's task states for each task. As in Airflow, manual runs count only with
    catch-up off.

    A task that a cancelled backfill gave up does not count as a success. Its run is skipped as if it did not
    exist, unless another backfill is going to rerun it. In that case those tasks count as waiting.
    """
    rows = await db.fetch(
        """
        SELECT wanted.task_id, previous.run_id, previous.logical_date,
            ARRAY(
                SELECT (task_id, state) FROM (
                    SELECT task_id, CASE WHEN overruled IS DISTINCT FROM $6 THEN state END AS state
                    FROM task_instance
                    WHERE run = previous.id AND task_id = ANY(wanted.watched)
                        AND state IS DISTINCT FROM 'removed'
                ) watched
                GROUP BY task_id, state
                ORDER BY state IN ('success', 'skipped') DESC NULLS LAST  -- so a mapped task's worst counts
            ) AS states,
            wanted.ignores_first AND NOT EXISTS (
                SELECT FROM run JOIN task_instance ON task_instance.run = run.id
                WHERE dag_id = $1 AND logical_date < $2 AND task_id = wanted.task_id
            ) AS is_first
        FROM json_to_recordset($4) wanted(task_id text, watched text[], ignores_first boolean),
        LATERAL (
            SELECT id, run_id, logical_date FROM run
            WHERE dag_id = $1 AND logical_date < $2 AND (run_type <> 'manual' OR NOT $3)
                AND (only_tasks IS NULL OR wanted.task_id = ANY(only_tasks))
                AND (awaits_rerun OR NOT EXISTS (
                    SELECT FROM task_instance ti
                    WHERE ti.run = run.id AND ti.task_id = ANY(wanted.watched) AND ti.overruled = $6
                ))
            ORDER BY logical_date DESC, run_type DESC LIMIT 1
        ) previous
        WHERE NOT EXISTS (SELECT FROM backfill WHERE id = $5 AND first_date = $2)
        """,
        *(run.info.dag_id, run.info.logical_date, catchup),
        to_json(
            [
                {
                    "task_id": task.task_id,
                    "watched": (task.task_id, *(task.downstream if task.wait_for_downstream else ())),
                    "ignores_first": ignores_first(task, run.info.dialect),
                }
                for task in tasks
            ]
        ),
        *(run.backfill, CANCEL_REASON),
    )
    return {
        row["task_id"]: Past(
            row["run_id"],
            row["logical_date"],
            {task_id: state and TaskState(state) for task_id, state in row["states"]},
            row["is_first"],
        )
        for row in rows
    }


async def save_blockers(db: Db, reasons: Mapping[int, str]) -> None:
    """Store why task instances are blocked, for users to read.

    A locked instance is skipped instead of waited for.
    """
    await db.execute(
        """
        UPDATE task_instance SET error = reason FROM (
            SELECT id, reason FROM unnest($1::bigint[], $2::text[]) told(id, reason)
            JOIN task_instance USING (id)
            WHERE state IS NULL FOR NO KEY UPDATE OF task_instance SKIP LOCKED
        ) told WHERE task_instance.id = told.id
        """,
        *(list(reasons), list(reasons.values())),
    )


async def previous_run(db: Db, dag_id: str, before: datetime, state: RunState | None) -> RunInfo | None:
    row = await db.fetchrow(
        """
        SELECT * FROM run WHERE dag_id = $1 AND logical_date < $2 AND ($3::text IS NULL OR state = $3)
        ORDER BY logical_date DESC, run_type DESC LIMIT 1
        """,
        *(dag_id, before, state),
    )
    return run_info(row) if row else None


async def last_runs_all_failed(db: Db, dag_id: str, count: int) -> bool:
    failed: bool = await db.fetchval(
        """
        SELECT count(*) FILTER (WHERE state = 'failed') = $2 FROM (
            SELECT state FROM run WHERE dag_id = $1 AND ended_at IS NOT NULL AND run_type <> 'backfill'
            ORDER BY date DESC, id DESC LIMIT $2
        ) latest
        """,
        *(dag_id, count),
    )
    return failed


async def find_runs(db: Db, find: FindRuns) -> list[RunInfo]:
    """Return the matching runs. If there are too many, this returns one more than the limit."""
    dags = "dag_id = ANY($1)" if find.dag_ids is not None else "$1::text[] IS NULL"
    runs = "run_id = ANY($2)" if find.run_ids is not None else "$2::text[] IS NULL"
    rows = await db.fetch(
        f"""
        SELECT * FROM run WHERE {dags} AND {runs}
            AND ($3::text[] IS NULL OR state = ANY($3)) AND ($4::text[] IS NULL OR run_type = ANY($4))
            AND ($5::timestamptz IS NULL OR logical_date >= $5)
            AND ($6::timestamptz IS NULL OR logical_date <= $6)
        ORDER BY date DESC, id DESC LIMIT $7
        """,
        *(find.dag_ids, find.run_ids, find.states, find.run_types, find.earliest, find.latest),
        min(find.newest or ROWS_AT_MOST + 1, ROWS_AT_MOST + 1),
    )
    return [run_info(row) for row in reversed(rows)]


async def triggered_run(db: Db, dag_id: str, job: str) -> asyncpg.Record | None:
    """The run that was last triggered or reset by any try of the task instance that `job` is a try of."""
    return await db.fetchrow(
        """
        SELECT run.* FROM attempt asking JOIN attempt maker USING (instance)
            JOIN run ON run.dag_id = $1 AND run.made_by_job IN (maker.id, maker.log)
        WHERE asking.id = $2 ORDER BY maker.try_number DESC, run.id DESC LIMIT 1
        """,
        *(dag_id, job),
    )


async def find_states(db: Db, query: StateQuery) -> list[StateRow]:
    # Each shape of query gets its own statement, so that each can start from an index.
    by_id = "run_id = ANY($2)" if query.run_ids is not None else "$2::text[] IS NULL"
    runs = f"SELECT * FROM run WHERE dag_id = $1 AND {by_id} AND $3::timestamptz[] IS NULL"
    if query.logical_dates is not None:
        runs = f"""
            SELECT DISTINCT ON (logical_date) * FROM run
            WHERE dag_id = $1 AND {by_id} AND logical_date = ANY($3)
            ORDER BY logical_date, run_type = 'scheduled' DESC, run_type = 'backfill' DESC, id DESC
        """
    subject, columns, join = "run", "", "WHERE $4::text[] IS NULL"
    if query.task_ids is not None:
        subject, columns = "ti", ", task_id, map_index, try_number, max_tries, cut_short"
        join = "JOIN task_instance ti ON ti.run = run.id WHERE task_id = ANY($4)"
    rows = await db.fetch(
        f"""
        SELECT run_id, logical_date, {subject}.state, {subject}.started_at AS start_date,
            {subject}.ended_at AS end_date {columns}
        FROM ({runs}) run {join} AND ($5::text[] IS NULL OR coalesce({subject}.state, 'none') = ANY($5))
        ORDER BY date, {subject}.id
        """,
        *(query.dag_id, query.run_ids, query.logical_dates, query.task_ids, query.states),
    )
    return [StateRow(**row) for row in rows]


async def describe_run(db: Db, call: DescribeRun) -> RunDetails | None:
    row = await db.fetchrow(
        """
        SELECT id, queued_at, clear_number, note, nullif(created_by, $3) AS created_by
        FROM run WHERE dag_id = $1 AND run_id = $2
        """,
        *(call.dag_id, call.run_id, SCHEDULER),
    )
    return RunDetails(**row) if row else None


async def instance_with_try(db: Db, call: DescribeInstance) -> asyncpg.Record | None:
    return await db.fetchrow(
        """
        SELECT run.version, ti.note, map_label, attempt.log::text AS first_attempt,
            attempt.id::text AS last_attempt, attempt.started_at AS queued_at, hostname, unixname, pid
        FROM run JOIN task_instance ti ON ti.run = run.id
        LEFT JOIN attempt ON attempt.instance = ti.id AND attempt.try_number = $5
        WHERE dag_id = $1 AND run_id = $2 AND task_id = $3 AND map_index = $4
        """,
        *(call.dag_id, call.run_id, call.task_id, call.map_index, call.try_number),
    )


async def first_wait(db: Db, attempt: str, from_try: int) -> datetime | None:
    """Return when the first try that waited started, counting from `from_try`.

    A try that has resumed after a wait is recognised by its new attempt id, which differs from the id of its
    log.
    """
    began: datetime | None = await db.fetchval(
        """
        SELECT min(earlier.started_at) FROM attempt JOIN attempt earlier USING (instance)
        WHERE attempt.id = $1 AND earlier.try_number >= $2 AND earlier.id <> earlier.log
        """,
        *(attempt, from_try),
    )
    return began
