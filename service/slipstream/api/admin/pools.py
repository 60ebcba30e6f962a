"""The routes of pools."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Annotated, TypedDict

from msgspec import UNSET, Meta, UnsetType

from slipstream.api.admin import bulk
from slipstream.api.admin.shared import Resource
from slipstream.api.framework import http
from slipstream.api.framework.etags import ETag
from slipstream.api.framework.http import WITHOUT_NUL, Model, Note, UpdateMask
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.routing import Routes
from slipstream.common.errors import InvalidError
from slipstream.core.access import Action, User
from slipstream.core.bulk_changes import Edit
from slipstream.services.context import Context
from slipstream.store.tables import pools
from slipstream.store.tables.pools import DEFAULT_POOL, POOLS, PoolEntry

routes = Routes()
ALL, ONE = "/api/v2/pools", "/api/v2/pools/{pool_name:.+}"

PoolName = Annotated[str, Meta(min_length=1, max_length=256, pattern=WITHOUT_NUL)]
Slots = Annotated[int, Meta(ge=-1, lt=2**31, description="-1 is no limit.")]


class PoolBody(Model):
    """A new pool needs its `name` and `slots`. `pool` is another spelling of `name`."""

    name: PoolName | None = None
    pool: PoolName | None = None
    slots: Slots | None = None
    description: Note | UnsetType | None = UNSET
    include_deferred: Annotated[bool, Meta(description="Only false is supported.")] | None = None
    team_name: None = None


class PoolResponse(TypedDict):
    name: str
    slots: int
    description: str | None
    include_deferred: bool
    team_name: None
    occupied_slots: int
    open_slots: int
    running_slots: int
    queued_slots: int
    scheduled_slots: int
    deferred_slots: int


class PoolList(Counted):
    pools: list[PoolResponse]


class _Pools(Resource[PoolBody, PoolEntry]):
    kind = "pool"

    def key_of(self, body: PoolBody) -> str:
        if not (name := body.name or body.pool):
            raise InvalidError("name", "it is required")
        return name

    def made(self, context: Context, key: str, body: PoolBody, old: PoolEntry | None) -> PoolEntry:
        if body.slots is None:
            raise InvalidError("slots", "it is required")
        return self.patched(context, key, body, old or PoolEntry(body.slots, None), None)

    def patched(
        self, context: Context, key: str, body: PoolBody, old: PoolEntry, update_mask: UpdateMask
    ) -> PoolEntry:
        given, (slots, description) = http.fields_to_apply(body, update_mask), old
        if {body.pool, body.name} - {None, key}:
            raise InvalidError("pool", "a pool cannot be renamed, since DAG files name it")
        if "include_deferred" in given and body.include_deferred:
            raise InvalidError("include_deferred", "it must be false: a task that waits never holds a slot")
        if "slots" in given and body.slots is not None:
            slots = body.slots
        if "description" in given and body.description is not UNSET:
            description = body.description
        return PoolEntry(slots, description)

    async def change(
        self, context: Context, actor: str, keys: Collection[str], edit: Edit[PoolEntry]
    ) -> dict[str, PoolEntry]:
        def keeping_the_default(entries: dict[str, PoolEntry]) -> None:
            edit(entries)
            if DEFAULT_POOL in keys and DEFAULT_POOL not in entries:
                raise InvalidError("pool_name", "the default pool cannot be deleted")

        async with context.database.api.acquire() as connection:
            return await pools.change_pools(connection, actor, keys, keeping_the_default)

    async def names(self, context: Context, beginning: str, limit: int) -> list[str]:
        return await pools.pool_names(context.database.api, beginning, limit)


_pools = _Pools()


async def _shown(context: Context, found: Mapping[str, PoolEntry]) -> list[PoolResponse]:
    active = await pools.active_tasks(context.database.api)
    versions = await context.versions.get_many(context.database.api, (version for version, *_ in active))
    used = Counter[tuple[str, str]]()
    for version, task_id, state, count in active:
        if task := versions[version].graph.tasks.get(task_id):
            in_pool_as = "running" if state == "deferred" and task.limited_while_deferred else state
            used[task.pool, in_pool_as] += count * task.pool_slots
    return [
        {
            "name": name,
            "slots": slots,
            "description": description,
            "include_deferred": False,
            "team_name": None,
            "occupied_slots": (occupied := used[name, "running"] + used[name, "queued"]),
            "open_slots": slots if slots < 0 else slots - occupied,
            "running_slots": used[name, "running"],
            "queued_slots": used[name, "queued"],
            "scheduled_slots": used[name, "scheduled"],
            "deferred_slots": used[name, "deferred"],
        }
        for name, (slots, description) in found.items()
    ]


@routes.get(ALL, Action.READ_SERVER)
async def get_pools(context: Context, page: Annotated[Page, POOLS]) -> PoolList:
    """List the pools, and the use of their slots."""
    rows, total = await page.read()
    found = {name: PoolEntry(*rest) for name, *rest in rows}
    return {"pools": await _shown(context, found), "total_entries": total}


@routes.get(ONE, Action.READ_SERVER)
async def get_pool(context: Context, etag: ETag, pool_name: str) -> PoolResponse:
    """Get a pool."""
    for name, *rest in await POOLS.rows(context.database.api, {"name": pool_name}):
        etag.announce(pool := PoolEntry(*rest))
        return (await _shown(context, {name: pool}))[0]
    raise await _pools.missing(context, pool_name)


@routes.post(ALL, Action.EDIT_POOLS, status=201)
async def post_pool(context: Context, user: User, etag: ETag, body: PoolBody) -> PoolResponse:
    """Create a pool."""
    name, pool = await _pools.create(context, user, etag, body)
    return (await _shown(context, {name: pool}))[0]


@routes.patch(ONE, Action.EDIT_POOLS)
async def patch_pool(
    context: Context, user: User, etag: ETag, pool_name: str, body: PoolBody, update_mask: UpdateMask = None
) -> PoolResponse:
    """Change a pool's slots or description."""
    pool = await _pools.update(context, user, etag, pool_name, body, update_mask)
    return (await _shown(context, {pool_name: pool}))[0]


@routes.delete(ONE, Action.EDIT_POOLS)
async def delete_pool(context: Context, user: User, etag: ETag, pool_name: str) -> None:
    """Delete a pool. Tasks that name it wait until it exists again."""
    await _pools.delete(context, user, etag, pool_name)


@routes.patch(ALL, Action.EDIT_POOLS)
async def bulk_pools(context: Context, user: User, body: bulk.Bulk[PoolBody]) -> bulk.BulkResult:
    """Create, change and delete pools, all or none."""
    return await bulk.apply(_pools, context, user, body)
