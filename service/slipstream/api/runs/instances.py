"""The routes of task instances and their tries."""

from typing import Annotated

from slipstream.api.framework.etags import UNCONDITIONAL, ETag
from slipstream.api.framework.paging import Counted, Page, Paginated
from slipstream.api.framework.paths import (
    INSTANCE,
    MAP_INDEX,
    RUN,
    InstancePath,
    RunPath,
    check_exists,
    find_instance,
)
from slipstream.api.framework.routing import Routes
from slipstream.api.runs import batch_filters
from slipstream.api.runs.schemas import InstanceResponse, show_instances
from slipstream.common.errors import NotFoundError
from slipstream.core.access import Action, User
from slipstream.services.context import Context
from slipstream.store.reads import listings

routes = Routes()


class InstanceList(Paginated):
    task_instances: list[InstanceResponse]


@routes.get(INSTANCE + "/listMapped", Action.READ_DAGS)
@routes.get(RUN + "/taskInstances", Action.FOLLOW_RUN)
async def list_instances(
    context: Context, path: RunPath, page: Annotated[Page, listings.INSTANCES], user: User | None = None
) -> InstanceList:
    if scope := user.only_run if user else None:
        scope.check_query([*page.filters, *page.order_by])
    rows, frame = await page.read_paginated()
    if not rows:
        await check_exists(context, path.dag_id, path.dag_run_id)
    shown = await show_instances(context, rows)
    if scope:
        shown = [scope.visible(row["run"], one) for row, one in zip(rows, shown, strict=True)]
    return {"task_instances": shown, **frame}


@routes.post(RUN + "/taskInstances/list", Action.READ_DAGS)
async def list_instances_by_body(
    context: Context, path: RunPath, body: batch_filters.InstancesBody
) -> InstanceList:
    """The same list, with the filters in the body."""
    return await list_instances(context, path, body.page(context, listings.INSTANCES, **path.filters))


@routes.get(INSTANCE + MAP_INDEX, Action.READ_DAGS)
@routes.get(INSTANCE, Action.READ_DAGS)
async def get_instance(context: Context, path: InstancePath, etag: ETag = UNCONDITIONAL) -> InstanceResponse:
    """The ETag stands for its note alone."""
    row = await find_instance(context, path)
    etag.announce(row["note"])
    return (await show_instances(context, [row]))[0]


class TryList(Counted):
    task_instances: list[InstanceResponse]


@routes.get(INSTANCE + MAP_INDEX + "/tries", Action.READ_DAGS)
@routes.get(INSTANCE + "/tries", Action.READ_DAGS)
async def list_tries(context: Context, path: InstancePath) -> TryList:
    instance = await find_instance(context, path)
    rows = await listings.TRIES.rows(context.database.api, path.filters, ["try_number"])
    # A try that needed no process, such as an EmptyOperator's, is known only from the instance.
    if instance["try_number"] > max((row["try_number"] for row in rows), default=0):
        rows.append(instance)
    return {"task_instances": await show_instances(context, rows), "total_entries": len(rows)}


@routes.get(INSTANCE + MAP_INDEX + "/tries/{try_number}", Action.READ_DAGS)
@routes.get(INSTANCE + "/tries/{try_number}", Action.READ_DAGS)
async def get_try(context: Context, path: InstancePath, try_number: int) -> InstanceResponse:
    for shown in (await list_tries(context, path))["task_instances"]:
        if shown["try_number"] == try_number:
            return shown
    raise NotFoundError(f"{path.task_id} has no try {try_number}")
