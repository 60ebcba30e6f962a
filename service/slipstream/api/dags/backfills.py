"""The routes of backfills."""

from datetime import datetime
from functools import partial
from typing import Annotated, TypedDict

import asyncpg
from msgspec import Meta
from orjson import Fragment

from slipstream.actions import backfill, backfill_control
from slipstream.actions.trigger import runnable_dag
from slipstream.api.dags.schemas import ComingRun, DagName, dag_name, show_tick
from slipstream.api.framework import http
from slipstream.api.framework.http import NULL, Int64, JsonObject, Model, Name, RawObject, Several
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.routing import Routes
from slipstream.common import limits
from slipstream.common.errors import InvalidError, NotFoundError
from slipstream.core.access import Action, User, authorize
from slipstream.core.dag.dag import Dag
from slipstream.core.states import RunType
from slipstream.services.context import Context
from slipstream.store.reads import listings
from slipstream.store.tables.backfills import Order, Reprocess

routes = Routes()
BACKFILL = r"/api/v2/backfills/{backfill_id:\d+}"
RUNS_AT_ONCE = 10


class BackfillBody(Model):
    dag_id: Name
    from_date: Name
    to_date: Name
    run_backwards: bool = False
    dag_run_conf: RawObject = NULL
    reprocess_behavior: Reprocess = "none"
    max_active_runs: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    run_on_latest_version: bool | None = None
    task_ids: Annotated[Several[Name], Meta(min_length=1)] | None = None
    include_upstream: bool = False
    include_downstream: bool = False


async def _read_order(context: Context, user: User, body: BackfillBody) -> tuple[Dag, Order]:
    authorize(user, Action.BACKFILL, body.dag_id)  # before an error can tell anything about the DAG
    dag = await runnable_dag(context, body.dag_id)
    graph, task_ids = (await context.versions.get(context.database.api, dag.version)).graph, None
    if body.task_ids:
        if unknown := set(body.task_ids) - graph.tasks.keys():
            raise InvalidError("task_ids", f"{dag.dag_id} has no task {min(unknown)!r}")
        chosen = graph.with_setups_and_teardowns(
            graph.around(body.task_ids, upstream=body.include_upstream, downstream=body.include_downstream)
        )
        if len(chosen) < len(graph.tasks):
            task_ids = [task_id for task_id in graph.tasks if task_id in chosen]
    return dag, Order(
        dag_id=dag.dag_id,
        from_date=http.read_date("from_date", body.from_date, dag.spec.timezone),
        to_date=http.read_date("to_date", body.to_date, dag.spec.timezone, end=True),
        reprocess=body.reprocess_behavior,
        task_ids=task_ids,
        backwards=body.run_backwards,
        on_latest_version=body.run_on_latest_version is not False,
        # A DAG that allows one run at a time may not be safe with more.
        max_active_runs=body.max_active_runs or max(1, min(RUNS_AT_ONCE, dag.spec.max_active_runs)),
        conf=await http.read_conf("dag_run_conf", body.dag_run_conf),
        created_by=user.name,
    )


class Progress(TypedDict):
    total: int
    succeeded: int
    failed: int
    running: int


class BackfillResponse(DagName):
    id: int
    from_date: datetime
    to_date: datetime
    is_paused: bool
    max_active_runs: int
    created_at: datetime
    updated_at: datetime
    completed_at: datetime | None
    dag_run_conf: JsonObject
    reprocess_behavior: Reprocess
    run_backwards: bool
    task_ids: list[str] | None
    is_cancelled: bool
    left_to_schedule: int
    blocked: str | None
    progress: Progress


def _show(context: Context, row: asyncpg.Record) -> BackfillResponse:
    ended = row["completed_at"] is not None
    return {
        "id": row["id"],
        **dag_name(row),
        "from_date": row["from_date"],
        "to_date": row["to_date"],
        "is_paused": row["is_paused"],
        "max_active_runs": row["max_active_runs"],
        "created_at": row["created_at"],
        "updated_at": row["updated_at"],
        "completed_at": row["completed_at"],
        "dag_run_conf": Fragment(context.secrets.mask_json(row["conf"] or "{}")),
        "reprocess_behavior": row["reprocess"],
        "run_backwards": row["backwards"],
        "task_ids": row["task_ids"],
        "is_cancelled": row["is_cancelled"],
        "left_to_schedule": row["left_to_schedule"],
        "blocked": row["blocked"],
        "progress": {
            "total": row["total"],
            "succeeded": row["succeeded" if ended else "succeeded_so_far"],
            "failed": row["failed" if ended else "failed_so_far"],
            "running": row["running"],
        },
    }


