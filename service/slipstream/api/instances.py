"""Task instances, their tries and their XComs."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import asyncpg
import orjson
from aiohttp import web

from slipstream.api import http, shapes
from slipstream.api.dags import check_dag_in_path
from slipstream.api.http import Int32, Model, context_of, read_query, respond
from slipstream.api.runs import RUN
from slipstream.core import values
from slipstream.core.errors import NotFoundError
from slipstream.scheduler.rerun import find_run
from slipstream.store import listings, xcoms

routes = web.RouteTableDef()
INSTANCE = RUN + "/taskInstances/{task_id}"
MAP_INDEX = r"/{map_index:-?\d+}"


class Indexed(Model, kw_only=True):
    map_index: Int32 = -1


def instance_in_path(request: web.Request, query: Indexed) -> dict[str, object]:
    path = request.match_info
    map_index = http.convert("map_index", path.get("map_index", query.map_index), Int32)
    return {**{name: path[name] for name in ("dag_id", "dag_run_id", "task_id")}, "map_index": map_index}


async def find_instance(request: web.Request, which: Mapping[str, object]) -> asyncpg.Record:
    for row in await listings.INSTANCES.rows(context_of(request).database.api, which):
        return row
    await _check_run_in_path(request)
    index = "" if which.get("map_index", -1) == -1 else f" with map_index {which['map_index']}"
    raise NotFoundError(f"the run {which['dag_run_id']} has no task {which['task_id']!r}{index}")


async def show_instances(request: web.Request, rows: Sequence[asyncpg.Record]) -> list[shapes.Json]:
    context = context_of(request)
    versions = await context.versions.get_many(context.database.api, (row["version"] for row in rows))
    return [shapes.instance(row, versions[row["version"]], context.secrets.mask) for row in rows]


async def _check_run_in_path(request: web.Request) -> None:
    dag_id, run_id = request.match_info["dag_id"], request.match_info["dag_run_id"]
    if "~" in (dag_id, run_id):
        await check_dag_in_path(request)
    else:
        await find_run(context_of(request).database.api, dag_id, run_id)


@routes.get(RUN + "/taskInstances")
@routes.get(INSTANCE + "/listMapped")
async def list_instances(request: web.Request) -> web.Response:
    filters = http.read_filters(request, listings.INSTANCES) | http.path_filters(request)
    rows, total = await http.read_page(request, listings.INSTANCES, filters)
    if not rows:
        await _check_run_in_path(request)
    return respond({"task_instances": await show_instances(request, rows), "total_entries": total})


@routes.get(INSTANCE)
@routes.get(INSTANCE + MAP_INDEX)
async def get_instance(request: web.Request) -> web.Response:
    row = await find_instance(request, instance_in_path(request, read_query(request, Indexed)))
    return respond((await show_instances(request, [row]))[0])


async def _tries(request: web.Request) -> list[shapes.Json]:
    """A try that needed no process, such as an EmptyOperator's, is known only from the instance."""
    which = instance_in_path(request, read_query(request, Indexed))
    instance = await find_instance(request, which)
    rows = await listings.TRIES.rows(context_of(request).database.api, which, ["try_number"])
    if instance["try_number"] > max((row["try_number"] for row in rows), default=0):
        rows.append(instance)
    return await show_instances(request, rows)


@routes.get(INSTANCE + "/tries")
@routes.get(INSTANCE + MAP_INDEX + "/tries")
async def list_tries(request: web.Request) -> web.Response:
    tries = await _tries(request)
    return respond({"task_instances": tries, "total_entries": len(tries)})


@routes.get(INSTANCE + "/tries/{try_number}")
@routes.get(INSTANCE + MAP_INDEX + "/tries/{try_number}")
async def get_try(request: web.Request) -> web.Response:
    number = http.convert("try_number", request.match_info["try_number"], int)
    for shown in await _tries(request):
        if shown["try_number"] == number:
            return respond(shown)
    raise NotFoundError(f"{request.match_info['task_id']} has no try {number}")


@routes.get(INSTANCE + "/xcomEntries")
async def list_xcoms(request: web.Request) -> web.Response:
    await _check_run_in_path(request)
    show = partial(shapes.xcom, mask=context_of(request).secrets.mask)
    return await http.respond_with_page(request, listings.XCOMS, "xcom_entries", show)


class XComQuery(Indexed, kw_only=True):
    stringify: bool = False
    deserialize: bool = False  # either way the answer is plain JSON: the server loads no user's class


@routes.get(INSTANCE + "/xcomEntries/{xcom_key:.+}")
async def get_xcom(request: web.Request) -> web.Response:
    query, pool, key = (
        read_query(request, XComQuery),
        context_of(request).database.api,
        request.match_info["xcom_key"],
    )
    which, mask = instance_in_path(request, query), context_of(request).secrets.mask_json
    for row in await listings.XCOMS.rows(pool, which | {"xcom_key": key}):
        if (stored := await xcoms.read_xcom(pool, row["instance"], key)) is not None:
            return respond(
                shapes.xcom(row, context_of(request).secrets.mask)
                | {"value": await asyncio.to_thread(_shown, stored, mask, query.stringify)}
            )
    await find_instance(request, which)
    raise NotFoundError(f"{which['task_id']} has no XCom {key!r} in this run")


def _shown(stored: str, mask: Callable[[str], str], stringify: bool) -> orjson.Fragment:
    plain = mask(values.plain(stored))
    # The standard library, since orjson would turn a huge integer into a float.
    return orjson.Fragment(json.dumps(str(json.loads(plain))) if stringify else plain)
