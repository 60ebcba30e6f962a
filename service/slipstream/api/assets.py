"""Assets, their aliases and events, and the events that wait in DAGs' queues."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Annotated, Literal, TypedDict

import asyncpg
import orjson
from aiohttp import web

from slipstream.api import http
from slipstream.api.http import NULL, Int64, JsonObject, Model, RawObject
from slipstream.api.paging import Counted, Page
from slipstream.api.paths import DAG, RUN
from slipstream.api.routing import Routes
from slipstream.api.runs import TriggerBody, TriggeredRun, trigger_run
from slipstream.core import values
from slipstream.core.assets import AssetUpdate
from slipstream.core.errors import ConflictError, InvalidError, NotFoundError
from slipstream.core.events import about
from slipstream.core.roles import Role, User
from slipstream.scheduler.context import Context
from slipstream.scheduler.rerun import find_run
from slipstream.store import asset_catalogue as catalogue
from slipstream.store import assets, dags
from slipstream.store.events import log_changes

routes = Routes()
ASSET = r"/api/v2/assets/{asset_id:-?\d+}"
QUEUE = DAG + "/assets/queuedEvents"
QUEUE_OF_ASSET = DAG + r"/assets/{asset_id:-?\d+}/queuedEvents"


class AssetAlias(TypedDict):
    id: int
    name: str
    group: str


class ScheduledDag(TypedDict):
    dag_id: str
    created_at: datetime
    updated_at: datetime


class AssetTask(ScheduledDag):
    task_id: str


class AssetWatcher(TypedDict):
    name: str
    trigger_id: int
    created_date: datetime


class LastAssetEvent(TypedDict):
    id: int | None
    timestamp: datetime | None


class Asset(TypedDict):
    id: int
    name: str
    uri: str
    group: str
    extra: JsonObject
    created_at: datetime
    updated_at: datetime
    scheduled_dags: list[ScheduledDag]
    producing_tasks: list[AssetTask]
    consuming_tasks: list[AssetTask]
    aliases: list[AssetAlias]
    watchers: list[AssetWatcher]
    last_asset_event: LastAssetEvent


class CreatedRun(TypedDict):
    dag_id: str
    run_id: str
    state: str
    logical_date: datetime | None
    start_date: datetime
    end_date: datetime | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    partition_key: None
    triggering: bool


class AssetEvent(TypedDict):
    id: int
    asset_id: int
    uri: str
    name: str
    group: str
    extra: JsonObject
    source_dag_id: str | None
    source_run_id: str | None
    source_task_id: str | None
    source_map_index: int
    created_dagruns: list[CreatedRun]
    timestamp: datetime
    partition_key: None


class QueuedEvent(TypedDict):
    dag_id: str
    dag_display_name: str
    asset_id: int
    created_at: datetime
    events: int


class Assets(Counted):
    assets: list[Asset]


class AssetAliases(Counted):
    asset_aliases: list[AssetAlias]


class AssetEvents(Counted):
    asset_events: list[AssetEvent]


class QueuedEvents(Counted):
    queued_events: list[QueuedEvent]


def _grouped(rows: Iterable[asyncpg.Record], column: str) -> dict[int, list[asyncpg.Record]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


def _extra(context: Context, stored: str) -> JsonObject:
    return orjson.Fragment(context.secrets.mask_json(values.plain(stored)))


def _alias(row: asyncpg.Record) -> AssetAlias:
    return {"id": row["id"], "name": row["name"], "group": row["asset_group"]}


def _user(use: asyncpg.Record) -> ScheduledDag:
    return {"dag_id": use["dag_id"], "created_at": use["created_at"], "updated_at": use["updated_at"]}


def _tasks(uses: Sequence[asyncpg.Record], role: str) -> list[AssetTask]:
    """Each once, though it may name the asset both by URI and by name."""
    found = {(use["dag_id"], task_id): use for use in uses for task_id in use[role]}
    return [{**_user(use), "task_id": task_id} for (_, task_id), use in found.items()]


def _watchers(uses: Sequence[asyncpg.Record]) -> list[AssetWatcher]:
    found = {name: use for use in uses for name in use["watchers"]}
    return [
        {"name": name, "trigger_id": use["id"], "created_date": use["created_at"]}
        for name, use in found.items()
    ]


async def _show_assets(context: Context, rows: Sequence[asyncpg.Record]) -> list[Asset]:
    db, ids = context.database.api, [row["id"] for row in rows]
    uses = _grouped(await catalogue.uses_of(db, ids), "asset")
    aliases = _grouped(await catalogue.aliases_of(db, ids), "asset")
    last: dict[int, LastAssetEvent] = {
        row["asset"]: {"id": row["id"], "timestamp": row["at"]}
        for row in await catalogue.last_events_of(db, ids)
    }
    return [
        {
            "id": key,
            "name": context.secrets.mask(row["name"]),
            "uri": context.secrets.mask(row["uri"]),
            "group": row["asset_group"],
            "extra": _extra(context, row["extra"]),
            "created_at": row["created_at"],
            "updated_at": row["updated_at"],
            "scheduled_dags": [
                *{use["dag_id"]: _user(use) for use in uses[key] if use["scheduled"]}.values()
            ],
            "producing_tasks": _tasks(uses[key], "producers"),
            "consuming_tasks": _tasks(uses[key], "consumers"),
            "aliases": [*map(_alias, aliases[key])],
            "watchers": _watchers(uses[key]),
            "last_asset_event": last.get(key, {"id": None, "timestamp": None}),
        }
        for key, row in zip(ids, rows, strict=True)
    ]


def _created_run(row: asyncpg.Record) -> CreatedRun:
    return {
        "dag_id": row["dag_id"],
        "run_id": row["run_id"],
        "state": row["state"],
        "logical_date": row["logical_date"],
        "start_date": row["started_at"] or row["queued_at"],  # Apache's client refuses null
        "end_date": row["ended_at"],
        "data_interval_start": row["interval_start"],
        "data_interval_end": row["interval_end"],
        "partition_key": None,
        "triggering": row["triggering"],
    }


async def _show_events(context: Context, rows: Sequence[asyncpg.Record]) -> list[AssetEvent]:
    runs = _grouped(await catalogue.runs_made_by(context.database.api, [row["id"] for row in rows]), "event")
    extras = await asyncio.to_thread(list, (_extra(context, row["extra"]) for row in rows))
    return [
        {
            "id": row["id"],
            "asset_id": row["asset_id"],
            "uri": context.secrets.mask(row["uri"]),
            "name": context.secrets.mask(row["asset_name"]),
            "group": row["asset_group"],
            "extra": extra,
            "source_dag_id": row["source_dag_id"],
            "source_run_id": row["source_run_id"],
            "source_task_id": row["source_task_id"],
            "source_map_index": row["source_map_index"],
            "created_dagruns": [*map(_created_run, runs[row["id"]])],
            "timestamp": row["at"],
            "partition_key": None,
        }
        for row, extra in zip(rows, extras, strict=True)
    ]


async def _events_with_ids(context: Context, ids: list[int]) -> list[AssetEvent]:
    return await _show_events(context, await catalogue.EVENTS.rows(context.database.api, {"id": ids}))


async def _find_asset(context: Context, asset_id: int) -> asyncpg.Record:
    for row in await catalogue.ASSETS.rows(context.database.api, {"id": asset_id}):
        return row
    raise NotFoundError(f"there is no asset {asset_id}")


@routes.get("/api/v2/assets", Role.VIEWER)
async def list_assets(context: Context, page: Annotated[Page, catalogue.ASSETS]) -> Assets:
    """The assets that DAGs name; with `only_active=false`, also those that they no longer do."""
    page.filters.setdefault("only_active", True)
    rows, total = await page.read()
    return {"assets": await _show_assets(context, rows), "total_entries": total}


@routes.get(ASSET, Role.VIEWER)
async def get_asset(context: Context, asset_id: Int64) -> Asset:
    """An asset, with the tasks and DAGs that use it."""
    return (await _show_assets(context, [await _find_asset(context, asset_id)]))[0]


@routes.get("/api/v2/assets/aliases", Role.VIEWER)
async def list_asset_aliases(page: Annotated[Page, catalogue.ALIASES]) -> AssetAliases:
    """The aliases that DAGs have named."""
    shown, total = await page.show(_alias)
    return {"asset_aliases": shown, "total_entries": total}


@routes.get(r"/api/v2/assets/aliases/{asset_alias_id:-?\d+}", Role.VIEWER)
async def get_asset_alias(context: Context, asset_alias_id: Int64) -> AssetAlias:
    """One alias."""
    for row in await catalogue.ALIASES.rows(context.database.api, {"id": asset_alias_id}):
        return _alias(row)
    raise NotFoundError(f"there is no asset alias {asset_alias_id}")


@routes.get("/api/v2/assets/events", Role.VIEWER)
async def list_asset_events(context: Context, page: Annotated[Page, catalogue.EVENTS]) -> AssetEvents:
    """Assets' events, with the runs that took them."""
    rows, total = await page.read()
    return {"asset_events": await _show_events(context, rows), "total_entries": total}


