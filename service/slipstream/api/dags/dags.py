"""The routes that read, pause and delete DAGs."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated, Literal, TypedDict

import asyncpg
from msgspec import UNSET, UnsetType

from slipstream.actions import deleting
from slipstream.api.dags.schemas import (
    DagDetails,
    DagName,
    DagResponse,
    dag_name,
    missing_pool,
    show_dag,
    show_details,
)
from slipstream.api.framework import http
from slipstream.api.framework.http import Model, Name, UpdateMask
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.paths import DAG
from slipstream.api.framework.routing import Routes
from slipstream.common.errors import InvalidError
from slipstream.core.access import Action, User, authorize
from slipstream.core.states import RunState
from slipstream.core.versions import MOVING_START
from slipstream.services.context import Context
from slipstream.store.reads import dag_listings
from slipstream.store.tables import dags

routes = Routes()
TagsMatch = Literal["any", "all"]


def complete_filters(page: Page, tags_match_mode: TagsMatch) -> None:
    page.filters.setdefault("exclude_stale", True)
    if tags_match_mode == "all" and "tags" in page.filters:
        page.filters["all_tags"] = page.filters.pop("tags")


class DagList(Counted):
    dags: list[DagResponse]


@routes.get("/api/v2/dags", Action.READ_DAGS)
async def list_dags(
    context: Context, page: Annotated[Page, dag_listings.DAGS], tags_match_mode: TagsMatch = "any"
) -> DagList:
    """DAGs that no file defines any longer are left out, unless `exclude_stale` is false."""
    complete_filters(page, tags_match_mode)
    shown, total = await page.show(lambda row: show_dag(row, context))
    return {"dags": shown, "total_entries": total}


@routes.get(DAG, Action.READ_DAGS)
async def get_dag(context: Context, dag_id: str) -> DagResponse:
    for row in await dag_listings.DAGS.rows(context.database.api, {"dag_id": dag_id}):
        return show_dag(row, context)
    raise await dags.no_such_dag(context.database.api, dag_id)


@routes.get(DAG + "/details", Action.READ_DAGS)
async def get_dag_details(context: Context, dag_id: str) -> DagDetails:
    for row in await dag_listings.DAG_DETAILS.rows(context.database.api, {"dag_id": dag_id}):
        return show_details(row, context)
    raise await dags.no_such_dag(context.database.api, dag_id)


class DagPatch(Model):
    is_paused: bool
    wait_for_next_tick: bool | UnsetType = UNSET


async def _apply(context: Context, user: User, dag_ids: list[str], patch: DagPatch, mask: UpdateMask) -> None:
    if "is_paused" not in http.fields_to_apply(patch, mask):
        raise InvalidError("update_mask", "it must include is_paused")
    for dag_id in dag_ids:
        authorize(user, Action.PAUSE, dag_id)
    skip_due_at = context.now() if patch.wait_for_next_tick is True and not patch.is_paused else None
    async with context.database.api.acquire() as connection:
        await dags.set_paused(
            connection, *dag_ids, paused=patch.is_paused, actor=user.name, skip_due_at=skip_due_at
        )
    context.feed.request_read()  # fast-path successes wait for this read, even if the NOTIFY is delayed


@routes.patch(DAG, Action.PAUSE)
async def patch_dag(
    context: Context, user: User, dag_id: str, body: DagPatch, update_mask: UpdateMask = None
) -> DagResponse:
    """Pause or unpause a DAG."""
    await _apply(context, user, [dag_id], body, update_mask)
    return await get_dag(context, dag_id)


@routes.patch("/api/v2/dags", Action.PAUSE)
async def patch_dags(
    context: Context,
    user: User,
    page: Annotated[Page, dag_listings.DAGS],
    body: DagPatch,
    tags_match_mode: TagsMatch = "any",
    update_mask: UpdateMask = None,
) -> DagList:
    """Pause or unpause all the DAGs that match. The answer shows a page of them."""
    # An empty pattern is most likely a script's unset variable.
    if all(value == "" for name, value in page.filters.items() if name != "exclude_stale"):
        raise InvalidError("dag_id_pattern", "say which DAGs are meant; ~ means all")
    complete_filters(page, tags_match_mode)
    dag_ids = [row["dag_id"] for row in await page.listing.rows(page.db, page.filters)]
    await _apply(context, user, dag_ids, body, update_mask)
    return await list_dags(context, replace(page, filters={"dag_ids": dag_ids, "exclude_stale": False}))


@routes.delete(DAG, Action.DELETE_DAG)
async def delete_dag(context: Context, user: User, dag_id: str) -> DagName:
    """Delete a DAG with its history and logs. If a file still defines it, it comes back as a new DAG."""
    shown = await get_dag(context, dag_id)
    await deleting.delete_dag(context, user, dag_id)
    return {"dag_id": dag_id, "dag_display_name": shown["dag_display_name"]}


class TagList(Counted):
    tags: list[str]


@routes.get("/api/v2/dagTags", Action.READ_DAGS)
async def list_tags(page: Annotated[Page, dag_listings.TAGS]) -> TagList:
    tags, total = await page.show(lambda row: row["name"])
    return {"tags": tags, "total_entries": total}


class StateCount(TypedDict):
    state: RunState
    count: int


class DagStats(DagName):
    stats: list[StateCount]


class DagStatsList(Counted):
    dags: list[DagStats]


@routes.get("/api/v2/dagStats", Action.READ_DAGS)
async def count_runs(context: Context, dag_ids: list[Name] | None = None) -> DagStatsList:
    """How many runs each DAG has in each state."""
    counted: list[DagStats] = [
        {**dag_name(row), "stats": [{"state": state, "count": row[state]} for state in RunState]}
        for row in await dag_listings.run_counts(context.database.api, dag_ids)
    ]
    return {"dags": counted, "total_entries": len(counted)}


class DagWarning(DagName):
    warning_type: dag_listings.WarningType
    message: str
    timestamp: datetime


class DagWarningList(Counted):
    dag_warnings: list[DagWarning]


@routes.get("/api/v2/dagWarnings", Action.READ_DAGS)
async def list_warnings(page: Annotated[Page, dag_listings.WARNINGS]) -> DagWarningList:
    """The warnings of the kinds that Airflow has. Each DAG's own `warnings` has all of them."""

    def show(row: asyncpg.Record) -> DagWarning:
        message = MOVING_START if row["pool"] is None else missing_pool(row["pool"])
        return {
            **dag_name(row),
            "warning_type": row["kind"],
            "message": message,
            "timestamp": row["parsed_at"],
        }

    shown, total = await page.show(show)
    return {"dag_warnings": shown, "total_entries": total}
