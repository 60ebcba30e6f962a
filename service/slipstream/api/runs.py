"""Triggering runs, and reading them."""

from datetime import datetime
from functools import partial

import asyncpg
from aiohttp import web
from msgspec import UNSET, Raw, UnsetType

from slipstream.api import http, shapes
from slipstream.api.dags import check_dag_in_path
from slipstream.api.http import NULL, USER, Model, Name, Note, context_of, respond
from slipstream.core.errors import InvalidError, NotFoundError
from slipstream.core.schedules import Interval
from slipstream.scheduler.trigger import Trigger, runnable_dag, trigger
from slipstream.store import listings

routes = web.RouteTableDef()
RUN = "/api/v2/dags/{dag_id}/dagRuns/{dag_run_id}"


def _shown(request: web.Request, row: asyncpg.Record) -> shapes.Json:
    return shapes.run(row, context_of(request).secrets.mask_json)


class TriggerBody(Model):
    dag_run_id: Name | None = None
    logical_date: Name | UnsetType | None = UNSET
    data_interval_start: Name | None = None
    data_interval_end: Name | None = None
    run_after: Name | None = None
    conf: Raw = NULL
    note: Note | None = None
    partition_key: None = None


@routes.post("/api/v2/dags/{dag_id}/dagRuns")
async def trigger_run(request: web.Request) -> web.Response:
    context, body = context_of(request), await http.read_body(request, TriggerBody)
    dag = await runnable_dag(context, request.match_info["dag_id"])

    def date(field: str) -> datetime | None:
        text = getattr(body, field)
        return http.read_date(field, text, dag.spec.timezone) if isinstance(text, str) else None

    start, end = date("data_interval_start"), date("data_interval_end")
    if (start is None) != (end is None):
        raise InvalidError(
            "data_interval_start" if end else "data_interval_end", "give both ends of the interval"
        )
    wanted = Trigger(
        run_id=body.dag_run_id,
        logical_date=date("logical_date"),
        undated=body.logical_date is None,
        interval=Interval(start, end) if start and end else None,
        run_after=date("run_after"),
        conf=http.read_conf("conf", body.conf) or "{}",
        note=body.note,
    )
    key = await trigger(context, dag, wanted, request[USER].name)
    (row,) = await listings.RUNS.rows(context.database.api, {"id": key})
    return respond(_shown(request, row))


@routes.get("/api/v2/dags/{dag_id}/dagRuns")
async def list_runs(request: web.Request) -> web.Response:
    await check_dag_in_path(request)
    return await http.respond_with_page(request, listings.RUNS, "dag_runs", partial(_shown, request))


@routes.get(RUN)
async def get_run(request: web.Request) -> web.Response:
    dag_id, run_id = request.match_info["dag_id"], request.match_info["dag_run_id"]
    for row in await listings.RUNS.rows(
        context_of(request).database.api, {"dag_id": dag_id, "dag_run_id": run_id}
    ):
        return respond(_shown(request, row))
    raise NotFoundError(f"{dag_id} has no run {run_id!r}")
