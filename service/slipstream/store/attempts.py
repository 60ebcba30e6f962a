"""The two hot writes: the scheduler's decisions and attempts' outcomes. Each is one fenced statement.

Every writer locks the runs that it touches first, in order of id, and the event counter last.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from slipstream.core.engine import RunWrite
from slipstream.core.jobs import Outcome
from slipstream.store.db import Db, storable, to_json

WRITE_DECISIONS = """
WITH held AS MATERIALIZED (
    SELECT wanted.*, dag_id, run_id, version
    FROM json_to_recordset($1) wanted(
        run bigint, revision integer, moves json, started boolean, state text, callback text
    )
    JOIN run ON run.id = wanted.run AND run.revision = wanted.revision
    ORDER BY run.id FOR NO KEY UPDATE OF run
), moved AS (
    UPDATE task_instance SET
        state = move.state, try_number = move.try_number, attempt = move.attempt,
        overruled = NULL, cut_short = false, retry_at = NULL, error = NULL,
        started_at = CASE WHEN move.state <> 'scheduled' THEN $2::timestamptz END,
        ended_at = CASE WHEN move.state NOT IN ('scheduled', 'running') THEN $2::timestamptz END
    FROM held, ROWS FROM (json_to_recordset(held.moves) AS (
        instance bigint, was text, state text, try_number integer,
        attempt uuid, retry_delay double precision, callbacks text[]
    )) WITH ORDINALITY move
    WHERE task_instance.id = move.instance
        AND task_instance.state IS NOT DISTINCT FROM move.was AND task_instance.attempt IS NULL
    RETURNING move.*, held.run, dag_id, run_id, version, task_id, map_index
), launched AS (
    INSERT INTO attempt (
        id, instance, run, try_number, version, home, supervisor, retry_delay, callbacks, started_at
    )
    SELECT attempt, instance, run, try_number, version, $3, $4, retry_delay, callbacks, $2
    FROM moved WHERE attempt IS NOT NULL
), forgotten AS (
    DELETE FROM xcom USING moved
    WHERE xcom.instance = moved.instance AND moved.state <> 'scheduled'
        AND moved.try_number > (moved.attempt IS NOT NULL)::integer
), changed AS (
    UPDATE run SET
        state = held.state,
        started_at = CASE WHEN held.started THEN $2 ELSE started_at END,
        ended_at = CASE WHEN held.state IN ('success', 'failed') THEN $2 END
    FROM held WHERE run.id = held.run AND held.state IS NOT NULL
), owed AS (
    INSERT INTO callback (run, kind, reason)
    SELECT run, callback, CASE callback WHEN 'success' THEN 'success' ELSE 'task_failure' END
    FROM held WHERE callback IS NOT NULL
)
SELECT ARRAY(SELECT run FROM held) AS runs, (SELECT count(*) FROM moved) AS moves, log_changes(ARRAY(
    SELECT change FROM (
        SELECT 0, ('run', 'scheduler', dag_id, 'running', run, run_id, NULL, NULL, NULL, NULL)::change
        FROM held WHERE started
        UNION ALL
        SELECT ordinality,
            ('task', 'scheduler', dag_id, state, run, run_id, task_id, map_index, try_number, NULL)::change
        FROM moved
        UNION ALL
        SELECT NULL, (
            'run', 'scheduler', dag_id, state, run, run_id, NULL, NULL, NULL,
            CASE WHEN callback IS NOT NULL THEN '{"callback": true}' END
        )::change
        FROM held WHERE state <> 'running'
    ) changes(place, change) ORDER BY place NULLS LAST
))
"""

WRITE_OUTCOMES = """
WITH held AS MATERIALIZED (
    SELECT told.*, instance, attempt.run, retry_delay, callbacks, dag_id, run_id,
        CASE WHEN told.state = 'failed' AND NOT final AND retry_delay IS NOT NULL
            THEN 'up_for_retry' ELSE told.state END AS next
    FROM ROWS FROM (json_to_recordset($1) AS (
        id uuid, state text, error text, final boolean, xcoms json, skips text[],
        callbacks_done boolean, ended_at timestamptz
    )) told
    JOIN attempt ON attempt.id = told.id
    JOIN run ON run.id = attempt.run
    ORDER BY run.id FOR NO KEY UPDATE OF run
), released AS (
    UPDATE task_instance ti SET
        attempt = NULL,
        state = CASE WHEN overruled IS NULL THEN next ELSE nullif(ti.state, 'restarting') END,
        error = CASE WHEN overruled IS NULL THEN held.error END,
        skips = CASE WHEN overruled IS NULL THEN held.skips ELSE '{}' END,
        retry_at = CASE WHEN overruled IS NULL AND next = 'up_for_retry'
            THEN held.ended_at + make_interval(secs => retry_delay) END,
        ended_at = CASE WHEN ti.state <> 'restarting' THEN held.ended_at END
    FROM held WHERE ti.id = held.instance AND ti.attempt = held.id
    RETURNING held.*, ti.state AS new_state, task_id, map_index, try_number, retry_at, overruled, (
        SELECT kind FROM unnest(callbacks) kind
        WHERE overruled IS NULL AND NOT callbacks_done
            AND kind = CASE next WHEN 'failed' THEN 'failure' WHEN 'up_for_retry' THEN 'retry' ELSE next END
    ) AS callback
), ended AS (
    UPDATE attempt SET
        state = CASE WHEN overruled IS NULL THEN released.state ELSE coalesce(new_state, 'failed') END,
        error = coalesce(overruled, released.error),
        ended_at = released.ended_at
    FROM released WHERE attempt.id = released.id
), returned AS (
    INSERT INTO xcom (instance, key, value)
    SELECT instance, key, value FROM released, json_each_text(xcoms) WHERE overruled IS NULL
    ON CONFLICT (instance, key) DO UPDATE SET value = excluded.value, at = excluded.at
), owed AS (
    INSERT INTO callback (run, attempt, kind, reason)
    SELECT run, id, callback, coalesce(error, '') FROM released WHERE callback IS NOT NULL
), called AS (
    DELETE FROM callback USING run
    WHERE job = ANY(ARRAY(SELECT id FROM json_to_recordset($1) told(id uuid))) AND run.id = callback.run
    RETURNING dag_id
)
SELECT log_changes(ARRAY(
    SELECT (
        CASE WHEN overruled IS NULL OR new_state IS NULL THEN 'task' ELSE 'attempt' END,
        'scheduler', dag_id, new_state, run, run_id, task_id, map_index, try_number,
        json_build_object(
            'attempt', id, 'retry_at', retry_at, 'callback', callback IS NOT NULL,
            'skips', CASE WHEN overruled IS NULL THEN skips ELSE '{}' END
        )::text
    )::change FROM released
    UNION ALL
    SELECT ('callback', 'scheduler', dag_id, 'done', NULL, NULL, NULL, NULL, NULL, NULL)::change FROM called
))
"""


class OutOfStepError(Exception):
    """A task instance was not in the state that the scheduler remembers."""


async def write_decisions(
    db: Db, writes: Sequence[RunWrite], now: datetime, home: str, supervisor: str
) -> set[int]:
    """Returns the runs whose writes landed. Somebody has acted on the others."""
    (row,) = await db.fetch(WRITE_DECISIONS, to_json(writes), now, home, supervisor)
    landed = set(row["runs"])
    if row["moves"] != sum(len(write.moves) for write in writes if write.run in landed):
        raise OutOfStepError
    return landed


async def write_outcomes(db: Db, outcomes: Sequence[tuple[str, Outcome]], now: datetime) -> None:
    """End attempts and callback jobs. One that has ended already is left as it is."""
    told = [
        {
            "id": job_id,
            "state": outcome.state,
            "error": outcome.error and storable(outcome.error),
            "final": outcome.final,
            "xcoms": outcome.xcoms,
            "skips": outcome.skips,
            "callbacks_done": outcome.callbacks_done,
            "ended_at": outcome.ended_at or now,
        }
        for job_id, outcome in outcomes
    ]
    await db.execute(WRITE_OUTCOMES, to_json(told))


class LiveAttempt(NamedTuple):
    id: str
    run: int
    task_id: str
    home: str
    supervisor: str
    started_at: datetime
    overruled: str | None
    home_is_silent: bool


async def live_attempts(db: Db, lease: timedelta) -> list[LiveAttempt]:
    rows = await db.fetch(
        """
        SELECT attempt.id::text, attempt.run, task_id, home, supervisor, attempt.started_at, overruled,
            NOT EXISTS (SELECT FROM home WHERE home.id = attempt.home AND seen_at > now() - $1::interval)
        FROM attempt JOIN task_instance ON task_instance.id = instance WHERE attempt.state IS NULL
        """,
        lease,
    )
    return [LiveAttempt(*row) for row in rows]


async def renew_home(db: Db, home: str) -> None:
    await db.execute(
        "INSERT INTO home VALUES ($1, now()) ON CONFLICT (id) DO UPDATE SET seen_at = now()", home
    )
