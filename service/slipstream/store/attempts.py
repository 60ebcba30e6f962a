"""The two hot writes: the scheduler's decisions and attempts' outcomes. Each is one fenced statement.

Every writer locks the runs that it touches first, in order of id, and the event counter last.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from slipstream.core.engine import RunWrite
from slipstream.core.instances import Scope
from slipstream.core.jobs import Outcome
from slipstream.core.run import Run
from slipstream.core.states import TaskState
from slipstream.core.waits import ForTrigger
from slipstream.store import assets
from slipstream.store.db import Connection, Db, storable, to_json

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
        overruled = NULL, cut_short = false, retry_at = NULL, error = move.error,
        wait = CASE WHEN move.state = 'deferred' THEN wait END,
        started_at = CASE
            WHEN resume IS NOT NULL THEN started_at WHEN move.state <> 'scheduled' THEN $2::timestamptz
        END,
        ended_at = CASE WHEN move.state <> 'scheduled' AND move.attempt IS NULL THEN $2::timestamptz END
    FROM held, ROWS FROM (json_to_recordset(held.moves) AS (
        instance bigint, was text, state text, try_number integer,
        attempt uuid, retry_delay double precision, callbacks text[], error text, executor text, brief text
    )) WITH ORDINALITY move
    WHERE task_instance.id = move.instance
        AND task_instance.state IS NOT DISTINCT FROM move.was AND task_instance.attempt IS NULL
    RETURNING move.*, held.run, dag_id, run_id, version, task_id, map_index, resume IS NOT NULL AS resumed
), launched AS (
    INSERT INTO attempt (
        id, log, instance, run, try_number, version, home, supervisor, retry_delay, callbacks, started_at,
        executor, brief
    )
    SELECT attempt, attempt, instance, run, try_number, version,
        CASE WHEN executor IS NULL THEN $3 ELSE '' END, CASE WHEN executor IS NULL THEN $4 ELSE '' END,
        retry_delay, callbacks, $2, executor, brief
    FROM moved WHERE attempt IS NOT NULL
    ON CONFLICT (instance, try_number) DO UPDATE
    SET id = excluded.id, home = excluded.home, supervisor = excluded.supervisor, state = NULL,
        ended_at = NULL, executor = excluded.executor, brief = excluded.brief
), forgotten AS (
    DELETE FROM xcom USING moved
    WHERE xcom.instance = moved.instance AND moved.state <> 'scheduled' AND NOT resumed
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
        FROM moved WHERE state IS DISTINCT FROM was
        UNION ALL
        SELECT NULL, (
            'run', 'scheduler', dag_id, state, run, run_id, NULL, NULL, NULL,
            CASE WHEN callback IS NOT NULL THEN '{"callback": true}' END
        )::change
        FROM held WHERE state <> 'running'
    ) changes(place, change) ORDER BY place NULLS LAST
))
"""

