"""The routes for what DAG files define: tasks, schedules, versions and import errors."""

import asyncio
import os
from datetime import datetime
from functools import partial
from typing import Annotated, Literal, TypedDict, cast, get_args

import asyncpg
from msgspec import Meta
from orjson import Fragment

from slipstream.actions.next_runs import preview
from slipstream.actions.rerun import no_such_task
from slipstream.api.dags.schemas import (
    ComingRun,
    DagVersion,
    TaskResponse,
    schedule_in_words,
    show_task,
    show_tick,
    show_version,
    token_of,
)
from slipstream.api.framework.http import Int64
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.paths import DAG, check_exists
from slipstream.api.framework.routing import Routes
from slipstream.common import limits
from slipstream.common.errors import InvalidError, NotFoundError
from slipstream.common.tracebacks import with_lines_only_of
from slipstream.core import timetables
from slipstream.core.access import Action, User, may
from slipstream.core.dag.dialects import Dialect
from slipstream.core.states import RunType
from slipstream.protocol.events import about
from slipstream.services.context import Context
from slipstream.store.postgres.events import log_changes
from slipstream.store.reads import dag_listings
from slipstream.store.reads.list_queries import BUNDLE
from slipstream.store.tables import dags

routes = Routes()

_TaskOrder = Literal[
    "task_id", "task_display_name", "owner", "operator_name", "priority_weight", "retries", "start_date"
]


class TaskList(Counted):
    tasks: list[TaskResponse]


@routes.get(DAG + "/tasks", Action.READ_DAGS)
async def list_tasks(context: Context, dag_id: str, order_by: str = "task_id") -> TaskList:
    dag = await dags.get_dag(context.database.api, dag_id)
    if (field := order_by.removeprefix("-")) not in get_args(_TaskOrder):
        raise InvalidError("order_by", f"cannot order by {order_by!r}; use {', '.join(get_args(_TaskOrder))}")
    version = await context.versions.get(context.database.api, dag.version)
    specs, key = version.spec.tasks, cast(_TaskOrder, field)
    fits = len(specs) * len(dag.spec.params) <= limits.LISTED_PARAMS_BYTES
    params = Fragment(context.secrets.mask_json(dag.spec.params)) if fits else None
    tasks = await asyncio.to_thread(list, (show_task(context, task, dag.spec, params) for task in specs))
    tasks.sort(key=lambda task: (task[key] is None, task[key], task["task_id"]), reverse=field != order_by)
    return {"tasks": tasks, "total_entries": len(tasks)}


@routes.get(DAG + "/tasks/{task_id}", Action.READ_DAGS)
async def get_task(context: Context, dag_id: str, task_id: str) -> TaskResponse:
    dag = await dags.get_dag(context.database.api, dag_id)
    tasks = (await context.versions.get(context.database.api, dag.version)).graph.tasks
    if task_id not in tasks:
        raise no_such_task(dag_id, task_id, tasks)
    return show_task(context, tasks[task_id], dag.spec, Fragment(context.secrets.mask_json(dag.spec.params)))


class ScheduleResponse(TypedDict):
    dag_id: str
    summary: str | None
    description: str
    timezone: str
    dialect: Dialect
    dialect_reason: str
    catchup: bool
    is_paused: bool
    pause_reason: str | None
    use_job_schedule: bool
    warnings: tuple[str, ...]
    next_runs: list[ComingRun]
    runs_due: int
    more_runs_due: bool
    runs_at_once: int
    next_tick: ComingRun | None


@routes.get(DAG + "/schedule", Action.READ_DAGS)
async def get_schedule(
    context: Context, user: User, dag_id: str, count: Annotated[int, Meta(ge=1, le=1000)] = 5
) -> ScheduleResponse:
    """The schedule in words, the next runs, and what unpausing would start."""
    dag = await dags.get_dag(context.database.api, dag_id)
    coming = await preview(context, user, dag, count)
    return {
        "dag_id": dag.dag_id,
        "summary": timetables.summary(dag.schedule),
        "description": schedule_in_words(dag),
        "timezone": dag.spec.timezone,
        "dialect": dag.dialect,
        "dialect_reason": dag.dialect_reason,
        "catchup": dag.catchup(context.settings),
        "is_paused": dag.is_paused,
        "pause_reason": dag.pause_reason,
        "use_job_schedule": context.settings.use_job_schedule,
        "warnings": dag.warnings(context.settings),
        "next_runs": [show_tick(dag, tick, RunType.SCHEDULED) for tick in coming.next_runs],
        "runs_due": coming.due,
        "more_runs_due": coming.more_due,
        "runs_at_once": coming.at_once,
        "next_tick": show_tick(dag, coming.first_not_due, RunType.SCHEDULED)
        if coming.first_not_due
        else None,
    }


