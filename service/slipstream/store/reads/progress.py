"""Queries for the progress of one run. Their cost depends on the size of that run."""

import asyncpg

from slipstream.store.postgres.db import Db


async def tallies(db: Db, run: int) -> list[asyncpg.Record]:
    """A row for each task and state."""
    return await db.fetch(
        """
        SELECT task_id, state, count(*) AS count, count(*) FILTER (WHERE map_index >= 0) AS mapped,
            min(started_at) FILTER (WHERE try_number > 0) AS started_at, max(ended_at) AS ended_at
        FROM task_instance WHERE run = $1 GROUP BY task_id, state
        """,
        run,
    )


async def timeline(db: Db, run: int, search: str, most: int) -> tuple[str, int]:
    """Return the task instances whose names contain `search`, as JSON in order of first start, and their
    number.

    A try that is waiting has not ended. A try that needed no process has no attempt, so it is read from its
    task instance.
    """
    [row] = await db.fetch(
        """
        WITH found AS (
            SELECT ti.task_id, task.display_name, map_index, map_label, state, first,
                count(*) OVER () AS total, coalesce(tries, '[]') AS tries
            FROM task_instance ti
            LEFT JOIN LATERAL (
                SELECT display_name FROM version_task
                WHERE version = (SELECT version FROM run WHERE id = $1) AND task_id = ti.task_id LIMIT 1
            ) task ON true,
            LATERAL (
                SELECT min(started_at) AS first, json_agg(json_build_object(
                    'try_number', try_number, 'state', state,
                    'start', date_part('epoch', started_at), 'end', date_part('epoch', ended_at)
                ) ORDER BY try_number) AS tries
                FROM (
                    SELECT try_number, started_at,
                        CASE WHEN try_number = ti.try_number AND ti.resume IS NOT NULL
                            THEN coalesce(ti.state, state, 'running')
                            ELSE coalesce(state, CASE home WHEN '' THEN 'queued' ELSE 'running' END)
                        END AS state,
                        CASE WHEN try_number < ti.try_number OR ti.resume IS NULL THEN ended_at
                        END AS ended_at
                    FROM attempt WHERE instance = ti.id
                    UNION ALL
                    SELECT ti.try_number, ti.started_at, ti.state, ti.ended_at
                    WHERE ti.try_number > 0 AND ti.state = 'success' AND ti.started_at IS NOT NULL
                        AND ti.try_number NOT IN (SELECT try_number FROM attempt WHERE instance = ti.id)
                ) try
            ) tried
            WHERE run = $1 AND strpos(lower(concat_ws(' ', task_id, display_name, map_label)), lower($2)) > 0
            ORDER BY first, ti.id LIMIT $3
        )
        SELECT coalesce(max(total), 0) AS total, coalesce(json_agg(json_build_object(
            'task_id', task_id, 'task_display_name', coalesce(display_name, task_id), 'map_index', map_index,
            'rendered_map_index', map_label, 'state', state, 'tries', tries
        )), '[]')::text AS instances FROM found
        """,
        *(run, search, most),
    )
    return row["instances"], row["total"]
