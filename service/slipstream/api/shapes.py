"""Stored rows in the shapes of Airflow's REST API. Fields that Airflow lacks come last in each."""

import base64
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

import asyncpg
import orjson

from slipstream.core import assets, timetables
from slipstream.core.dag import Dag
from slipstream.core.events import SCHEDULER
from slipstream.core.schedules import Continuous, Never, Once
from slipstream.core.settings import Settings
from slipstream.core.spec import DagSpec, TaskSpec
from slipstream.core.states import RunType
from slipstream.store.code import Version
from slipstream.store.dags import dag_from
from slipstream.store.runs import WAIT

Json = dict[str, Any]
Mask = Callable[[str], str]
BUNDLE = "dags-folder"
_TRIGGERED_BY = {
    RunType.MANUAL: "rest_api",
    RunType.SCHEDULED: "timetable",
    RunType.BACKFILL: "backfill",
    RunType.ASSET_TRIGGERED: "asset",
}


def schedule_in_words(stored: Dag) -> str:
    by_time = timetables.in_words(stored.schedule)
    if not stored.spec.assets:
        return by_time
    on_assets = f"hen there is news of {assets.in_words(stored.spec.assets)}"
    return f"W{on_assets}" if isinstance(stored.schedule, Never) else f"{by_time}; and w{on_assets}"


def dag(row: asyncpg.Record, settings: Settings) -> Json:
    stored = dag_from(row)
    spec, upcoming, names = (
        stored.spec,
        stored.next_tick,
        {"dag_id": row["dag_id"], "dag_display_name": row["display_name"]},
    )
    periodic = not isinstance(stored.schedule, Never | Once | Continuous)
    return {
        **names,
        "is_paused": stored.is_paused,
        "is_stale": stored.is_stale,
        "last_parsed_time": row["parsed_at"],
        "last_parse_duration": row["parse_seconds"],
        "last_expired": None,
        "bundle_name": BUNDLE,
        "bundle_version": None,
        "relative_fileloc": stored.file,
        "fileloc": str(settings.dags / stored.file),
        "file_token": base64.urlsafe_b64encode(stored.file.encode()).decode(),
        "description": spec.description,
        "timetable_summary": timetables.summary(stored.schedule) or ("Asset" if spec.assets else None),
        "timetable_description": schedule_in_words(stored),
        "timetable_partitioned": False,
        "timetable_periodic": periodic,
        "is_backfillable": periodic,
        "allowed_run_types": None,
        "tags": [{"name": tag, **names} for tag in spec.tags],
        "owners": row["owners"],
        "max_active_tasks": spec.max_active_tasks,
        "max_active_runs": spec.max_active_runs,
        "max_consecutive_failed_dag_runs": spec.max_consecutive_failed_runs,
        "has_task_concurrency_limits": row["has_task_limits"],
        "has_import_errors": row["has_import_errors"],
        "next_dagrun_logical_date": upcoming and upcoming.start,
        "next_dagrun_data_interval_start": upcoming and upcoming.start,
        "next_dagrun_data_interval_end": upcoming and upcoming.end,
        "next_dagrun_run_after": upcoming and upcoming.run_after,
        "catchup": stored.catchup(settings),
        "timezone": spec.timezone,
        "dialect": stored.dialect,
        "dialect_reason": stored.dialect_reason,
        "pause_reason": stored.pause_reason,
        "schedule_error": stored.schedule_error,
        "warnings": [
            *stored.warnings(settings),
            *(f"its tasks wait for the pool {name!r}, which does not exist" for name in row["missing_pools"]),
        ],
    }


def _duration(seconds: float | None) -> Json | None:
    if seconds is None:
        return None
    delta = timedelta(seconds=seconds)
    return {
        "__type": "TimeDelta",
        "days": delta.days,
        "seconds": delta.seconds,
        "microseconds": delta.microseconds,
    }


def task(spec: TaskSpec, of: DagSpec) -> Json:
    module, _, name = spec.class_path.rpartition(".")
    return {
        "task_id": spec.task_id,
        "task_display_name": spec.display_name or spec.task_id,
        "owner": spec.owner,
        "start_date": spec.start_date or of.start_date,
        "end_date": spec.end_date or of.end_date,
        "trigger_rule": spec.trigger_rule,
        "depends_on_past": spec.depends_on_past,
        "wait_for_downstream": spec.wait_for_downstream,
        "retries": spec.retries,
        "queue": spec.queue,
        "pool": spec.pool,
        "pool_slots": spec.pool_slots,
        "execution_timeout": _duration(spec.execution_timeout),
        "retry_delay": _duration(spec.retry_delay),
        "retry_exponential_backoff": spec.retry_backoff,
        "priority_weight": spec.priority_weight,
        "weight_rule": spec.weight_rule,
        "ui_color": spec.ui_color,
        "ui_fgcolor": spec.ui_fgcolor,
        "template_fields": spec.template_fields,
        "downstream_task_ids": spec.downstream,
        "doc_md": spec.doc_md,
        "operator_name": spec.operator,
        "params": orjson.Fragment(of.params),
        "class_ref": {"module_path": module, "class_name": name},
        "is_mapped": spec.expansion is not None and not spec.expansion.of_group,
        "extra_links": [],
        "edge_labels": spec.edge_labels,
        "group_id": spec.group,
    }