class EverybodysAccess(Model):
    """There are no teams."""

    consumer_teams: None = None
    allow_global: Literal[True] = True


class AssetEventBody(Model):
    asset_id: Int64
    extra: RawObject = NULL
    partition_key: None = None
    access_control: EverybodysAccess | None = None


@routes.post("/api/v2/assets/events", Role.OPERATOR)
async def add_asset_event(context: Context, user: User, body: AssetEventBody) -> AssetEvent:
    """Say that an asset was updated. The DAGs that wait for it get the event as they would a task's."""
    asset = await _find_asset(context, body.asset_id)
    given = await http.read_conf("extra", body.extra) or "{}"
    try:
        extra = await asyncio.to_thread(lambda: values.encode(json.loads(given) | {"from_rest_api": True}))
    except values.UnstorableError as error:
        raise InvalidError("extra", str(error)) from None
    update = AssetUpdate(name=asset["name"], uri=asset["uri"], extra=extra)
    event = await assets.add_event(context.database.api, update, user.name)
    return (await _events_with_ids(context, [event]))[0]


@routes.get(RUN + "/upstreamAssetEvents", Role.VIEWER)
async def list_upstream_asset_events(context: Context, dag_id: str, dag_run_id: str) -> AssetEvents:
    """The events that made a run."""
    run = await find_run(context.database.api, dag_id, dag_run_id)
    shown = await _events_with_ids(context, await catalogue.events_taken_by(context.database.api, run.key))
    return {"asset_events": shown, "total_entries": len(shown)}


