"""Reads live attempts, and stores their outcomes in one fenced statement.

Every writer locks the runs that it touches first, in order of id, and the event counter last.
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import count
from typing import NamedTuple

from slipstream.common.words import storable
from slipstream.core.dag.spec import CallbackKind
from slipstream.core.scheduling.instances import Scope
from slipstream.core.scheduling.run import Run
from slipstream.core.states import TaskState
from slipstream.protocol.events import AttemptResult
from slipstream.protocol.jobs import Outcome
from slipstream.store.postgres.db import Connection, Db, to_json
from slipstream.store.tables import assets

# These SQL fragments are shared with `decisions`.
LENGTH = """coalesce(told_length, CASE WHEN map_index >= 0 THEN (
    SELECT 1 FROM xcom WHERE instance = ti.id AND key = 'return_value'
) END)"""
_RETURNED = """returned AS (
    INSERT INTO xcom (instance, key, value) SELECT instance, key, {} FROM accepted, json_each_text(xcoms)
    ON CONFLICT (instance, key) DO UPDATE SET value = excluded.value, at = excluded.at
)"""
RETURNED = _RETURNED.format("value")
# Postgres parses JSON once for each level of nesting, so values that may be large are passed in a separate
# array, and the JSON has their positions in it.
_RETURNED_BY_POSITION = _RETURNED.format("($2::text[])[value::integer]")

_WRITE_OUTCOMES = """
WITH locked AS MATERIALIZED (
    SELECT told.*, instance, attempt.run, dag_id, run_id
    FROM json_to_recordset($1) told(
        id uuid, state text, try_state text, error text, xcoms json, skips text[], told_length integer,
        wait json, retry_at timestamptz, resume text, rendered text, map_label text, items json, assets json,
        callback text, ended_at timestamptz, pid integer
    )
    JOIN attempt ON attempt.id = told.id
    JOIN run ON run.id = attempt.run
    ORDER BY run.id FOR NO KEY UPDATE OF run
), accepted AS (
    UPDATE task_instance ti SET
        attempt = NULL, state = locked.state, error = locked.error, skips = locked.skips,
        length = {length},
        wait = locked.wait,
        resume = CASE WHEN locked.wait IS NOT NULL THEN coalesce(locked.resume, ti.resume) END,
        rendered = coalesce(locked.rendered, ti.rendered),
        map_label = coalesce(locked.map_label, ti.map_label),
        retry_at = locked.retry_at,
        ended_at = CASE WHEN locked.wait IS NULL THEN locked.ended_at END
    FROM locked WHERE ti.id = locked.instance AND ti.attempt = locked.id AND overruled IS NULL
    RETURNING locked.*, task_id, map_index, try_number, length
), ignored AS (
    -- The instance was cleared or marked, so the outcome only releases it from its attempt.
    -- An action for whose lock this statement waited is not in its snapshot. So the row as it was before
    -- must match, and pass the table's checks; only then does Postgres go on to the row as it is.
    UPDATE task_instance ti SET
        attempt = NULL, state = CASE WHEN overruled IS NOT NULL THEN nullif(ti.state, 'restarting') END
    FROM locked WHERE ti.id = locked.instance AND ti.attempt = locked.id
        AND locked.id NOT IN (SELECT id FROM accepted)
    RETURNING locked.id, locked.ended_at, locked.run, dag_id, run_id, task_id, map_index, try_number,
        ti.state, overruled, pid
), ended AS (
    UPDATE attempt SET state = told.state, error = told.error, ended_at = told.ended_at, brief = NULL,
        pid = coalesce(told.pid, attempt.pid)
    FROM (
        SELECT id, try_state AS state, error, ended_at, pid FROM accepted
        UNION ALL SELECT id, coalesce(state, 'failed'), overruled, ended_at, pid FROM ignored
    ) told WHERE attempt.id = told.id
), {returned}, new_callbacks AS (
    INSERT INTO callback (run, attempt, kind, reason)
    SELECT run, id, callback, coalesce(error, '') FROM accepted WHERE callback IS NOT NULL
){more_writes}
SELECT log_changes(ARRAY(
    SELECT (
        'task', 'scheduler', dag_id, state, run, run_id, task_id, map_index, try_number,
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
    {more_changes}
))
"""

# Most outcomes have neither elements to map over nor asset events, and should not pay for them.
WRITE_OUTCOMES = _WRITE_OUTCOMES.format(
    length=LENGTH, returned=_RETURNED_BY_POSITION, more_writes="", more_changes=""
)
WRITE_OUTCOMES_IN_FULL = _WRITE_OUTCOMES.format(
    length=LENGTH,
    returned=_RETURNED_BY_POSITION,
    more_writes=f""", itemized AS (
        INSERT INTO xcom_item (instance, position, value)
        SELECT instance, ordinality - 1, value FROM accepted, json_array_elements_text(items) WITH ORDINALITY
        ON CONFLICT (instance, position) DO UPDATE SET value = excluded.value
    ), updates AS (SELECT instance AS source, assets FROM accepted), {assets.DELIVER}""",
    more_changes=f"UNION ALL {assets.DELIVERIES_AS_CHANGES}",
)


class AttemptRow(NamedTuple):
    id: str
    log: str
    version: int
    task_id: str
    state: TaskState | None  # of its task instance
    try_number: int
    max_tries: int
    overruled: str | None  # why it has to stop, if its task instance was cleared or marked


async def find_live(db: Db, ids: Collection[str]) -> dict[str, AttemptRow]:
    rows = await db.fetch(
        """
        SELECT attempt.id::text, log::text, version, task_id, ti.state, ti.try_number, max_tries, overruled
        FROM attempt JOIN task_instance ti ON ti.id = instance
        WHERE attempt.id = ANY($1) AND ti.attempt = attempt.id
        """,
        list(ids),
    )
    return {row[0]: AttemptRow(*row)._replace(state=row["state"] and TaskState(row["state"])) for row in rows}


class EndedAttempt(NamedTuple):
    id: str
    outcome: Outcome
    ended_at: datetime
    result: AttemptResult
    callback: CallbackKind | None = None


async def write_outcomes(db: Db, ended: Sequence[EndedAttempt]) -> None:
    """End attempts. One that has ended already is left as it is."""
    numbers = count(1)
    rows = [_outcome_row(attempt, numbers) for attempt in ended]
    in_full = any(attempt.outcome.items or attempt.outcome.assets for attempt in ended)
    values = [value for attempt in ended for value in attempt.outcome.xcoms.values()]
    statement = WRITE_OUTCOMES_IN_FULL if in_full else WRITE_OUTCOMES
    await db.execute(statement, to_json(rows), values)


def _outcome_row(attempt: EndedAttempt, numbers: Iterator[int]) -> dict[str, object]:
    outcome, result = attempt.outcome, attempt.result
    return {
        "id": attempt.id,
        "state": result.state,
        "try_state": result.state if result.wait else outcome.state,
        "error": outcome.error and storable(outcome.error),
        "xcoms": {key: next(numbers) for key in outcome.xcoms},
        "skips": result.skips,
        "told_length": result.length,
        "wait": result.wait,
        "retry_at": result.retry_at,
        "resume": outcome.resume,
        "rendered": outcome.rendered,
        "map_label": outcome.map_label and storable(outcome.map_label),
        "items": outcome.items,
        "assets": assets.as_rows(outcome.assets) if outcome.assets else None,
        "callback": attempt.callback,
        "ended_at": attempt.ended_at,
        "pid": outcome.pid,
    }


async def note_pid(db: Db, attempt: str, pid: int) -> None:
    """It locks one row and no other, so it need not lock the run first."""
    await db.execute(
        "UPDATE attempt SET pid = $2 WHERE id = $1 AND state IS NULL AND pid IS DISTINCT FROM $2",
        attempt,
        pid,
    )


class Placement(NamedTuple):
    """Where a try runs or ran. If it has waited, this is about its latest process."""

    worker: str | None = None
    hostname: str | None = None
    unixname: str | None = None
    pid: int | None = None


async def placements(db: Db, tries: Sequence[tuple[int, int]]) -> dict[tuple[int, int], Placement]:
    """Each try is a task instance's key and a try number."""
    rows = await db.fetch(
        """
        SELECT instance, try_number, worker, hostname, unixname, pid
        FROM unnest($1::bigint[], $2::integer[]) wanted(instance, try_number)
        JOIN attempt USING (instance, try_number)
        """,
        *([key for key, _ in tries], [number for _, number in tries]),
    )
    return {(key, number): Placement(*rest) for key, number, *rest in rows}


async def resize(
    connection: Connection, run: Run, scope: Scope
) -> dict[tuple[str, int], tuple[int, int]] | None:
    """Create and remove task instances to match a mapped scope.

    Returns None if somebody has edited the run meanwhile.
    """
    missing = [
        {"task_id": node.task.task_id, "state": state, "retries": node.task.retries, "indexes": indexes}
        for node, state, indexes in scope.missing()
    ]
    async with connection.transaction():
        lock_run = "SELECT true FROM run WHERE id = $1 AND revision = $2 FOR NO KEY UPDATE"
        if not await connection.fetchval(lock_run, run.key, run.revision):
            return None
        rows = await connection.fetch(
            """
            WITH dropped AS (
                DELETE FROM task_instance WHERE id = ANY($2) AND try_number = 0
            ), deleted_xcoms AS (
                DELETE FROM xcom WHERE instance = ANY($2)
            ), kept_for_their_logs AS (
                UPDATE task_instance SET
                    state = 'removed', cut_short = false, retry_at = NULL, wait = NULL, resume = NULL
                WHERE id = ANY($2) AND try_number > 0
            )
            INSERT INTO task_instance AS ti (
                run, task_id, map_index, state, max_tries, cut_short, overruled, ended_at
            )
            SELECT $1, missing.task_id, unnest(indexes), missing.state, retries,
                stand_in.cut_short IS TRUE, stand_in.overruled, stand_in.ended_at
            FROM json_to_recordset($3) missing(task_id text, state text, retries integer, indexes integer[])
            LEFT JOIN task_instance stand_in ON stand_in.run = $1 AND stand_in.task_id = missing.task_id
                AND stand_in.map_index = -1 AND stand_in.state = missing.state
            ON CONFLICT (run, task_id, map_index) DO UPDATE
            SET state = excluded.state, max_tries = ti.try_number + excluded.max_tries, skips = '{}',
                cut_short = excluded.cut_short, ended_at = excluded.ended_at,
                overruled = CASE WHEN ti.attempt IS NULL THEN excluded.overruled ELSE ti.overruled END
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
