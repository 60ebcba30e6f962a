"""DAGs, their tasks and schedules, and import errors."""

from typing import Annotated, Literal

from aiohttp import web
from msgspec import UNSET, Meta, UnsetType

from slipstream.api import http, shapes
from slipstream.api.http import USER, Model, Paging, Patching, context_of, read_query, respond
from slipstream.core import timetables
from slipstream.core.dag import Dag
from slipstream.core.errors import InvalidError, NotFoundError
from slipstream.core.schedules import Tick
from slipstream.core.states import RunType
from slipstream.scheduler.preview import preview
from slipstream.store import dags, listings

routes = web.RouteTableDef()


class DagQuery(Paging, kw_only=True):
    tags_match_mode: Literal["any", "all"] = "any"


@routes.get("/api/v2/dags")
async def list_dags(request: web.Request) -> web.StreamResponse:
    query = read_query(request, DagQuery, besides=listings.DAGS.filters)
    filters = {"exclude_stale": True} | http.read_filters(request, listings.DAGS)
    if query.tags_match_mode == "all" and "tags" in filters:
        filters["all_tags"] = filters.pop("tags")
    rows, total = await http.read_page(request, listings.DAGS, filters, query)
    settings = context_of(request).settings
    return respond({"dags": [shapes.dag(row, settings) for row in rows], "total_entries": total})


@routes.get("/api/v2/dags/{dag_id}")
async def get_dag(request: web.Request) -> web.StreamResponse:
    context, dag_id = context_of(request), request.match_info["dag_id"]
    for row in await listings.DAGS.rows(context.database.api, {"dag_id": dag_id}):
        return respond(shapes.dag(row, context.settings))
    raise NotFoundError(f"there is no DAG {dag_id!r}")


class DagPatch(Model):
    is_paused: bool
    wait_for_next_tick: bool | UnsetType = UNSET


@routes.patch("/api/v2/dags/{dag_id}")
async def patch_dag(request: web.Request) -> web.StreamResponse:
    context, patch = context_of(request), await http.read_body(request, DagPatch)
    if "is_paused" not in http.masked(read_query(request, Patching).update_mask, patch):
        raise InvalidError("update_mask", "it must include is_paused")
    skip_due_at = context.now() if patch.wait_for_next_tick is True and not patch.is_paused else None
    async with context.database.api.acquire() as connection:
        dag_id = request.match_info["dag_id"]
        await dags.set_paused(
            connection, dag_id, paused=patch.is_paused, actor=request[USER].name, skip_due_at=skip_due_at
        )
    return await get_dag(request)


async def dag_in_path(request: web.Request) -> Dag:
    return await dags.get_dag(context_of(request).database.api, request.match_info["dag_id"])


class TaskQuery(Model):
    order_by: str = "task_id"


_TASK_ORDERS = (
    "task_id",
    "task_display_name",
    "owner",
    "operator_name",
    "priority_weight",
    "retries",
    "start_date",
)


@routes.get("/api/v2/dags/{dag_id}/tasks")
async def list_tasks(request: web.Request) -> web.StreamResponse:
    context, dag, order_by = (
        context_of(request),
        await dag_in_path(request),
        read_query(request, TaskQuery).order_by,
    )
    if (field := order_by.removeprefix("-")) not in _TASK_ORDERS:
        raise InvalidError("order_by", f"cannot order by {order_by!r}; use {', '.join(_TASK_ORDERS)}")
    version = await context.versions.get(context.database.api, dag.version)
    tasks = [shapes.task(task, dag.spec) for task in version.spec.tasks]
    tasks.sort(
        key=lambda task: (task[field] is None, task[field], task["task_id"]), reverse=field != order_by
    )
    return respond({"tasks": tasks, "total_entries": len(tasks)})


@routes.get("/api/v2/dags/{dag_id}/tasks/{task_id}")
async def get_task(request: web.Request) -> web.StreamResponse:
    context, dag, task_id = context_of(request), await dag_in_path(request), request.match_info["task_id"]
    version = await context.versions.get(context.database.api, dag.version)
    if task_id not in version.graph.tasks:
        raise NotFoundError(f"{dag.dag_id} has no task {task_id!r}")
    return respond(shapes.task(version.graph.tasks[task_id], dag.spec))


def show_tick(dag: Dag, tick: Tick, run_type: RunType) -> shapes.Json:
    return {
        "dag_run_id": dag.run_id(run_type, tick.start, tick.run_after),
        "logical_date": tick.start,
        "starts_at": tick.run_after,
        "covers_from": tick.start,
        "covers_to": tick.end,
    }


class ScheduleQuery(Model):
    count: Annotated[int, Meta(ge=1, le=1000)] = 5


@routes.get("/api/v2/dags/{dag_id}/schedule")
async def get_schedule(request: web.Request) -> web.StreamResponse:
    context, dag = context_of(request), await dag_in_path(request)
    coming = await preview(context, dag, read_query(request, ScheduleQuery).count)
    return respond(
        {
            "dag_id": dag.dag_id,
            "summary": timetables.summary(dag.schedule),
            "description": shapes.schedule_in_words(dag),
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
            "runs_at_once": min(coming.due, dag.spec.max_active_runs),
            "next_tick": coming.first_not_due and show_tick(dag, coming.first_not_due, RunType.SCHEDULED),
        }
    )


@routes.get("/api/v2/dags/{dag_id}/droppedTicks")
async def list_dropped_ticks(request: web.Request) -> web.StreamResponse:
    await check_dag_in_path(request)
    return await http.respond_with_page(request, listings.DROPPED_TICKS, "dropped_ticks", dict)


async def check_dag_in_path(request: web.Request) -> None:
    if request.match_info["dag_id"] != "~":
        await dag_in_path(request)


@routes.get("/api/v2/importErrors")
async def list_import_errors(request: web.Request) -> web.StreamResponse:
    return await http.respond_with_page(request, listings.IMPORT_ERRORS, "import_errors", shapes.import_error)


@routes.get("/api/v2/importErrors/{import_error_id}")
async def get_import_error(request: web.Request) -> web.StreamResponse:
    key = http.convert("import_error_id", request.match_info["import_error_id"], http.Int64)
    for row in await listings.IMPORT_ERRORS.rows(context_of(request).database.api, {"id": key}):
        return respond(shapes.import_error(row))
    raise NotFoundError(f"there is no import error {key}")
