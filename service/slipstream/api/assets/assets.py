"""Assets, their aliases and events, and the events that wait in DAGs' queues."""

import asyncio
import json
from datetime import datetime
from typing import Annotated, Literal, TypedDict

import asyncpg
from aiohttp import web

from slipstream.actions.rerun import find_run
from slipstream.api.assets.schemas import Asset, AssetAlias, AssetEvent, show_alias, show_assets, show_events
from slipstream.api.framework import http
from slipstream.api.framework.http import NULL, Int64, Model, RawObject
from slipstream.api.framework.idempotency import Idempotency
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.paths import DAG, RUN
from slipstream.api.framework.routing import Routes
from slipstream.api.runs.runs import TriggerBody, TriggeredRun, trigger_run
from slipstream.common import values
from slipstream.common.errors import ConflictError, InvalidError, NotFoundError
from slipstream.core.access import Action, User, authorize
from slipstream.core.dag.assets import AssetUpdate
from slipstream.protocol.events import about
from slipstream.services.context import Context
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import asset_catalogue as catalogue
from slipstream.store.tables import assets, dags

routes = Routes()
ASSET = r"/api/v2/assets/{asset_id:-?\d+}"
QUEUE = DAG + "/assets/queuedEvents"
QUEUE_OF_ASSET = DAG + r"/assets/{asset_id:-?\d+}/queuedEvents"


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


async def _events_with_ids(context: Context, ids: list[int]) -> list[AssetEvent]:
    return await show_events(context, await catalogue.EVENTS.rows(context.database.api, {"id": ids}))


async def _find_asset(context: Context, asset_id: int) -> asyncpg.Record:
    for row in await catalogue.ASSETS.rows(context.database.api, {"id": asset_id}):
        return row
    raise NotFoundError(f"there is no asset {asset_id}")


@routes.get("/api/v2/assets", Action.READ_DAGS)
async def list_assets(context: Context, page: Annotated[Page, catalogue.ASSETS]) -> Assets:
    """The assets that DAGs name; with `only_active=false`, also those that they no longer do."""
    page.filters.setdefault("only_active", True)
    rows, total = await page.read()
    return {"assets": await show_assets(context, rows), "total_entries": total}


@routes.get(ASSET, Action.READ_DAGS)
async def get_asset(context: Context, asset_id: Int64) -> Asset:
    """An asset, with the tasks and DAGs that use it."""
    return (await show_assets(context, [await _find_asset(context, asset_id)]))[0]


@routes.get("/api/v2/assets/aliases", Action.READ_DAGS)
async def list_asset_aliases(page: Annotated[Page, catalogue.ALIASES]) -> AssetAliases:
    """The aliases that DAGs have named."""
    shown, total = await page.show(show_alias)
    return {"asset_aliases": shown, "total_entries": total}


@routes.get(r"/api/v2/assets/aliases/{asset_alias_id:-?\d+}", Action.READ_DAGS)
async def get_asset_alias(context: Context, asset_alias_id: Int64) -> AssetAlias:
    """One alias."""
    for row in await catalogue.ALIASES.rows(context.database.api, {"id": asset_alias_id}):
        return show_alias(row)
    raise NotFoundError(f"there is no asset alias {asset_alias_id}")


@routes.get("/api/v2/assets/events", Action.READ_DAGS)
async def list_asset_events(context: Context, page: Annotated[Page, catalogue.EVENTS]) -> AssetEvents:
    """Assets' events, with the runs that took them."""
    rows, total = await page.read()
    return {"asset_events": await show_events(context, rows), "total_entries": total}


class EverybodysAccess(Model):
    """There are no teams."""

    consumer_teams: None = None
    allow_global: Literal[True] = True


class AssetEventBody(Model):
    asset_id: Int64
    extra: RawObject = NULL
    partition_key: None = None
    access_control: EverybodysAccess | None = None


@routes.post("/api/v2/assets/events", Action.EDIT_ASSET_EVENTS)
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


@routes.get(RUN + "/upstreamAssetEvents", Action.READ_DAGS)
async def list_upstream_asset_events(context: Context, dag_id: str, dag_run_id: str) -> AssetEvents:
    """The events that made a run."""
    run = await find_run(context.database.api, dag_id, dag_run_id)
    shown = await _events_with_ids(context, await catalogue.events_taken_by(context.database.api, run.key))
    return {"asset_events": shown, "total_entries": len(shown)}


@routes.post(ASSET + "/materialize", Action.TRIGGER)
async def materialize_asset(
    request: web.Request,
    context: Context,
    user: User,
    idempotency: Idempotency,
    asset_id: Int64,
    body: TriggerBody | None,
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
    return await trigger_run(request, context, user, idempotency, producers[0], body or TriggerBody())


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
        for dag, _ in gone:  # a refusal rolls the transaction back
            authorize(user, Action.EDIT_ASSET_EVENTS, dag)
        await log_changes(connection, [about("asset", user.name, "dequeued", uri, dag) for dag, uri in gone])


@routes.get(ASSET + "/queuedEvents", Action.READ_DAGS)
async def list_queues_of_asset(
    context: Context, asset_id: Int64, before: datetime | None = None
) -> QueuedEvents:
    """The DAGs that have events of this asset which no run has taken."""
    return await _queued(context, None, asset_id, before)


@routes.delete(ASSET + "/queuedEvents", Action.EDIT_ASSET_EVENTS)
async def empty_queues_of_asset(
    context: Context, user: User, asset_id: Int64, before: datetime | None = None
) -> None:
    """Take this asset's events out of every DAG's queue."""
    await _dequeue(context, user, None, asset_id, before)


@routes.get(QUEUE, Action.READ_DAGS)
async def list_queue_of_dag(context: Context, dag_id: str, before: datetime | None = None) -> QueuedEvents:
    """The assets that have events which no run of this DAG has taken."""
    return await _queued(context, dag_id, None, before)


@routes.delete(QUEUE, Action.EDIT_ASSET_EVENTS)
async def empty_queue_of_dag(
    context: Context, user: User, dag_id: str, before: datetime | None = None
) -> None:
    """Take all events out of this DAG's queue."""
    await _dequeue(context, user, dag_id, None, before)


@routes.get(QUEUE_OF_ASSET, Action.READ_DAGS)
async def get_queued_event(
    context: Context, dag_id: str, asset_id: Int64, before: datetime | None = None
) -> QueuedEvent:
    """Since when this DAG has had events of this asset in its queue."""
    for queued in (await _queued(context, dag_id, asset_id, before))["queued_events"]:
        return queued
    raise NotFoundError(f"{dag_id} has no queued event of the asset {asset_id}")


@routes.delete(QUEUE_OF_ASSET, Action.EDIT_ASSET_EVENTS)
async def delete_queued_event(
    context: Context, user: User, dag_id: str, asset_id: Int64, before: datetime | None = None
) -> None:
    """Take this asset's events out of this DAG's queue."""
    await _dequeue(context, user, dag_id, asset_id, before)
