"""Pools."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal

import asyncpg
from aiohttp import web
from msgspec import UNSET, Meta, UnsetType

from slipstream.api import http, shapes
from slipstream.api.http import USER, Model, Note, Patching, context_of, read_query, respond
from slipstream.core.errors import ConflictError, InvalidError, NotFoundError
from slipstream.store import listings, pools

routes = web.RouteTableDef()
POOL = "/api/v2/pools/{pool_name:.+}"

PoolName = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"^[^\x00]*\Z")]
Slots = Annotated[int, Meta(ge=-1, lt=2**31)]


async def _shown(request: web.Request, rows: Sequence[asyncpg.Record]) -> list[shapes.Json]:
    context = context_of(request)
    active = await pools.active_tasks(context.database.api)
    versions = await context.versions.get_many(context.database.api, (version for version, *_ in active))
    used = Counter[tuple[str, str]]()
    for version, task_id, state, count in active:
        if task := versions[version].graph.tasks.get(task_id):
            used[task.pool, state] += count * task.pool_slots
    return [
        {
            **row,
            "include_deferred": False,
            "team_name": None,
            "occupied_slots": used[row["name"], "running"],
            "open_slots": row["slots"] if row["slots"] < 0 else row["slots"] - used[row["name"], "running"],
            **{
                f"{state}_slots": used[row["name"], state]
                for state in ("running", "queued", "scheduled", "deferred")
            },
        }
        for row in rows
    ]


async def _find(request: web.Request, name: str) -> asyncpg.Record:
    for row in await listings.POOLS.rows(context_of(request).database.api, {"name": name}):
        return row
    raise NotFoundError(f"there is no pool {name!r}")


async def _respond_with(request: web.Request, name: str, status: int = 200) -> web.Response:
    return respond((await _shown(request, [await _find(request, name)]))[0], status)


@routes.get("/api/v2/pools")
async def list_pools(request: web.Request) -> web.Response:
    rows, total = await http.read_page(request, listings.POOLS, http.read_filters(request, listings.POOLS))
    return respond({"pools": await _shown(request, rows), "total_entries": total})


@routes.get(POOL)
async def get_pool(request: web.Request) -> web.Response:
    return await _respond_with(request, request.match_info["pool_name"])


class PoolBody(Model):
    name: PoolName
    slots: Slots
    description: Note | None = None
    include_deferred: Literal[False] = False  # a task that waits never holds a slot
    team_name: None = None


@routes.post("/api/v2/pools")
async def add_pool(request: web.Request) -> web.Response:
    body = await http.read_body(request, PoolBody)
    async with context_of(request).database.api.acquire() as connection:
        if not await pools.add_pool(connection, request[USER].name, body.name, body.slots, body.description):
            raise ConflictError(f"the pool {body.name!r} exists already")
    return await _respond_with(request, body.name, 201)


class PoolPatch(Model):
    pool: PoolName | UnsetType | None = UNSET
    name: PoolName | UnsetType | None = UNSET
    slots: Slots | UnsetType | None = UNSET
    description: Note | UnsetType | None = UNSET
    include_deferred: Literal[False] | UnsetType | None = UNSET
    team_name: UnsetType | None = UNSET


@routes.patch(POOL)
async def patch_pool(request: web.Request) -> web.Response:
    patch, name = await http.read_body(request, PoolPatch), request.match_info["pool_name"]
    fields, old = http.masked(read_query(request, Patching).update_mask, patch), await _find(request, name)
    if (patch.pool or patch.name or name) != name:
        raise InvalidError("pool", "a pool cannot be renamed, since DAG files name it")
    slots = patch.slots if "slots" in fields and isinstance(patch.slots, int) else old["slots"]
    description = (
        patch.description
        if "description" in fields and patch.description is not UNSET
        else old["description"]
    )
    async with context_of(request).database.api.acquire() as connection:
        await pools.set_pool(connection, request[USER].name, name, slots, description)
    return await _respond_with(request, name)


@routes.delete(POOL)
async def delete_pool(request: web.Request) -> web.Response:
    if (name := request.match_info["pool_name"]) == pools.DEFAULT_POOL:
        raise InvalidError("pool_name", "the default pool cannot be deleted")
    async with context_of(request).database.api.acquire() as connection:
        if not await pools.delete_pool(connection, request[USER].name, name):
            raise NotFoundError(f"there is no pool {name!r}")
    return web.Response(status=204)
