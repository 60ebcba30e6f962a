"""Writes the leader's decisions for all runs in one statement, with the fast-path successes that led to them.

Postgres spends more time setting up each part of a statement than on a row, so the statement is built from
only the parts that the batch needs.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import cache

from slipstream.common.host import LOCAL_WORKER, this_host
from slipstream.core.scheduling.engine import RunWrite
from slipstream.store.engine.attempts import LENGTH, RETURNED
from slipstream.store.postgres.db import Db, to_json

_LOCKED = """locked AS MATERIALIZED (
    SELECT wanted.*, dag_id, run_id, version
    FROM json_to_recordset($1) wanted(
        run bigint, revision integer, moves json, successes json, started boolean, state text, callback text,
        ending json
    )
    JOIN run ON run.id = wanted.run AND run.revision = wanted.revision
    ORDER BY run.id FOR NO KEY UPDATE OF run
)"""

_ACCEPTED = f"""accepted AS (
    UPDATE task_instance ti SET
        attempt = NULL, state = 'success', error = NULL, skips = told.skips, length = {LENGTH},
        wait = NULL, resume = NULL, retry_at = NULL, ended_at = told.ended_at,
        rendered = coalesce(told.rendered, ti.rendered), map_label = coalesce(told.map_label, ti.map_label)
    FROM locked, json_to_recordset(locked.successes) told(
        instance bigint, attempt uuid, ended_at timestamptz, xcoms json, skips text[], told_length integer,
        rendered text, map_label text, pid integer
    )
    WHERE ti.id = told.instance AND ti.attempt = told.attempt AND overruled IS NULL
    RETURNING instance, told.attempt, told.ended_at, xcoms, locked.run, dag_id, run_id,
        task_id, map_index, try_number, pid
), ended AS (
    UPDATE attempt SET state = 'success', error = NULL, ended_at = accepted.ended_at, brief = NULL,
        pid = coalesce(accepted.pid, attempt.pid)
    FROM accepted WHERE attempt.id = accepted.attempt
)"""
# If another writer has already ended one of those attempts, the decisions that followed from its success are
# invalid.
_ALL_ACCEPTED = "(SELECT count(*) FROM accepted) = (SELECT sum(json_array_length(successes)) FROM locked)"
_SUCCEEDED = """
SELECT -1, ('task', 'scheduler', dag_id, 'success', run, run_id, task_id, map_index, try_number, NULL)::change
FROM accepted"""

_MOVED = """moved AS (
    UPDATE task_instance SET
        state = move.state, try_number = move.try_number, attempt = move.attempt,
        overruled = NULL, cut_short = false, retry_at = NULL, error = move.error,
        wait = CASE WHEN move.state = 'deferred' THEN wait END,
        started_at = CASE
            WHEN resume IS NOT NULL THEN started_at WHEN move.state <> 'scheduled' THEN $2::timestamptz
        END,
        ended_at = CASE WHEN move.state <> 'scheduled' AND move.attempt IS NULL THEN $2::timestamptz END
    FROM fenced, ROWS FROM (json_to_recordset(fenced.moves) AS (
        instance bigint, was text, state text, try_number integer,
        attempt uuid, error text, executor text, brief text
    )) WITH ORDINALITY move
    WHERE task_instance.id = move.instance
        AND task_instance.state IS NOT DISTINCT FROM move.was AND task_instance.attempt IS NULL
    RETURNING move.*, fenced.run, dag_id, run_id, version, task_id, map_index, resume IS NOT NULL AS resumed
), launched AS (
    INSERT INTO attempt (
        id, log, instance, run, try_number, version, home, supervisor, started_at, executor, brief,
        worker, hostname, unixname
    )
    SELECT attempt, attempt, instance, run, try_number, version,
        CASE WHEN executor IS NULL THEN $3 ELSE '' END, CASE WHEN executor IS NULL THEN $4 ELSE '' END,
        $2, executor, brief, CASE WHEN executor IS NULL THEN $5 END,
        CASE WHEN executor IS NULL THEN $6 END, CASE WHEN executor IS NULL THEN $7 END
    FROM moved WHERE attempt IS NOT NULL
    {on_conflict}
)"""
_TASKS_MOVED = """
SELECT ordinality,
    ('task', 'scheduler', dag_id, state, run, run_id, task_id, map_index, try_number, NULL)::change
