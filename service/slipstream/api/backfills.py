"""Backfills."""

from functools import partial
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Raw

from slipstream.api import http, shapes
from slipstream.api.dags import show_tick
from slipstream.api.http import NULL, USER, Model, Name, context_of, respond
from slipstream.core.dag import Dag
from slipstream.core.errors import InvalidError, NotFoundError
from slipstream.core.states import RunType
from slipstream.scheduler import backfill
from slipstream.scheduler.trigger import runnable_dag
from slipstream.store import listings
from slipstream.store.backfills import Order, Reprocess

routes = web.RouteTableDef()
BACKFILL = r"/api/v2/backfills/{backfill_id:\d+}"
RUNS_AT_ONCE = 10


class BackfillBody(Model):
    dag_id: Name
    from_date: Name
    to_date: Name
    run_backwards: bool = False
    dag_run_conf: Raw = NULL
    reprocess_behavior: Reprocess = "none"
    max_active_runs: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    run_on_latest_version: bool | None = None
    task_ids: Annotated[list[Name], Meta(min_length=1)] | None = None
    include_upstream: bool = False
    include_downstream: bool = False


async def _read_order(request: web.Request) -> tuple[Dag, Order]:
    context, body = context_of(request), await http.read_body(request, BackfillBody)
    dag = await runnable_dag(context, body.dag_id)
    graph, task_ids = (await context.versions.get(context.database.api, dag.version)).graph, None
    if body.task_ids:
        if unknown := set(body.task_ids) - graph.tasks.keys():
            raise InvalidError("task_ids", f"{dag.dag_id} has no task {min(unknown)!r}")
        chosen = graph.around(
            body.task_ids, upstream=body.include_upstream, downstream=body.include_downstream
        )
        if len(chosen) < len(graph.tasks):
            task_ids = [task_id for task_id in graph.tasks if task_id in chosen]
    conf = http.read_conf("dag_run_conf", body.dag_run_conf)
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
        conf=None if conf == "{}" else conf,
        created_by=request[USER].name,
    )


def _key(request: web.Request) -> int:
    key: int = http.convert("backfill_id", request.match_info["backfill_id"], http.Int64)
    return key


async def _respond_with(request: web.Request, key: int) -> web.StreamResponse:
    for row in await listings.BACKFILLS.rows(context_of(request).database.api, {"id": key}):
        return respond(shapes.backfill(row, context_of(request).secrets.mask_json))
    raise NotFoundError(f"there is no backfill {key}")


@routes.post("/api/v2/backfills")
async def create_backfill(request: web.Request) -> web.StreamResponse:
    return await _respond_with(
        request, await backfill.create(context_of(request), *await _read_order(request))
    )


@routes.post("/api/v2/backfills/dry_run")
async def preview_backfill(request: web.Request) -> web.StreamResponse:
    dag, order = await _read_order(request)
    steps = await backfill.plan(context_of(request), dag, order)
    runs = [
        show_tick(dag, step.tick, RunType.BACKFILL)
        | ({"dag_run_id": step.existing.run_id} if step.existing else {})
        | {"action": step.action, "partition_key": None, "partition_date": None}
        for step in steps
        if step.action != "leave"
    ]
    return respond(
        {"backfills": runs, "total_entries": len(runs), "left_as_they_are": len(steps) - len(runs)}
    )


@routes.get("/api/v2/backfills")
async def list_backfills(request: web.Request) -> web.StreamResponse:
    show = partial(shapes.backfill, mask_json=context_of(request).secrets.mask_json)
    return await http.respond_with_page(request, listings.BACKFILLS, "backfills", show)


@routes.get(BACKFILL)
async def get_backfill(request: web.Request) -> web.StreamResponse:
    return await _respond_with(request, _key(request))


@routes.put(BACKFILL + "/{verb:pause|unpause}")
async def pause_backfill(request: web.Request) -> web.StreamResponse:
    paused = request.match_info["verb"] == "pause"
    await backfill.set_paused(context_of(request), _key(request), request[USER].name, paused=paused)
    return await get_backfill(request)


@routes.put(BACKFILL + "/cancel")
async def cancel_backfill(request: web.Request) -> web.StreamResponse:
    await backfill.cancel(context_of(request), _key(request), request[USER].name)
    return await get_backfill(request)