class DroppedTicks(TypedDict):
    id: int
    dag_id: str
    first: datetime
    last: datetime
    reason: str
    at: datetime


class DroppedTicksList(Counted):
    dropped_ticks: list[DroppedTicks]


@routes.get(DAG + "/droppedTicks", Action.READ_DAGS)
async def list_dropped_ticks(
    context: Context, dag_id: str, page: Annotated[Page, dag_listings.DROPPED_TICKS]
) -> DroppedTicksList:
    """Ranges of logical dates that got no run, and why."""
    await check_exists(context, dag_id)
    shown, total = await page.show(lambda row: cast(DroppedTicks, dict(row)))
    return {"dropped_ticks": shown, "total_entries": total}


class DagVersionList(Counted):
    dag_versions: list[DagVersion]


@routes.get(DAG + "/dagVersions", Action.READ_DAGS)
async def list_versions(
    context: Context, dag_id: str, page: Annotated[Page, dag_listings.VERSIONS]
) -> DagVersionList:
    await check_exists(context, dag_id)
    shown, total = await page.show(show_version)
    return {"dag_versions": shown, "total_entries": total}


async def find_version(context: Context, dag_id: str, number: int | None) -> asyncpg.Record:
    """Finds a version of the DAG by its number, or the newest if `number` is None."""
    filters = {"dag_id": dag_id} if number is None else {"dag_id": dag_id, "version_number": number}
    for row in await dag_listings.VERSIONS.rows(context.database.api, filters, ["-version_number"], 1):
        return row
    await dags.get_dag(context.database.api, dag_id)
    raise NotFoundError(f"{dag_id} has no version {number}")


@routes.get(DAG + "/dagVersions/{version_number}", Action.READ_DAGS)
async def get_version(context: Context, dag_id: str, version_number: int) -> DagVersion:
    return show_version(await find_version(context, dag_id, version_number))


class ParseRequest(TypedDict):
    filename: str


@routes.put("/api/v2/parseDagFile/{file_token}", Action.PARSE, status=201)
async def parse_again(context: Context, user: User, file_token: str) -> ParseRequest:
    """Have a file executed again now. An edit needs no such request."""
    for file in await dags.known_files(context.database.api):
        if token_of(file) == file_token:
            await log_changes(context.database.api, [about("parse", user.name, "requested", file)])
            return {"filename": file}
    raise NotFoundError("there is no such DAG file")


class ImportErrorResponse(TypedDict):
    import_error_id: int
    timestamp: datetime
    filename: str
    bundle_name: str
    stack_trace: str
    cause: str
    file: str
    line: int | None
    file_token: str


def _show_import_error(context: Context, user: User, row: asyncpg.Record) -> ImportErrorResponse:
    traceback = context.cipher.unseal(row["traceback"]) or ""
    if not may(user, Action.READ_ALL_FILES, None):
        dag_file = f"{os.path.abspath(context.settings.dags)}/{row['file']}"
        traceback = with_lines_only_of(dag_file, traceback)
    place = row["cause_file"] + (f", line {row['cause_line']}" if row["cause_line"] else "")
    return {
        "import_error_id": row["id"],
        "timestamp": row["at"],
        "filename": row["file"],
        "bundle_name": BUNDLE,
        "stack_trace": "\n".join(filter(None, [traceback.rstrip(), f"{place}: {row['cause']}"])),
        "cause": row["cause"],
        "file": row["cause_file"],
        "line": row["cause_line"],
        "file_token": token_of(row["file"]),
    }


class ImportErrorList(Counted):
    import_errors: list[ImportErrorResponse]


@routes.get("/api/v2/importErrors", Action.READ_DAGS)
async def list_import_errors(
    context: Context, user: User, page: Annotated[Page, dag_listings.IMPORT_ERRORS]
) -> ImportErrorList:
    """Only an admin's `stack_trace` quotes other files than the DAG file, and what the file printed."""
    shown, total = await page.show(partial(_show_import_error, context, user))
    return {"import_errors": shown, "total_entries": total}


@routes.get("/api/v2/importErrors/{import_error_id}", Action.READ_DAGS)
async def get_import_error(context: Context, user: User, import_error_id: Int64) -> ImportErrorResponse:
    for row in await dag_listings.IMPORT_ERRORS.rows(context.database.api, {"id": import_error_id}):
        return _show_import_error(context, user, row)
    raise NotFoundError(f"there is no import error {import_error_id}")