@routes.post(ASSET + "/materialize", Role.OPERATOR)
async def materialize_asset(
    request: web.Request, context: Context, user: User, asset_id: Int64, body: TriggerBody | None
) -> TriggeredRun:
    """Trigger the DAG that updates an asset."""
    await _find_asset(context, asset_id)
    uses = await catalogue.uses_of(context.database.api, [asset_id])
    producers = sorted({use["dag_id"] for use in uses if use["producers"]})
    if not producers:
        raise NotFoundError(f"no task has the asset {asset_id} as an outlet")
    if len(producers) > 1:
        raise ConflictError(
            f"several DAGs update the asset {asset_id}; trigger one of {', '.join(producers)}"
        )
    return await trigger_run(request, context, user, producers[0], body or TriggerBody())


async def _queued(
    context: Context, dag_id: str | None, asset_id: int | None, before: datetime | None
) -> QueuedEvents:
    rows = await catalogue.queued(context.database.api, dag_id, asset_id, before)
    if not rows and dag_id is not None:
        await dags.get_dag(context.database.api, dag_id)
    if not rows and asset_id is not None:
        await _find_asset(context, asset_id)
    return {
        "queued_events": [
            {
                "dag_id": row["dag_id"],
                "dag_display_name": row["display_name"],
                "asset_id": row["asset"],
                "created_at": row["at"],
                "events": row["events"],
            }
            for row in rows
        ],
        "total_entries": len(rows),
    }


async def _dequeue(
    context: Context, user: User, dag_id: str | None, asset_id: int | None, before: datetime | None
) -> None:
    async with context.database.api.acquire() as connection, connection.transaction():
        if not (gone := await catalogue.dequeue(connection, dag_id, asset_id, before)):
            raise NotFoundError("no such event is queued")
        await log_changes(connection, [about("asset", user.name, "dequeued", uri, dag) for dag, uri in gone])


@routes.get(ASSET + "/queuedEvents", Role.VIEWER)
async def list_queues_of_asset(
    context: Context, asset_id: Int64, before: datetime | None = None
) -> QueuedEvents:
    """The DAGs that have events of this asset which no run has taken."""
    return await _queued(context, None, asset_id, before)


@routes.delete(ASSET + "/queuedEvents", Role.OPERATOR)
async def empty_queues_of_asset(
    context: Context, user: User, asset_id: Int64, before: datetime | None = None
) -> None:
    """Take this asset's events out of every DAG's queue."""
    await _dequeue(context, user, None, asset_id, before)


@routes.get(QUEUE, Role.VIEWER)
async def list_queue_of_dag(context: Context, dag_id: str, before: datetime | None = None) -> QueuedEvents:
    """The assets that have events which no run of this DAG has taken."""
    return await _queued(context, dag_id, None, before)


@routes.delete(QUEUE, Role.OPERATOR)
async def empty_queue_of_dag(
    context: Context, user: User, dag_id: str, before: datetime | None = None
) -> None:
    """Take all events out of this DAG's queue."""
    await _dequeue(context, user, dag_id, None, before)


@routes.get(QUEUE_OF_ASSET, Role.VIEWER)
async def get_queued_event(
    context: Context, dag_id: str, asset_id: Int64, before: datetime | None = None
) -> QueuedEvent:
    """Since when this DAG has had events of this asset in its queue."""
    for queued in (await _queued(context, dag_id, asset_id, before))["queued_events"]:
        return queued
    raise NotFoundError(f"{dag_id} has no queued event of the asset {asset_id}")


@routes.delete(QUEUE_OF_ASSET, Role.OPERATOR)
async def delete_queued_event(
    context: Context, user: User, dag_id: str, asset_id: Int64, before: datetime | None = None
) -> None:
    """Take this asset's events out of this DAG's queue."""
    await _dequeue(context, user, dag_id, asset_id, before)