def import_error(row: asyncpg.Record) -> Json:
    place = row["cause_file"] + (f", line {row['cause_line']}" if row["cause_line"] else "")
    return {
        "import_error_id": row["id"],
        "timestamp": row["at"],
        "filename": row["file"],
        "bundle_name": BUNDLE,
        "stack_trace": "\n".join(filter(None, [row["traceback"].rstrip(), f"{place}: {row['cause']}"])),
        "cause": row["cause"],
        "file": row["cause_file"],
        "line": row["cause_line"],
    }


def _version(row: asyncpg.Record) -> Json:
    return {
        "id": UUID(int=row["version"]),
        "version_number": row["version_number"],
        "dag_id": row["dag_id"],
        "dag_display_name": row["display_name"],
        "created_at": row["version_created_at"],
        "bundle_name": BUNDLE,
        "bundle_version": None,
        "bundle_url": None,
    }


def _times(start: datetime | None, end: datetime | None) -> Json:
    return {
        "start_date": start,
        "end_date": end,
        "duration": (end - start).total_seconds() if start and end else None,
    }


def _of_run(row: asyncpg.Record) -> Json:
    return {
        "dag_id": row["dag_id"],
        "dag_run_id": row["run_id"],
        "dag_display_name": row["display_name"],
        "logical_date": row["logical_date"],
        "run_after": row["run_after"],
    }


def run(row: asyncpg.Record, mask_json: Mask) -> Json:
    held_by_pause = row["is_paused"] and not (
        row["ended_at"] or row["backfill"] or row["run_type"] == RunType.BACKFILL
    )
    return {
        **_of_run(row),
        "state": row["state"],
        "run_type": row["run_type"],
        "data_interval_start": row["interval_start"],
        "data_interval_end": row["interval_end"],
        "queued_at": row["queued_at"],
        **_times(row["started_at"], row["ended_at"]),
        "last_scheduling_decision": None,
        "triggered_by": _TRIGGERED_BY[row["run_type"]],
        "triggering_user_name": None if row["created_by"] == SCHEDULER else row["created_by"],
        "conf": orjson.Fragment(mask_json(row["conf"])),
        "note": row["note"],
        "dag_versions": [_version(row)],
        "bundle_version": None,
        "partition_key": None,
        "partition_date": None,
        "reason": "the DAG is paused; this run waits until it is unpaused"
        if held_by_pause
        else row["end_reason"],
    }


def instance(row: asyncpg.Record, version: Version, mask: Mask) -> Json:
    """Also one try of it. A task that the version lacks shows with default settings."""
    task_id = row["task_id"]
    spec = version.graph.tasks.get(task_id) or TaskSpec(task_id=task_id, operator="", class_path="")
    priority = version.graph.priorities.get(task_id)
    reason = row["error"] or row["overruled"]
    if row["wait"] and (about := WAIT.decode(row["wait"]).about):
        reason = f"it waits for {about}"
    return {
        "id": UUID(int=row["id"]),
        **_of_run(row),
        "task_id": task_id,
        "task_display_name": spec.display_name or task_id,
        "map_index": row["map_index"],
        "state": row["state"],
        "try_number": row["try_number"],
        "max_tries": row["max_tries"],
        **_times(row["started_at"], row["ended_at"]),
        "queued_when": row["started_at"],
        "scheduled_when": None,
        "hostname": None,
        "unixname": None,
        "pid": None,
        "pool": spec.pool,
        "pool_slots": spec.pool_slots,
        "queue": spec.queue,
        "priority_weight": priority and priority.weight,
        "operator": spec.class_path.rpartition(".")[2],
        "operator_name": spec.operator,
        "executor": None,
        "executor_config": "{}",
        "note": row["note"],
        "rendered_map_index": row["map_label"] or (str(row["map_index"]) if row["map_index"] >= 0 else None),
        "rendered_fields": orjson.Fragment(row["rendered"] or "{}"),
        "trigger": None,
        "triggerer_job": None,
        "dag_version": _version(row),
        "reason": reason and mask(reason),
        "retry_at": row["retry_at"],
    }


def xcom(row: asyncpg.Record, mask: Mask) -> Json:
    return {
        **_of_run(row),
        "run_id": row["run_id"],
        "task_id": row["task_id"],
        "task_display_name": row["task_id"],
        "map_index": row["map_index"],
        "key": mask(row["key"]),
        "timestamp": row["at"],
    }


def backfill(row: asyncpg.Record, mask_json: Mask) -> Json:
    ended = row["completed_at"] is not None
    return {
        **{
            name: row[name]
            for name in ("id", "dag_id", "from_date", "to_date", "is_paused", "max_active_runs")
        },
        **{name: row[name] for name in ("created_at", "updated_at", "completed_at")},
        "dag_display_name": row["display_name"],
        "dag_run_conf": orjson.Fragment(mask_json(row["conf"] or "{}")),
        "reprocess_behavior": row["reprocess"],
        "run_backwards": row["backwards"],
        "task_ids": row["task_ids"],
        "is_cancelled": row["is_cancelled"],
        "blocked": row["blocked"],
        "progress": {
            "total": row["total"],
            "succeeded": row["succeeded" if ended else "succeeded_so_far"],
            "failed": row["failed" if ended else "failed_so_far"],
            "running": row["running"],
        },
    }
