"""Stores and lists what became of callbacks, whether a task's own process or a callback job called them."""

from collections.abc import Mapping, Sequence

from slipstream.common.words import storable
from slipstream.protocol.jobs import CallbackResult, CallbackState, Outcome
from slipstream.store.postgres.db import Db, to_json
from slipstream.store.reads.list_queries import Filter, Listing

# Each set of callbacks that is owed, with the try or the late task that it is about.
_OWED = """
    SELECT callback.id, callback.run, job, kind, map_index, attempt.try_number,
        CASE WHEN kind = 'sla' THEN reason ELSE task_id END AS task_id
    FROM callback LEFT JOIN attempt ON attempt.id = callback.attempt
    LEFT JOIN task_instance ON task_instance.id = attempt.instance
"""
_COLUMNS = "run, job, log, task_id, map_index, try_number, kind, position, name, state, error"
_AS_CHANGES = """
    SELECT (
        'callback', 'scheduler', dag_id, stored.state, run, run_id, task_id, map_index, try_number,
        json_build_object('subject', kind)::text
    )::change FROM stored JOIN run ON run.id = stored.run
"""
# As everywhere, a run is locked before the event counter. The foreign key would lock it only afterwards.
RECORD = f"""
    WITH live AS MATERIALIZED (
        SELECT jobs.* FROM (
            SELECT attempt.run, log, task_id, map_index, attempt.try_number
            FROM attempt JOIN task_instance ti ON ti.id = instance WHERE attempt.id = $1 AND ti.attempt = $1
            UNION ALL SELECT run, job, task_id, map_index, try_number FROM ({_OWED}) owed WHERE job = $1
        ) jobs JOIN run ON run.id = jobs.run FOR KEY SHARE OF run
    ), stored AS (
        INSERT INTO callback_result AS old ({_COLUMNS}, started_at, ended_at)
        SELECT run, $1, log, task_id, map_index, try_number, told.* FROM live, json_to_recordset($2) told(
            kind text, position integer, name text, state text, error text,
            started_at timestamptz, ended_at timestamptz
        )
        ON CONFLICT (job, kind, position) DO UPDATE SET state = excluded.state, error = excluded.error,
            started_at = excluded.started_at, ended_at = excluded.ended_at
        WHERE old.state IN ('pending', 'running') AND excluded.state NOT IN ('pending', old.state)
        RETURNING *
    )
    SELECT log_changes(ARRAY({_AS_CHANGES}))
"""
END_JOBS = f"""
    WITH ended AS MATERIALIZED (
        SELECT owed.*, told.state, told.error, dag_id, run_id
        FROM unnest($1::uuid[], $2::text[], $3::text[]) told(job, state, error)
        JOIN ({_OWED}) owed USING (job) JOIN run ON run.id = owed.run ORDER BY run.id FOR KEY SHARE OF run
    ), done AS (
        DELETE FROM callback WHERE id IN (SELECT id FROM ended)
    ), stored AS (
        INSERT INTO callback_result ({_COLUMNS}, ended_at)
        SELECT run, job, job, task_id, map_index, try_number, kind, -1, NULL, state, error, now() FROM ended
        WHERE NOT EXISTS (SELECT FROM callback_result WHERE job = ended.job AND state = ended.state OFFSET 0)
        ON CONFLICT DO NOTHING RETURNING *
    )
    SELECT log_changes(ARRAY(
        {_AS_CHANGES} UNION ALL
        SELECT ('callback', 'scheduler', dag_id, 'done', run, run_id, NULL, NULL, NULL, NULL)::change
        FROM ended
    ))
"""


async def record(db: Db, job: str, results: Sequence[CallbackResult]) -> None:
    """A report that is repeated, or that a later one has overtaken, changes nothing."""
    await db.execute(RECORD, job, to_json(results))


async def end_jobs(db: Db, outcomes: Mapping[str, Outcome]) -> None:
    """Takes callback jobs off the queue. An id that is not one of theirs is ignored.

    A job's own outcome is stored if its functions do not tell it, as when its DAG's file failed to load.
    """
    states = ["failed" if outcome.state == "failed" else "success" for outcome in outcomes.values()]
    errors = [outcome.error and storable(outcome.error) for outcome in outcomes.values()]
    await db.execute(END_JOBS, list(outcomes), states, errors)


# A job that is lost can report nothing more, so what it left unfinished is known only by the job's absence.
_IS_LOST = """
    state IN ('pending', 'running') AND NOT EXISTS (SELECT FROM callback WHERE job = result.job)
    AND NOT EXISTS (SELECT FROM attempt WHERE id = result.job AND state IS NULL)
"""
CALLBACKS = Listing(
    columns="called.*, run.dag_id, run.run_id",
    source=f"""(
        SELECT id, false AS is_owed, run, log, task_id, map_index, try_number, kind, name, started_at,
            ended_at, CASE WHEN {_IS_LOST} THEN 'failed' ELSE state END AS state,
            CASE WHEN {_IS_LOST} THEN 'lost: its supervisor, worker or host died' ELSE error END AS error
        FROM callback_result result
        UNION ALL
        SELECT id, true, run, job, task_id, map_index, try_number, kind, NULL, NULL,
            NULL, CASE WHEN job IS NULL THEN 'pending' ELSE 'running' END, NULL
        FROM ({_OWED}) owed WHERE NOT EXISTS (SELECT FROM callback_result WHERE job = owed.job)
    ) called JOIN run ON run.id = called.run""",
    filters={
        "dag_id": Filter(str, "run.dag_id = $"),
        "dag_run_id": Filter(str, "run.run_id = $"),
        "task_id": Filter(str, "called.task_id = $"),
        "map_index": Filter(int, "coalesce(called.map_index, $) = $"),
        "state": Filter(list[CallbackState], "called.state = ANY($)"),
        "log_id": Filter(str, "called.log::text = $"),
    },
    orders={"id": "(is_owed, called.id)", "state": "called.state"},
    identity="(is_owed, called.id)",
)