@routes.post("/api/v2/backfills", Action.BACKFILL)
async def create_backfill(context: Context, user: User, body: BackfillBody) -> BackfillResponse:
    dag, order = await _read_order(context, user, body)
    return await get_backfill(context, await backfill.create(context, user, dag, order))


class PlannedRun(ComingRun):
    action: str
    partition_key: None
    partition_date: None


class BackfillPlan(Counted):
    backfills: list[PlannedRun]
    left_as_they_are: int
    run_again: int
    with_own_conf: int  # how many of the reruns have a conf; they keep it unless the backfill has one
    newest_code_problem: str | None  # why the backfill would be refused


@routes.post("/api/v2/backfills/dry_run", Action.BACKFILL)
async def preview_backfill(
    context: Context,
    user: User,
    body: BackfillBody,
    limit: Annotated[int, Meta(ge=0, le=limits.BACKFILL_RUNS)] = limits.BACKFILL_RUNS,
) -> BackfillPlan:
    """The runs that a backfill would make or run again."""
    dag, order = await _read_order(context, user, body)
    steps, runs = await backfill.plan(context, user, dag, order), list[PlannedRun]()
    taken = [step for step in steps if step.action != "leave"]
    for step in taken[:limit]:
        coming = show_tick(dag, step.tick, RunType.BACKFILL)
        if step.existing:
            coming["dag_run_id"] = step.existing.run_id
        runs.append({**coming, "action": step.action, "partition_key": None, "partition_date": None})
    return {
        "backfills": runs,
        "total_entries": len(taken),
        "left_as_they_are": len(steps) - len(taken),
        "run_again": sum(step.action == "rerun" for step in taken),
        "with_own_conf": sum(step.existing.has_conf for step in taken if step.existing),
        "newest_code_problem": await backfill.check_reruns(context, dag, order, steps),
    }


class BackfillList(Counted):
    backfills: list[BackfillResponse]


@routes.get("/api/v2/backfills", Action.READ_DAGS)
async def list_backfills(context: Context, page: Annotated[Page, listings.BACKFILLS]) -> BackfillList:
    shown, total = await page.show(partial(_show, context))
    return {"backfills": shown, "total_entries": total}


@routes.get(BACKFILL, Action.READ_DAGS)
async def get_backfill(context: Context, backfill_id: Int64) -> BackfillResponse:
    for row in await listings.BACKFILLS.rows(context.database.api, {"id": backfill_id}):
        return _show(context, row)
    raise NotFoundError(f"there is no backfill {backfill_id}")


@routes.put(BACKFILL + "/pause", Action.BACKFILL)
async def pause_backfill(context: Context, user: User, backfill_id: Int64) -> BackfillResponse:
    await backfill_control.set_paused(context, user, backfill_id, paused=True)
    return await get_backfill(context, backfill_id)


@routes.put(BACKFILL + "/unpause", Action.BACKFILL)
async def unpause_backfill(context: Context, user: User, backfill_id: Int64) -> BackfillResponse:
    await backfill_control.set_paused(context, user, backfill_id, paused=False)
    return await get_backfill(context, backfill_id)


@routes.put(BACKFILL + "/cancel", Action.BACKFILL)
async def cancel_backfill(context: Context, user: User, backfill_id: Int64) -> BackfillResponse:
    await backfill_control.cancel(context, user, backfill_id)
    return await get_backfill(context, backfill_id)


class CancelPreview(TypedDict):
    will_not_start: int
    left_to_schedule: int
    going_on: int
    is_dag_paused: bool
    stops_blocked_runs: bool


@routes.put(BACKFILL + "/cancel/dry_run", Action.BACKFILL)
async def preview_backfill_cancel(context: Context, user: User, backfill_id: Int64) -> CancelPreview:
    """How many runs a cancel would stop, and how many of its dates the schedule would run anyway."""
    preview = await backfill_control.preview_cancel(context, user, backfill_id)
    return {
        "will_not_start": preview.runs.will_not_start,
        "left_to_schedule": preview.runs.left_to_schedule,
        "going_on": preview.runs.going_on,
        "is_dag_paused": preview.is_dag_paused,
        "stops_blocked_runs": preview.stops_blocked_runs,
    }
