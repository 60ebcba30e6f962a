"""Runs and task instances in the shapes of Airflow's REST API. Fields that Airflow lacks come last."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict
from uuid import UUID

import asyncpg
from orjson import Fragment

from slipstream.api.dags.schemas import DagName, DagVersion, show_version
from slipstream.api.framework.http import JsonObject
from slipstream.core.dag.spec import TaskSpec
from slipstream.core.states import RunState, RunType, TaskState
from slipstream.protocol.endings import Ending, in_words, masked, stored_ending
from slipstream.protocol.events import SCHEDULER
from slipstream.services.context import Context
from slipstream.store.engine.attempts import Placement, placements
from slipstream.store.engine.runs import WAIT
from slipstream.store.tables.code import Version

_TRIGGERED_BY = {
    RunType.MANUAL: "rest_api",
    RunType.SCHEDULED: "timetable",
    RunType.BACKFILL: "backfill",
    RunType.ASSET_TRIGGERED: "asset",
}
_PAUSED = "the DAG is paused; this run waits until it is unpaused"


class Times(TypedDict):
    start_date: datetime | None
    end_date: datetime | None
    duration: float | None


def times_of(row: asyncpg.Record) -> Times:
    start, end = row["started_at"], row["ended_at"]
    duration = (end - start).total_seconds() if start and end else None
    return {"start_date": start, "end_date": end, "duration": duration}


class OfRun(DagName):
    dag_run_id: str
    logical_date: datetime | None
    run_after: datetime


def of_run(row: asyncpg.Record) -> OfRun:
    return {
        "dag_id": row["dag_id"],
        "dag_run_id": row["run_id"],
        "dag_display_name": row["display_name"],
        "logical_date": row["logical_date"],
        "run_after": row["run_after"],
    }


class RunFields(OfRun, Times):
    """What a run has in both versions of the API."""

    state: RunState
    run_type: RunType
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    queued_at: datetime
    last_scheduling_decision: None
    triggered_by: str
    triggering_user_name: str | None
    conf: JsonObject
    note: str | None
    dag_versions: list[DagVersion]
    bundle_version: None
    partition_key: None
    partition_date: None
    concurrency_key: str | None
    priority: int
    reason: str | None


class RunEnd(TypedDict):
    reason: str | None
    ending: Ending | None


class RunResponse(RunFields):
    ending: Ending | None


def show_end(context: Context, row: asyncpg.Record) -> RunEnd:
    """Says how the run of a row has ended, or why it waits."""
    if ending := stored_ending(row["state"], row["ending"]):
        ending = masked(ending, context.secrets.mask)
        return {"reason": row["end_reason"] or in_words(ending), "ending": ending}
    is_held = row["is_paused"] and not (row["backfill"] or row["run_type"] == RunType.BACKFILL)
    return {"reason": _PAUSED if is_held else row["end_reason"], "ending": None}


def show_run(context: Context, row: asyncpg.Record) -> RunResponse:
    """Converts a row of `listings.RUNS` to a response."""
    return {
        **of_run(row),
        "state": row["state"],
        "run_type": row["run_type"],
        "data_interval_start": row["interval_start"],
        "data_interval_end": row["interval_end"],
        "queued_at": row["queued_at"],
        **times_of(row),
        "last_scheduling_decision": None,
        "triggered_by": _TRIGGERED_BY[row["run_type"]],
        "triggering_user_name": None if row["created_by"] == SCHEDULER else row["created_by"],
        "conf": Fragment(context.secrets.mask_json(row["conf"])),
        "note": context.secrets.mask_if_any(row["note"]),
        "dag_versions": [show_version(row)],
        "bundle_version": None,
        "partition_key": None,
        "partition_date": None,
        "concurrency_key": context.secrets.mask_if_any(row["concurrency_key"]),
        "priority": row["priority"],
        **show_end(context, row),
    }


class InstanceResponse(OfRun, Times):
    id: UUID
    task_id: str
    task_display_name: str
    map_index: int
    state: TaskState | None
    try_number: int
    max_tries: int
    queued_when: datetime | None
    scheduled_when: None
    hostname: str | None
    unixname: str | None
    pid: int | None
    pool: str
    pool_slots: int
    queue: str
    priority_weight: int | None
    operator: str
    operator_name: str
    executor: str | None
    executor_config: str
    note: str | None
    rendered_map_index: str | None
    rendered_fields: JsonObject
    trigger: None
    triggerer_job: None
    dag_version: DagVersion
    reason: str | None
    retry_at: datetime | None
    cut_short: bool
    worker: str | None


async def show_instances(context: Context, rows: Sequence[asyncpg.Record]) -> list[InstanceResponse]:
    """Converts rows of `listings.INSTANCES` or `listings.TRIES` to responses."""
    versions = await context.versions.get_many(context.database.api, (row["version"] for row in rows))
    tries = [(row["id"], row["try_number"]) for row in rows]
    placed = await placements(context.database.api, tries)
    return [
        _show_instance(context, row, versions[row["version"]], placed.get(its_try, Placement()))
        for row, its_try in zip(rows, tries, strict=True)
    ]


def _show_instance(
    context: Context, row: asyncpg.Record, version: Version, placement: Placement
) -> InstanceResponse:
    """A task that the version lacks shows with default settings."""
    task_id = row["task_id"]
    spec = version.graph.tasks.get(task_id) or TaskSpec(task_id=task_id, operator="", class_path="")
    priority = version.graph.priorities.get(task_id)
    reason = row["error"] or row["overruled"]
    if row["wait"] and (about := WAIT.decode(row["wait"]).about):
        reason = f"it waits for {about}"
    return {
        "id": UUID(int=row["id"]),
        **of_run(row),
        "task_id": task_id,
        "task_display_name": spec.display_name or task_id,
        "map_index": row["map_index"],
        "state": row["state"],
        "try_number": row["try_number"],
        "max_tries": row["max_tries"],
        **times_of(row),
        "queued_when": row["started_at"],
        "scheduled_when": None,
        "hostname": placement.hostname,
        "unixname": placement.unixname,
        "pid": placement.pid,
        "pool": spec.pool,
        "pool_slots": spec.pool_slots,
        "queue": spec.queue,
        "priority_weight": priority.weight if priority else None,
        "operator": spec.class_path.rpartition(".")[2],
        "operator_name": spec.operator,
        "executor": spec.executor,
        "executor_config": "{}",
        "note": context.secrets.mask_if_any(row["note"]),
        "rendered_map_index": row["map_label"] or (str(row["map_index"]) if row["map_index"] >= 0 else None),
        "rendered_fields": Fragment(row["rendered"] or "{}"),
        "trigger": None,
        "triggerer_job": None,
        "dag_version": show_version(row),
        "reason": context.secrets.mask_if_any(reason),
        "retry_at": row["retry_at"],
        "cut_short": row["cut_short"],
        "worker": placement.worker,
    }
