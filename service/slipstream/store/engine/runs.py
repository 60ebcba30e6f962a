"""Creates runs, and loads them for the state machine."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

import asyncpg
import msgspec
from msgspec import Struct

from slipstream.core.dag.dag import Dag
from slipstream.core.dag.dialects import Dialect
from slipstream.core.dag.graph import Graph
from slipstream.core.scheduling.alerts import DueCheck, due_checks
from slipstream.core.scheduling.instances import Instance, LiveAttemptState
from slipstream.core.scheduling.run import Run
from slipstream.core.states import RunState, RunType, TaskState
from slipstream.core.timetables.schedules import Interval, Tick
from slipstream.core.waits import Wait
from slipstream.protocol.events import Change
from slipstream.protocol.jobs import Code, RunInfo
from slipstream.store.postgres.db import Db, to_json
from slipstream.store.tables.code import Version, Versions

WAIT: msgspec.json.Decoder[Wait] = msgspec.json.Decoder(Wait)
# Stored on each run and task instance that a backfill's cancel gives up.
TASK_ACTOR = "task"  # the name that is recorded for what tasks do
CANCEL_REASON = "its backfill was cancelled"
# The run was ended before it began, or by a backfill's cancel while it only waited for an earlier run.
IS_GIVEN_UP = (
    f"run.state = 'failed' AND (run.started_at IS NULL OR run.end_reason = '{CANCEL_REASON}') IS TRUE"
)
# This condition holds for a backfill's run that has all tasks and was not given up.
IS_WHOLE = f"run.only_tasks IS NULL AND NOT ({IS_GIVEN_UP})"
# A backfill run covers a schedule tick if it is whole, or if a backfill of all tasks is going to rerun it.
_COVERS_TICK = f"""(
    ({IS_WHOLE})
    OR (run.awaits_rerun AND run.backfill IN (SELECT id FROM backfill WHERE task_ids IS NULL))
)"""


class NewRun(Struct, kw_only=True):
    dag_id: str
    run_id: str
    run_type: RunType
    version: int
    dialect: Dialect
    logical_date: datetime | None
    interval_start: datetime | None
    interval_end: datetime | None
    run_after: datetime
    created_by: str
    tasks: dict[str, int]  # task id -> max_tries
    conf: str = "{}"
    note: str | None = None
    only_tasks: Sequence[str] | None = None
    backfill: int | None = None
    made_by_job: str | None = None
    checks: Sequence[DueCheck] = ()
    concurrency_key: str | None = None
    priority: int = 0
    idempotency_key: str | None = None
    request_digest: str | None = None


def new_run(
    dag: Dag,
    graph: Graph,
    run_type: RunType,
    *,
    logical_date: datetime | None,
    interval: Interval | Tick | None,
    run_after: datetime,
    created_by: str,
    now: datetime,
) -> NewRun:
    tasks = graph.in_run(run_type, logical_date)
    return NewRun(
        dag_id=dag.dag_id,
        run_id=dag.run_id(run_type, logical_date, run_after),
        run_type=run_type,
        version=dag.version,
        dialect=dag.dialect,
        logical_date=logical_date,
        interval_start=interval.start if interval else None,
        interval_end=interval.end if interval else None,
        run_after=run_after,
        created_by=created_by,
        tasks={task.task_id: task.retries for task in tasks},
        checks=due_checks(dag.spec, tasks, run_type, logical_date=logical_date, run_after=run_after, now=now),
    )


def run_for_tick(
    dag: Dag, graph: Graph, run_type: RunType, tick: Tick, created_by: str, now: datetime
) -> NewRun:
    return new_run(
        dag,
        graph,
        run_type,
        logical_date=tick.start,
        interval=tick,
        run_after=tick.run_after,
        created_by=created_by,
        now=now,
    )


async def create_runs(db: Db, runs: Sequence[NewRun]) -> list[Change]:
    """Queue the runs whose ids, dates and idempotency keys are free, and return a change for each of them.

    A tick that a whole backfill run has covered needs no scheduled run.
    """
    rows = await db.fetch(
        f"""
        WITH wanted AS MATERIALIZED (
            SELECT nextval('run_id_seq') AS id, * FROM json_to_recordset($1) wanted(
                dag_id text, run_id text, run_type text, version bigint, dialect text,
                logical_date timestamptz, interval_start timestamptz, interval_end timestamptz,
                run_after timestamptz, created_by text, tasks json, conf text, note text,
                only_tasks text[], backfill bigint, made_by_job uuid, checks json,
                concurrency_key text, priority integer, idempotency_key text, request_digest text
            )
        ), covered AS (
            UPDATE run SET stands_for_tick = true FROM wanted
            WHERE wanted.run_type = 'scheduled' AND run.run_type = 'backfill'
                AND run.dag_id = wanted.dag_id AND run.logical_date = wanted.logical_date
                AND {_COVERS_TICK}
            RETURNING wanted.id
        ), made AS (
            INSERT INTO run (
                id, dag_id, run_id, run_type, version, dialect, logical_date, interval_start, interval_end,
                run_after, created_by, conf, note, only_tasks, backfill, made_by_job,
                concurrency_key, priority, idempotency_key, request_digest, snapshot
            ) OVERRIDING SYSTEM VALUE
            SELECT id, dag_id, run_id, run_type, version, dialect, logical_date, interval_start, interval_end,
                run_after, created_by, conf, note, only_tasks, backfill, made_by_job,
                concurrency_key, priority, idempotency_key, request_digest, (SELECT snapshot FROM folder)
            FROM wanted WHERE id NOT IN (SELECT id FROM covered)
            ON CONFLICT DO NOTHING
            RETURNING id, dag_id, run_id, created_by
        ), landed AS (
            SELECT * FROM wanted
            WHERE (id IN (SELECT id FROM made)) IS TRUE  -- hashed, where a join would be quadratic
        ), instances AS (
            INSERT INTO task_instance (run, task_id, max_tries)
            SELECT id, task.key, task.value::integer FROM landed, json_each_text(tasks) task
        ), checks AS (
            INSERT INTO due_check (run, kind, subject, due_at)
            SELECT id, due.*
            FROM landed, json_to_recordset(checks) due(kind text, subject text, due_at timestamptz)
        )
        SELECT * FROM made
        """,
        to_json(runs),
    )
    return [
        Change("run", row["created_by"], row["dag_id"], "queued", row["id"], row["run_id"]) for row in rows
    ]


async def run_of_request(db: Db, dag_id: str, key_hash: str) -> asyncpg.Record | None:
    return await db.fetchrow(
        "SELECT id, run_id, version, request_digest FROM run WHERE dag_id = $1 AND idempotency_key = $2",
        *(dag_id, key_hash),
    )


async def dates_taken(db: Db, dag_id: str, dates: Sequence[datetime]) -> set[datetime]:
    """Return the logical dates among these for which `create_runs` would create no scheduled run."""
    rows = await db.fetch(
        f"""
        SELECT logical_date FROM run WHERE dag_id = $1 AND logical_date = ANY($2)
            AND (run_type = 'scheduled' OR (run_type = 'backfill' AND {_COVERS_TICK}))
        """,
        *(dag_id, dates),
    )
    return {row["logical_date"] for row in rows}


async def count_live_runs(db: Db, dag_id: str, now: datetime) -> int:
    """Count the runs that are running or due to start, and so count against `max_active_runs`."""
    count: int = await db.fetchval(
        """
        SELECT count(*) FROM run WHERE dag_id = $1 AND backfill IS NULL
            AND (state = 'running' OR (state = 'queued' AND greatest(date, run_after) <= $2))
        """,
        *(dag_id, now),
    )
    return count


def run_info(row: asyncpg.Record) -> RunInfo:
    return RunInfo(
        dag_id=row["dag_id"],
        run_id=row["run_id"],
        run_type=RunType(row["run_type"]),
        state=RunState(row["state"]),
        dialect=Dialect(row["dialect"]),
        logical_date=row["logical_date"],
        data_interval_start=row["interval_start"],
        data_interval_end=row["interval_end"],
        run_after=row["run_after"],
        start_date=row["started_at"],
        end_date=row["ended_at"],
        conf=row["conf"],
        by_task=row["made_by_job"] is not None and row["created_by"] == TASK_ACTOR,
    )


async def load_runs(db: Db, versions: Versions, keys: Collection[int]) -> list[Run]:
    rows = await fetch_runs(db, keys)
    found = await versions.get_many(db, (row["version"] for row in rows))
    return [run_from(row, found[row["version"]]) for row in rows]


async def fetch_runs(db: Db, keys: Collection[int]) -> list[asyncpg.Record]:
    """Uses one statement, so that a run and its task instances are consistent with each other."""
    return await db.fetch(
        """
        SELECT run.*, ARRAY(
            SELECT (
                id, task_id, map_index, state, try_number, max_tries, attempt::text, retry_at, skips, length,
                wait, started_at, cut_short, CASE WHEN resume IS NOT NULL THEN (
                    SELECT log::text FROM attempt WHERE instance = ti.id AND try_number = ti.try_number
                ) END
            )
            FROM task_instance ti WHERE ti.run = run.id ORDER BY id + 0  -- not by walking the primary key
        ) AS instances
        FROM run WHERE id = ANY($1) ORDER BY date, id
        """,
        list(keys),
    )


def run_from(row: asyncpg.Record, version: Version) -> Run:
    instances, attempts = [], {}
    for stored in row["instances"]:
        instance = _instance_from(stored, version.graph)
        if instance:
            instances.append(instance)
        if attempt := stored[6]:
            attempts[attempt] = LiveAttemptState(instance, watching=stored[3] == TaskState.DEFERRED)
    return Run(
        key=row["id"],
        revision=row["revision"],
        info=run_info(row),
        spec=version.spec,
        graph=version.graph,
        code=Code(version.program, row["snapshot"]),
        backfill=row["backfill"],
        concurrency_key=row["concurrency_key"],
        priority=row["priority"],
        ends_as=row["ends_as"] and RunState(row["ends_as"]),
        end_cause=row["end_cause"],
        instances=instances,
        attempts=attempts,
    )


def _instance_from(stored: tuple[Any, ...], graph: Graph) -> Instance | None:
    key, task_id, map_index, state, try_number, max_tries, attempt, retry_at, skips, length, *rest = stored
    wait, started_at, cut_short, log = rest
    if state == TaskState.REMOVED or task_id not in graph.tasks:
        return None
    return Instance(
        key=key,
        task=graph.tasks[task_id],
        map_index=map_index,
        state=state and TaskState(state),
        try_number=try_number,
        max_tries=max_tries,
        attempt=attempt,
        retry_at=retry_at,
        skips=skips,
        length=length,
        wait=wait and WAIT.decode(wait),
        resuming=log is not None,
        log=log,
        started_at=started_at,
        cut_short=cut_short,
    )


async def active_revisions(db: Db) -> dict[int, int]:
    """Return the revision of each run that the state machine should have in memory."""
    rows = await db.fetch(
        """
        SELECT id, revision FROM run WHERE state = 'running'
        UNION SELECT run.id, revision FROM attempt JOIN run ON run.id = attempt.run
        WHERE attempt.state IS NULL
        """
    )
    return {row["id"]: row["revision"] for row in rows}


async def dags_with_queued_runs(db: Db) -> list[str]:
    rows = await db.fetch(
        """
        SELECT dag_id FROM dag, LATERAL (
            SELECT FROM run WHERE run.dag_id = dag.dag_id AND state = 'queued' AND backfill IS NULL
            ORDER BY date, id LIMIT 1
        ) queued
        """
    )
    return [row["dag_id"] for row in rows]