_WRITE_OUTCOMES = """
WITH held AS MATERIALIZED (
    SELECT told.*, instance, attempt.run, retry_delay, callbacks, dag_id, run_id,
        CASE WHEN told.state = 'failed' AND NOT final AND retry_delay IS NOT NULL
            THEN 'up_for_retry' ELSE told.state END AS next
    FROM json_to_recordset($1) told(
        id uuid, state text, error text, final boolean, xcoms json, skips text[], told_length integer,
        wait json, wake_at timestamptz, resume text, rendered text, map_label text, items json, assets json,
        callbacks_done boolean, ended_at timestamptz
    )
    JOIN attempt ON attempt.id = told.id
    JOIN run ON run.id = attempt.run
    ORDER BY run.id FOR NO KEY UPDATE OF run
), accepted AS (
    UPDATE task_instance ti SET
        attempt = NULL, state = next, error = held.error, skips = held.skips,
        length = coalesce(told_length, CASE WHEN map_index >= 0 THEN (
            SELECT 1 FROM xcom WHERE instance = ti.id AND key = 'return_value'
        ) END),
        wait = held.wait, resume = CASE WHEN held.wait IS NOT NULL THEN coalesce(held.resume, ti.resume) END,
        rendered = coalesce(held.rendered, ti.rendered), map_label = coalesce(held.map_label, ti.map_label),
        retry_at = CASE
            WHEN next = 'up_for_retry' THEN held.ended_at + make_interval(secs => retry_delay) ELSE wake_at
        END,
        ended_at = CASE WHEN held.wait IS NULL THEN held.ended_at END
    FROM held WHERE ti.id = held.instance AND ti.attempt = held.id AND overruled IS NULL
    RETURNING held.*, task_id, map_index, try_number, retry_at, length, (
        SELECT kind FROM unnest(callbacks) kind
        WHERE NOT callbacks_done
            AND kind = CASE next WHEN 'failed' THEN 'failure' WHEN 'up_for_retry' THEN 'retry' ELSE next END
    ) AS callback
), ignored AS (
    UPDATE task_instance ti SET attempt = NULL, state = nullif(ti.state, 'restarting')
    FROM held WHERE ti.id = held.instance AND ti.attempt = held.id AND overruled IS NOT NULL
    RETURNING held.id, held.ended_at, held.run, dag_id, run_id, task_id, map_index, try_number,
        ti.state, overruled
), ended AS (
    UPDATE attempt SET state = told.state, error = told.error, ended_at = told.ended_at, brief = NULL
    FROM (
        SELECT id, state, error, ended_at FROM accepted
        UNION ALL SELECT id, coalesce(state, 'failed'), overruled, ended_at FROM ignored
    ) told WHERE attempt.id = told.id
), returned AS (
    INSERT INTO xcom (instance, key, value) SELECT instance, key, value FROM accepted, json_each_text(xcoms)
    ON CONFLICT (instance, key) DO UPDATE SET value = excluded.value, at = excluded.at
), owed AS (
    INSERT INTO callback (run, attempt, kind, reason)
    SELECT run, id, callback, coalesce(error, '') FROM accepted WHERE callback IS NOT NULL
), called AS (
    DELETE FROM callback USING run
    WHERE job = ANY(ARRAY(SELECT id FROM json_to_recordset($1) told(id uuid))) AND run.id = callback.run
    RETURNING dag_id
){more_writes}
SELECT log_changes(ARRAY(
    SELECT (
        'task', 'scheduler', dag_id, next, run, run_id, task_id, map_index, try_number,
        json_build_object(
            'attempt', id, 'retry_at', retry_at, 'skips', skips, 'length', length, 'wait', wait,
            'callback', callback IS NOT NULL
        )::text
    )::change FROM accepted
    UNION ALL
    SELECT (
        CASE WHEN state IS NULL THEN 'task' ELSE 'attempt' END, 'scheduler', dag_id, state, run, run_id,
        task_id, map_index, try_number, json_build_object('attempt', id)::text
    )::change FROM ignored
    UNION ALL
    SELECT ('callback', 'scheduler', dag_id, 'done', NULL, NULL, NULL, NULL, NULL, NULL)::change FROM called
    {more_changes}
))
"""

# Most outcomes have neither elements to map over nor asset events, and should not pay for them.
WRITE_OUTCOMES = _WRITE_OUTCOMES.format(more_writes="", more_changes="")
WRITE_OUTCOMES_IN_FULL = _WRITE_OUTCOMES.format(
    more_writes=f""", itemized AS (
        INSERT INTO xcom_item (instance, position, value)
        SELECT instance, ordinality - 1, value FROM accepted, json_array_elements_text(items) WITH ORDINALITY
        ON CONFLICT (instance, position) DO UPDATE SET value = excluded.value
    ), updates AS (SELECT instance AS source, assets FROM accepted), {assets.DELIVER}""",
    more_changes=f"UNION ALL {assets.DELIVERIES_AS_CHANGES}",
)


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
    told = [_told(job_id, outcome, now) for job_id, outcome in outcomes]
    in_full = any(outcome.items or outcome.assets for _, outcome in outcomes)
    await db.execute(WRITE_OUTCOMES_IN_FULL if in_full else WRITE_OUTCOMES, to_json(told))


