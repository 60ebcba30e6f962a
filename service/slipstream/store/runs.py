"""Making runs, and reading them back for the state machine."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

import asyncpg
from msgspec import Struct

from slipstream.core.admission import Candidate
from slipstream.core.dag import Dag
from slipstream.core.dialects import Dialect
from slipstream.core.events import Change
from slipstream.core.graph import Graph
from slipstream.core.jobs import Code, RunInfo
from slipstream.core.past import Past, ignores_first
from slipstream.core.run import Instance, Run
from slipstream.core.schedules import Tick
from slipstream.core.spec import TaskSpec
from slipstream.core.states import RunState, RunType, TaskState
from slipstream.store.code import Version, Versions
from slipstream.store.db import Db, to_json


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


def first_tries(tasks: Collection[TaskSpec]) -> dict[str, int]:
    return {task.task_id: task.retries for task in tasks}


def run_for_tick(dag: Dag, tick: Tick, run_type: RunType, graph: Graph, created_by: str) -> NewRun:
    return NewRun(
        dag_id=dag.dag_id,
        run_id=dag.run_id(run_type, tick.start, tick.run_after),
        run_type=run_type,
        version=dag.version,
        dialect=dag.dialect,
        logical_date=tick.start,
        interval_start=tick.start,
        interval_end=tick.end,
        run_after=tick.run_after,
        created_by=created_by,
        tasks=first_tries(graph.dated(tick.start)),
    )


async def create_runs(db: Db, runs: Sequence[NewRun]) -> list[Change]:
    """Queue the runs whose ids and dates are free, and return a change for each of them.

    A tick that a whole backfill run has covered needs no scheduled run.
    """
    rows = await db.fetch(
        """
        WITH wanted AS MATERIALIZED (
            SELECT nextval('run_id_seq') AS id, * FROM json_to_recordset($1) wanted(
                dag_id text, run_id text, run_type text, version bigint, dialect text,
                logical_date timestamptz, interval_start timestamptz, interval_end timestamptz,
                run_after timestamptz, created_by text, tasks json, conf text, note text,
                only_tasks text[], backfill bigint
            )
        ), made AS (
            INSERT INTO run (
                id, dag_id, run_id, run_type, version, dialect, logical_date, interval_start, interval_end,
                run_after, created_by, conf, note, only_tasks, backfill, snapshot
            ) OVERRIDING SYSTEM VALUE
            SELECT id, dag_id, run_id, run_type, version, dialect, logical_date, interval_start, interval_end,
                run_after, created_by, conf, note, only_tasks, backfill, (SELECT snapshot FROM folder)
            FROM wanted
            WHERE run_type <> 'scheduled' OR NOT EXISTS (
                SELECT FROM run
                WHERE (dag_id, logical_date, run_type) = (wanted.dag_id, wanted.logical_date, 'backfill')
                    AND only_tasks IS NULL AND (started_at IS NOT NULL OR state = 'queued')
            )
            ON CONFLICT DO NOTHING
            RETURNING id, dag_id, run_id, created_by
        ), instances AS (
            INSERT INTO task_instance (run, task_id, max_tries)
            SELECT wanted.id, task.key, task.value::integer FROM wanted, json_each_text(tasks) task
            WHERE (wanted.id IN (SELECT id FROM made)) IS TRUE  -- hashed, where a join would be quadratic
        )
        SELECT * FROM made
        """,
        to_json(runs),
    )
    return [
        Change("run", row["created_by"], row["dag_id"], "queued", row["id"], row["run_id"]) for row in rows
    ]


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
    )


async def load_runs(db: Db, versions: Versions, keys: Collection[int]) -> list[Run]:
    """One statement, so that a run and its task instances are of the same moment."""
    rows = await db.fetch(
        """
        SELECT run.*, ARRAY(
            SELECT (id, task_id, map_index, state, try_number, max_tries, attempt::text, retry_at, skips)
            FROM task_instance WHERE task_instance.run = run.id ORDER BY id
        ) AS instances
        FROM run WHERE id = ANY($1) ORDER BY date, id
        """,
        list(keys),
    )
    found = await versions.get_many(db, (row["version"] for row in rows))
    return [_run_from(row, found[row["version"]]) for row in rows]


def _run_from(row: asyncpg.Record, version: Version) -> Run:
    instances, attempts = {}, {}
    for key, task_id, map_index, state, try_number, max_tries, attempt, retry_at, skips in row["instances"]:
        if attempt:
            attempts[attempt] = task_id
        if state != TaskState.REMOVED and (task := version.graph.tasks.get(task_id)):
            instances[task_id] = Instance(
                key,
                task,
                map_index,
                state and TaskState(state),
                try_number,
                max_tries,
                attempt,
                retry_at,
                skips,
            )
    return Run(
        key=row["id"],
        revision=row["revision"],
        info=run_info(row),
        spec=version.spec,
        graph=version.graph,
        code=Code(version.program, row["snapshot"]),
        backfill=row["backfill"],
        instances=instances,
        attempts=attempts,
    )


async def active_revisions(db: Db) -> dict[int, int]:
    """The runs that the state machine should hold."""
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


class Queued(NamedTuple):
    candidate: Candidate
    not_before: datetime


async def queued_runs(
    db: Db, wanted: Sequence[tuple[str, bool, int]], now: datetime
) -> dict[str, list[Queued]]:
    """For each (DAG, paused, how many): its oldest live runs that are due, and the next to be."""
    rows = await db.fetch(
        """
        SELECT wanted.dag_id, queued.*
        FROM unnest($1::text[], $2::boolean[], $3::integer[]) wanted(dag_id, paused, most),
        LATERAL (
            (
                SELECT id, date, greatest(date, run_after) AS not_before FROM run
                WHERE run.dag_id = wanted.dag_id AND state = 'queued' AND backfill IS NULL
                    AND date <= $4 AND run_after <= $4 AND (NOT paused OR run_type = 'backfill')
                ORDER BY date, id LIMIT most
            )
            UNION ALL
            (
                SELECT id, date, greatest(date, run_after) FROM run
                WHERE run.dag_id = wanted.dag_id AND state = 'queued' AND backfill IS NULL AND date > $4
                ORDER BY date, id LIMIT 1
            )
        ) queued
        """,
        *zip(*wanted, strict=True),
        now,
    )
    queued: dict[str, list[Queued]] = {}
    for dag_id, key, date, not_before in rows:
        queued.setdefault(dag_id, []).append(Queued(Candidate(key, date), not_before))
    return queued


async def look_back(db: Db, run: Run, tasks: Sequence[TaskSpec], *, catchup: bool) -> dict[str, Past]:
    """Each task's view of the run before. As in Airflow, manual runs count only with catch-up off."""
    rows = await db.fetch(
        """
        SELECT wanted.task_id, previous.run_id, previous.logical_date,
            ARRAY(
                SELECT (task_id, state) FROM task_instance
                WHERE run = previous.id AND task_id = ANY(wanted.watched)
                    AND state IS DISTINCT FROM 'removed'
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
        run.backfill,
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
