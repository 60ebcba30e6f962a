"""DAGs and tasks in the shapes of Airflow's REST API. Fields that Airflow lacks come last in each."""

import base64
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict
from uuid import UUID

import asyncpg
import msgspec
from orjson import Fragment

from slipstream.api.framework.http import JsonObject
from slipstream.core import timetables
from slipstream.core.dag import assets
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.dialects import Dialect
from slipstream.core.dag.spec import DagSpec, TaskSpec
from slipstream.core.states import RunType
from slipstream.core.timetables.schedules import Continuous, Never, Once, Tick
from slipstream.services.context import Context
from slipstream.store.reads.list_queries import BUNDLE
from slipstream.store.tables.dags import dag_from


def schedule_in_words(stored: Dag) -> str:
    by_time = timetables.in_words(stored.schedule)
    if not stored.spec.assets:
        return by_time
    on_assets = f"hen there is news of {assets.in_words(stored.spec.assets)}"
    return f"W{on_assets}" if isinstance(stored.schedule, Never) else f"{by_time}; and w{on_assets}"


def token_of(file: str) -> str:
    return base64.urlsafe_b64encode(file.encode()).decode()


def missing_pool(name: str) -> str:
    return f"its tasks wait for the pool {name!r}, which does not exist"


class DagName(TypedDict):
    dag_id: str
    dag_display_name: str


def dag_name(row: asyncpg.Record) -> DagName:
    return {"dag_id": row["dag_id"], "dag_display_name": row["display_name"]}


class DagTag(DagName):
    name: str


class RunRateLimit(TypedDict):
    starts: int
    seconds: float


class DagResponse(DagName):
    is_paused: bool
    is_stale: bool
    last_parsed_time: datetime
    last_parse_duration: float
    last_expired: None
    bundle_name: str
    bundle_version: None
    relative_fileloc: str
    fileloc: str
    file_token: str
    description: str | None
    timetable_summary: str | None
    timetable_description: str
    timetable_partitioned: bool
    timetable_periodic: bool
    is_backfillable: bool
    allowed_run_types: None
    tags: list[DagTag]
    owners: list[str]
    max_active_tasks: int
    max_active_runs: int
    max_active_runs_per_key: int | None
    run_rate_limit: RunRateLimit | None
    max_consecutive_failed_dag_runs: int
    has_task_concurrency_limits: bool
    has_import_errors: bool
    next_dagrun_logical_date: datetime | None
    next_dagrun_data_interval_start: datetime | None
    next_dagrun_data_interval_end: datetime | None
    next_dagrun_run_after: datetime | None
    catchup: bool
    timezone: str
    dialect: Dialect
    dialect_reason: str
    pause_reason: str | None
    schedule_error: str | None
    warnings: list[str]


def show_dag(row: asyncpg.Record, context: Context) -> DagResponse:
    stored, names, settings = dag_from(row), dag_name(row), context.settings
    spec, upcoming, rate = stored.spec, stored.next_tick, stored.spec.run_rate_limit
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
        "file_token": token_of(stored.file),
        "description": context.secrets.mask_if_any(spec.description),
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
        "max_active_runs_per_key": spec.max_active_runs_per_key,
        "run_rate_limit": {"starts": rate.starts, "seconds": rate.seconds} if rate else None,
        "max_consecutive_failed_dag_runs": spec.max_consecutive_failed_runs,
        "has_task_concurrency_limits": row["has_task_limits"],
        "has_import_errors": row["has_import_errors"],
        "next_dagrun_logical_date": upcoming.start if upcoming else None,
        "next_dagrun_data_interval_start": upcoming.start if upcoming else None,
        "next_dagrun_data_interval_end": upcoming.end if upcoming else None,
        "next_dagrun_run_after": upcoming.run_after if upcoming else None,
        "catchup": stored.catchup(settings),
        "timezone": spec.timezone,
        "dialect": stored.dialect,
        "dialect_reason": stored.dialect_reason,
        "pause_reason": stored.pause_reason,
        "schedule_error": stored.schedule_error,
        "warnings": [*stored.warnings(settings), *map(missing_pool, row["missing_pools"])],
    }


class DagVersion(DagName):
    id: UUID
    version_number: int
    created_at: datetime
    bundle_name: str
    bundle_version: None
    bundle_url: None


def show_version(row: asyncpg.Record) -> DagVersion:
    return {
        "id": UUID(int=row["version"]),
        "version_number": row["version_number"],
        **dag_name(row),
        "created_at": row["version_created_at"],
        "bundle_name": BUNDLE,
        "bundle_version": None,
        "bundle_url": None,
    }


