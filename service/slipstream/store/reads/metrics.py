"""The queries behind the metrics.

Their cost depends on the work that is active or new, not on the size of the history.
"""

from datetime import datetime, timedelta

import asyncpg

from slipstream.store.postgres.db import Db


async def present_state(db: Db, now: datetime, lag_over: timedelta) -> asyncpg.Record:
    (row,) = await db.fetch(
        """
        SELECT dags.*, queue.*,
            (SELECT max(lag_seconds) FROM heartbeat WHERE at > now() - $2::interval) AS lag_seconds,
            (SELECT count(*) FROM run WHERE state = 'running') AS running_runs,
            (SELECT count(*) FROM callback WHERE job IS NULL) AS pending_callbacks,
            (SELECT count(job) FROM callback) AS running_callbacks,
            (SELECT count(*) FROM import_error) AS import_errors
        FROM (
            SELECT count(*) FILTER (WHERE NOT is_paused) AS active_dags,
                count(*) FILTER (WHERE is_paused) AS paused_dags,
                min(next_run_after) FILTER (WHERE NOT is_paused) AS first_tick
            FROM dag WHERE NOT is_stale
        ) dags, (
            SELECT count(*) AS queued_runs, min(greatest(run_after, queued_at)) AS first_run
            FROM run JOIN dag USING (dag_id)
            WHERE state = 'queued' AND backfill IS NULL AND run_after <= $1 AND NOT is_paused
        ) queue
        """,
        *(now, lag_over),
    )
    return row


async def unfinished_tasks(db: Db) -> list[asyncpg.Record]:
    """Count the task instances of running runs by state, with the time at which the first is due to retry or
    resume.
    """
    return await db.fetch(
        """
        SELECT coalesce(ti.state, 'none') AS state, count(*),
            min(retry_at) FILTER (WHERE attempt IS NULL AND NOT is_paused) AS first_due
        FROM run JOIN dag USING (dag_id), LATERAL (
            SELECT state, retry_at, attempt FROM task_instance WHERE run = run.id OFFSET 0
        ) ti
        WHERE run.state = 'running' GROUP BY 1
        """
    )


async def live_dags(db: Db, at_most: int) -> list[str]:
    rows = await db.fetch("SELECT dag_id FROM dag WHERE NOT is_stale ORDER BY dag_id LIMIT $1", at_most)
    return [row["dag_id"] for row in rows]


async def endings_between(db: Db, after: int, until: int, bounds: list[float]) -> list[asyncpg.Record]:
    """Count the runs, tries and callbacks that ended, and the alerts, in a range of the event log.

    `bucket` is the index of the first of the ascending `bounds` that their durations do not exceed.
    """
    return await db.fetch(
        """
        SELECT type, dag_id, state, count(*), sum(seconds) AS seconds,
            cardinality($3::float8[]) - width_bucket(-seconds, ARRAY(SELECT -unnest($3) ORDER BY 1)) AS bucket
        FROM (
            SELECT type, dag_id, state, date_part('epoch', CASE type
                WHEN 'run' THEN (
                    SELECT ended_at - started_at FROM run WHERE id = event.run AND ended_at >= started_at
                )
                WHEN 'task' THEN (
                    SELECT attempt.ended_at - attempt.started_at
                    FROM task_instance ti JOIN attempt ON instance = ti.id
                    WHERE (ti.run, ti.task_id, ti.map_index, attempt.try_number)
                        = (event.run, event.task_id, event.map_index, event.try_number)
                        AND attempt.ended_at >= attempt.started_at
                )
            END) AS seconds
            FROM event WHERE id > $1 AND id <= $2 AND CASE type
                WHEN 'run' THEN state IN ('success', 'failed')
                WHEN 'task' THEN state IN ('success', 'failed', 'up_for_retry') AND actor = 'scheduler'
                ELSE type IN ('alert', 'callback')
            END
            OFFSET 0
        ) ended GROUP BY type, dag_id, state, bucket
        """,
        *(after, until, bounds),
    )