def _told(job_id: str, outcome: Outcome, now: datetime) -> dict[str, object]:
    told: dict[str, object] = {
        "id": job_id,
        "state": outcome.state,
        "error": outcome.error and storable(outcome.error),
        "final": outcome.final,
        "xcoms": outcome.xcoms,
        "skips": outcome.skips,
        "rendered": outcome.rendered,
        "map_label": outcome.map_label and storable(outcome.map_label),
        "callbacks_done": outcome.callbacks_done,
        "ended_at": outcome.ended_at or now,
    }
    if outcome.items is not None:
        told |= {"items": outcome.items, "told_length": len(outcome.items)}
    elif "return_value" in outcome.xcoms:
        told["told_length"] = 1  # one element of a mapped task's output
    if outcome.assets:
        told["assets"] = assets.as_rows(outcome.assets)
    if wait := outcome.wait:
        state = (
            TaskState.DEFERRED
            if wait.deferred or isinstance(wait, ForTrigger)
            else TaskState.UP_FOR_RESCHEDULE
        )
        told |= {"state": state, "wait": wait, "wake_at": wait.until, "resume": outcome.resume}
    return told


async def resize(
    connection: Connection, run: Run, scope: Scope
) -> dict[tuple[str, int], tuple[int, int]] | None:
    """Give a scope the instances that it should have. None if somebody has acted on the run."""
    missing = [
        {"task_id": node.task.task_id, "state": state, "retries": node.task.retries, "indexes": indexes}
        for node, state, indexes in scope.missing()
    ]
    async with connection.transaction():
        held = "SELECT true FROM run WHERE id = $1 AND revision = $2 FOR NO KEY UPDATE"
        if not await connection.fetchval(held, run.key, run.revision):
            return None
        rows = await connection.fetch(
            """
            WITH dropped AS (
                DELETE FROM task_instance WHERE id = ANY($2) AND try_number = 0
            ), forgotten AS (
                DELETE FROM xcom WHERE instance = ANY($2)
            ), kept_for_their_logs AS (
                UPDATE task_instance SET state = 'removed', retry_at = NULL, wait = NULL, resume = NULL
                WHERE id = ANY($2) AND try_number > 0
            )
            INSERT INTO task_instance AS ti (run, task_id, map_index, state, max_tries)
            SELECT $1, task_id, unnest(indexes), state, retries
            FROM json_to_recordset($3) missing(task_id text, state text, retries integer, indexes integer[])
            ON CONFLICT (run, task_id, map_index) DO UPDATE
            SET state = excluded.state, max_tries = ti.try_number + excluded.max_tries, skips = '{}'
            RETURNING task_id, map_index, id, try_number
            """,
            *(run.key, [instance.key for instance in scope.surplus()], to_json(missing)),
        )
    return {(task_id, index): (key, tries) for task_id, index, key, tries in rows}


class LiveAttempt(NamedTuple):
    id: str
    run: int
    home: str
    supervisor: str
    overruled: str | None
    home_is_silent: bool


async def live_attempts(db: Db, lease: timedelta) -> list[LiveAttempt]:
    rows = await db.fetch(
        """
        SELECT attempt.id::text, attempt.run, home, supervisor, overruled,
            NOT EXISTS (SELECT FROM home WHERE home.id = attempt.home AND seen_at > now() - $1::interval)
        FROM attempt JOIN task_instance ON task_instance.id = instance
        WHERE attempt.state IS NULL AND executor IS NULL
        """,
        lease,
    )
    return [LiveAttempt(*row) for row in rows]


async def renew_home(db: Db, home: str) -> None:
    await db.execute(
        "INSERT INTO home VALUES ($1, now()) ON CONFLICT (id) DO UPDATE SET seen_at = now()", home
    )