FROM moved WHERE state IS DISTINCT FROM was"""

# This is for task instances that have been tried before. A try that resumes after a wait reuses its row and
# keeps its XComs.
_RELAUNCHED = """ON CONFLICT (instance, try_number) DO UPDATE
    SET id = excluded.id, home = excluded.home, supervisor = excluded.supervisor, state = NULL,
        ended_at = NULL, executor = excluded.executor, brief = excluded.brief,
        worker = excluded.worker, hostname = excluded.hostname, unixname = excluded.unixname, pid = NULL,
        suspended_at = coalesce(attempt.suspended_at, attempt.ended_at), resumed_at = excluded.started_at"""
_DELETED_XCOMS = """deleted_xcoms AS (
    DELETE FROM xcom USING moved
    WHERE xcom.instance = moved.instance AND moved.state <> 'scheduled' AND NOT resumed
        AND moved.try_number > (moved.attempt IS NOT NULL)::integer
)"""

_CHANGED = """changed AS (
    UPDATE run SET
        state = fenced.state, ending = fenced.ending,
        started_at = CASE WHEN fenced.started THEN $2 ELSE started_at END,
        ended_at = CASE WHEN fenced.state IN ('success', 'failed') THEN $2 END
    FROM fenced WHERE run.id = fenced.run AND fenced.state IS NOT NULL
), new_callbacks AS (
    INSERT INTO callback (run, kind, reason)
    SELECT run, callback, CASE callback WHEN 'success' THEN 'success' ELSE 'task_failure' END
    FROM fenced WHERE callback IS NOT NULL
)"""
_RUNS_CHANGED = """
SELECT 0, ('run', 'scheduler', dag_id, 'running', run, run_id, NULL, NULL, NULL, NULL)::change
FROM fenced WHERE started
UNION ALL
SELECT NULL, (
    'run', 'scheduler', dag_id, state, run, run_id, NULL, NULL, NULL,
    CASE WHEN callback IS NOT NULL OR ending IS NOT NULL
        THEN json_build_object('callback', callback IS NOT NULL, 'ending', ending)::text END
)::change
FROM fenced WHERE state <> 'running'"""


class OutOfStepError(Exception):
    """A task instance was not in the state that the scheduler remembers."""


@cache
def statement(*, successes: bool, xcoms: bool, repeats: bool, run_states: bool) -> str:
    parts = (
        (True, _LOCKED),
        (successes, _ACCEPTED),
        (successes and xcoms, RETURNED),
        (
            True,
            f"fenced AS NOT MATERIALIZED (SELECT * FROM locked WHERE {_ALL_ACCEPTED if successes else True})",
        ),
        (True, _MOVED.format(on_conflict=_RELAUNCHED if repeats else "")),
        (repeats, _DELETED_XCOMS),
        (run_states, _CHANGED),
    )
    changes = ((True, _TASKS_MOVED), (successes, _SUCCEEDED), (run_states, _RUNS_CHANGED))
    return f"""
    WITH {", ".join(text for wanted, text in parts if wanted)}
    SELECT ARRAY(SELECT run FROM fenced) AS runs, (SELECT count(*) FROM moved) AS moves, log_changes(ARRAY(
        SELECT change FROM ({" UNION ALL ".join(text for wanted, text in changes if wanted)})
        changes(place, change) ORDER BY place NULLS LAST
    ), notifies => false)
    """


async def write_decisions(
    db: Db, writes: Sequence[RunWrite], now: datetime, home: str, supervisor: str
) -> set[int]:
    """Return the runs whose writes were applied. Somebody has edited the other runs meanwhile.

    The caller must call `Feed.announce` afterwards.
    """
    text = statement(
        successes=any(write.successes for write in writes),
        xcoms=any(success.xcoms for write in writes for success in write.successes),
        repeats=any(write.repeats for write in writes),
        run_states=any(write.state for write in writes),
    )
    (row,) = await db.fetch(text, to_json(writes), now, home, supervisor, LOCAL_WORKER, *this_host())
    applied = set(row["runs"])
    if row["moves"] != sum(len(write.moves) for write in writes if write.run in applied):
        raise OutOfStepError
    return applied