class DagDetails(DagResponse):
    dag_run_timeout: str | None
    asset_expression: dict[str, Any] | None
    doc_md: str | None
    start_date: datetime | None
    end_date: datetime | None
    is_paused_upon_creation: bool | None
    params: JsonObject
    render_template_as_native_obj: bool
    template_search_path: tuple[str, ...] | None
    last_parsed: datetime
    default_args: JsonObject
    is_favorite: bool
    active_runs_count: int
    concurrency: int
    latest_dag_version: DagVersion


def _asset_expression(condition: assets.Condition) -> dict[str, Any]:
    if not isinstance(condition, str):
        return {condition.how: [_asset_expression(part) for part in condition.parts]}
    kind, _, name = condition.partition(":")
    return {"uri": {"asset": {"uri": name}}, "name": {"asset_ref": {"name": name}}}.get(
        kind, {kind: {"name": name}}
    )


def show_details(row: asyncpg.Record, context: Context) -> DagDetails:
    spec = dag_from(row).spec
    timeout = None if spec.run_timeout is None else msgspec.to_builtins(timedelta(seconds=spec.run_timeout))
    return {
        **show_dag(row, context),
        "dag_run_timeout": timeout,
        "asset_expression": _asset_expression(spec.assets) if spec.assets else None,
        "doc_md": context.secrets.mask_if_any(spec.doc_md),
        "start_date": spec.start_date,
        "end_date": spec.end_date,
        "is_paused_upon_creation": spec.paused_upon_creation,
        "params": Fragment(context.secrets.mask_json(spec.params)),
        "render_template_as_native_obj": spec.native_templates,
        "template_search_path": spec.template_searchpath or None,
        "last_parsed": row["parsed_at"],
        "default_args": Fragment(spec.default_args),
        "is_favorite": False,
        "active_runs_count": row["active_runs"],
        "concurrency": spec.max_active_tasks,
        "latest_dag_version": show_version(row),
    }


TimeDelta = TypedDict(
    "TimeDelta", {"__type": Literal["TimeDelta"], "days": int, "seconds": int, "microseconds": int}
)


def _time_delta(seconds: float) -> TimeDelta:
    delta = timedelta(seconds=seconds)
    return {
        "__type": "TimeDelta",
        "days": delta.days,
        "seconds": delta.seconds,
        "microseconds": delta.microseconds,
    }


class ClassRef(TypedDict):
    module_path: str
    class_name: str


class TaskResponse(TypedDict):
    task_id: str
    task_display_name: str
    owner: str
    start_date: datetime | None
    end_date: datetime | None
    trigger_rule: str
    depends_on_past: bool
    wait_for_downstream: bool
    retries: int
    queue: str
    pool: str
    pool_slots: int
    execution_timeout: TimeDelta | None
    retry_delay: TimeDelta
    retry_exponential_backoff: float
    priority_weight: int
    weight_rule: str
    ui_color: str
    ui_fgcolor: str
    template_fields: tuple[str, ...]
    downstream_task_ids: tuple[str, ...]
    doc_md: str | None
    operator_name: str
    params: JsonObject | None
    class_ref: ClassRef
    is_mapped: bool
    extra_links: list[str]
    edge_labels: dict[str, str]
    group_id: str | None


def show_task(context: Context, spec: TaskSpec, of: DagSpec, params: Fragment | None) -> TaskResponse:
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
        "execution_timeout": None if spec.execution_timeout is None else _time_delta(spec.execution_timeout),
        "retry_delay": _time_delta(spec.retry_delay),
        "retry_exponential_backoff": spec.retry_backoff,
        "priority_weight": spec.priority_weight,
        "weight_rule": spec.weight_rule,
        "ui_color": spec.ui_color,
        "ui_fgcolor": spec.ui_fgcolor,
        "template_fields": spec.template_fields,
        "downstream_task_ids": spec.downstream,
        "doc_md": context.secrets.mask_if_any(spec.doc_md),
        "operator_name": spec.operator,
        "params": params,
        "class_ref": {"module_path": module, "class_name": name},
        "is_mapped": spec.expansion is not None and not spec.expansion.of_group,
        "extra_links": [],
        "edge_labels": spec.edge_labels,
        "group_id": spec.group,
    }


class ComingRun(TypedDict):
    dag_run_id: str
    logical_date: datetime
    starts_at: datetime
    covers_from: datetime
    covers_to: datetime


def show_tick(dag: Dag, tick: Tick, run_type: RunType) -> ComingRun:
    return {
        "dag_run_id": dag.run_id(run_type, tick.start, tick.run_after),
        "logical_date": tick.start,
        "starts_at": tick.run_after,
        "covers_from": tick.start,
        "covers_to": tick.end,
    }
