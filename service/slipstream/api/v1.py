"""Airflow 2's API, for its scripts: the same handlers, with that version's names added."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated, Literal, TypedDict, cast

import msgspec
from aiohttp import web
from msgspec import UNSET

from slipstream.api.dags import dags, definitions
from slipstream.api.dags.schemas import DagResponse
from slipstream.api.framework import paths
from slipstream.api.framework.etags import ETag
from slipstream.api.framework.http import JSON, TEXT, Int64, Model, Name, UpdateMask, preferred
from slipstream.api.framework.idempotency import Idempotency
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.paths import InstancePath, RunPath
from slipstream.api.framework.routing import Routes
from slipstream.api.logs import logs
from slipstream.api.monitoring import monitor
from slipstream.api.runs import instances, marking, reruns, runs, xcoms
from slipstream.api.runs.schemas import InstanceResponse, RunFields, RunResponse
from slipstream.common.errors import InvalidError
from slipstream.core.access import Action, User
from slipstream.core.states import RunType
from slipstream.services.context import Context
from slipstream.store.reads import dag_listings, listings
from slipstream.store.reads.list_queries import Listing

routes = Routes()
DAG, RUN, INSTANCE = (path.replace("/v2/", "/v1/") for path in (paths.DAG, paths.RUN, paths.INSTANCE))
routes.get("/api/v1/health", None)(monitor.health)
routes.get(DAG + "/tasks", Action.READ_DAGS)(definitions.list_tasks)
routes.get(INSTANCE + "/xcomEntries", Action.READ_DAGS)(xcoms.list_xcoms)
routes.delete(RUN, Action.DELETE_RUN)(runs.delete_run)


def _of_version_1(listing: Listing, new: str, old: str) -> Listing:
    """Adapts a listing to Airflow 2: longer pages, and the old name accepted in filters and orders too."""
    return replace(
        listing,
        filters={**listing.filters, **{name.replace(new, old): one for name, one in listing.filters.items()}},
        orders={**listing.orders, **{name.replace(new, old): one for name, one in listing.orders.items()}},
        page_size=100,
    )


_DAGS = _of_version_1(dag_listings.DAGS, "exclude_stale", "only_active")
_RUNS = _of_version_1(listings.RUNS, "logical_date", "execution_date")
_INSTANCES = _of_version_1(listings.INSTANCES, "logical_date", "execution_date")


class DagV1(DagResponse):
    is_active: bool
    is_subdag: bool
    next_dagrun: datetime | None
    next_dagrun_create_after: datetime | None


def _dag(shown: DagResponse) -> DagV1:
    return {
        **shown,
        "is_active": not shown["is_stale"],
        "is_subdag": False,
        "next_dagrun": shown["next_dagrun_logical_date"],
        "next_dagrun_create_after": shown["next_dagrun_run_after"],
    }


class DagListV1(Counted):
    dags: list[DagV1]


def _dags(listed: dags.DagList) -> DagListV1:
    return {"dags": [*map(_dag, listed["dags"])], "total_entries": listed["total_entries"]}


@routes.get("/api/v1/dags", Action.READ_DAGS)
async def list_dags_v1(context: Context, page: Annotated[Page, _DAGS]) -> DagListV1:
    page.filters["exclude_stale"] = page.filters.pop("only_active", True)
    return _dags(await dags.list_dags(context, page))


@routes.patch("/api/v1/dags", Action.PAUSE)
async def patch_dags_v1(
    context: Context,
    user: User,
    page: Annotated[Page, _DAGS],
    body: dags.DagPatch,
    update_mask: UpdateMask = None,
) -> DagListV1:
    page.filters["exclude_stale"] = page.filters.pop("only_active", True)
    return _dags(await dags.patch_dags(context, user, page, body, update_mask=update_mask))


@routes.get(DAG, Action.READ_DAGS)
async def get_dag_v1(context: Context, dag_id: str) -> DagV1:
    return _dag(await dags.get_dag(context, dag_id))


@routes.patch(DAG, Action.PAUSE)
async def patch_dag_v1(
    context: Context, user: User, dag_id: str, body: dags.DagPatch, update_mask: UpdateMask = None
) -> DagV1:
    return _dag(await dags.patch_dag(context, user, dag_id, body, update_mask))


class RunV1(RunFields):
    execution_date: datetime
    external_trigger: bool


def _run(shown: RunResponse) -> RunV1:
    date = shown["logical_date"] or shown["run_after"]
    fields = cast(RunFields, {name: value for name, value in shown.items() if name != "ending"})
    return {**fields, "execution_date": date, "external_trigger": shown["run_type"] == RunType.MANUAL}


class TriggerBodyV1(runs.TriggerBody):
    execution_date: Name | None = None


@routes.post(DAG + "/dagRuns", Action.TRIGGER)
async def trigger_run_v1(
    request: web.Request,
    context: Context,
    user: User,
    idempotency: Idempotency,
    dag_id: str,
    body: TriggerBodyV1,
) -> RunV1:
    if body.logical_date and body.execution_date not in (None, body.logical_date):
        raise InvalidError("execution_date", "it differs from logical_date")
    dated = msgspec.structs.replace(body, logical_date=body.logical_date or body.execution_date or UNSET)
    return _run(await runs.trigger_run(request, context, user, idempotency, dag_id, dated))


class RunListV1(TypedDict):
    dag_runs: list[RunV1]
    total_entries: int | None


@routes.get(DAG + "/dagRuns", Action.READ_DAGS)
async def list_runs_v1(context: Context, dag_id: str, page: Annotated[Page, _RUNS]) -> RunListV1:
    listed = await runs.list_runs(context, dag_id, page)
    return {"dag_runs": [*map(_run, listed["dag_runs"])], "total_entries": listed["total_entries"]}


@routes.get(RUN, Action.READ_DAGS)
async def get_run_v1(context: Context, etag: ETag, path: RunPath) -> RunV1:
    return _run(await runs.get_run(context, path, etag))


@routes.patch(RUN, Action.MARK)
async def patch_run_v1(
    context: Context, user: User, etag: ETag, path: RunPath, body: marking.RunPatch
) -> RunV1:
    return _run(await marking.patch_run(context, user, etag, path, body))


class InstanceV1(InstanceResponse):
    execution_date: datetime


def _instance(shown: InstanceResponse) -> InstanceV1:
    return {**shown, "execution_date": shown["logical_date"] or shown["run_after"]}


class InstanceListV1(TypedDict):
    task_instances: list[InstanceV1]
    total_entries: int | None


def _instances(listed: instances.InstanceList | reruns.Affected) -> InstanceListV1:
    return {
        "task_instances": [*map(_instance, listed["task_instances"])],
        "total_entries": listed["total_entries"],
    }


@routes.get(INSTANCE + "/listMapped", Action.READ_DAGS)
@routes.get(RUN + "/taskInstances", Action.READ_DAGS)
async def list_instances_v1(
    context: Context, path: RunPath, page: Annotated[Page, _INSTANCES]
) -> InstanceListV1:
    return _instances(await instances.list_instances(context, path, page))


@routes.get(INSTANCE + paths.MAP_INDEX, Action.READ_DAGS)
@routes.get(INSTANCE, Action.READ_DAGS)
async def get_instance_v1(context: Context, path: InstancePath) -> InstanceV1:
    return _instance(await instances.get_instance(context, path))


class MarkBodyV1(Model):
    new_state: Literal["success", "failed", "skipped"]
    dry_run: bool = True


async def _mark(
    context: Context, user: User, path: InstancePath, patch: marking.InstancePatch, dry_run: bool
) -> reruns.Affected:
    return await (marking.preview_instance_patch if dry_run else marking.patch_instance)(
        context, user, path, patch
    )


@routes.patch(INSTANCE + paths.MAP_INDEX, Action.MARK)
@routes.patch(INSTANCE, Action.MARK)
async def patch_instance_v1(context: Context, user: User, path: InstancePath, body: MarkBodyV1) -> InstanceV1:
    await _mark(context, user, path, marking.InstancePatch(new_state=body.new_state), body.dry_run)
    row = await paths.find_instance(context, path, any_index=path.map_index == -1)
    return await get_instance_v1(context, msgspec.structs.replace(path, map_index=row["map_index"]))


class MarkManyBodyV1(reruns.Reach, kw_only=True):
    dag_run_id: Name
    task_id: Name
    new_state: Literal["success", "failed", "skipped"]
    dry_run: bool = True


@routes.post(DAG + "/updateTaskInstancesState", Action.MARK)
async def mark_tasks_v1(context: Context, user: User, dag_id: str, body: MarkManyBodyV1) -> InstanceListV1:
    reach = {name: getattr(body, name) for name in reruns.Reach.__struct_fields__}
    path, patch = (
        InstancePath(dag_id, body.dag_run_id, body.task_id),
        marking.InstancePatch(new_state=body.new_state, **reach),
    )
    return _instances(await _mark(context, user, path, patch, body.dry_run))


class ClearBodyV1(reruns.ClearTasksBody, kw_only=True):
    include_subdags: bool = False
    include_parentdag: bool = False


@routes.post(DAG + "/clearTaskInstances", Action.CLEAR)
async def clear_tasks_v1(context: Context, user: User, dag_id: str, body: ClearBodyV1) -> InstanceListV1:
    return _instances(await reruns.clear_tasks(context, user, dag_id, body))


@routes.post(RUN + "/clear", Action.CLEAR)
async def clear_run_v1(
    context: Context, user: User, path: RunPath, body: reruns.ClearRunBody
) -> InstanceListV1 | RunV1:
    answer = await reruns.clear_run(context, user, path, body)
    return _instances(cast(reruns.Affected, answer)) if body.dry_run else _run(cast(RunResponse, answer))


@routes.get(INSTANCE + "/xcomEntries/{xcom_key:.+}", Action.READ_DAGS)
async def get_xcom_v1(
    context: Context, path: InstancePath, xcom_key: str, stringify: bool = True, deserialize: bool = False
) -> xcoms.XComResponse:
    return await xcoms.get_xcom(context, path, xcom_key, stringify)


class LogV1(TypedDict):
    content: str
    continuation_token: str | None


@routes.get(INSTANCE + "/logs/{try_number}", Action.READ_DAGS, media=[TEXT])
async def get_log_v1(
    request: web.Request, context: Context, which: logs.WhichTry, token: Int64 = 0, full_content: bool = False
) -> LogV1 | web.StreamResponse:
    """Plain text unless JSON is asked for, and then too the content is one text."""
    return await logs.stream_log(
        request, context, which, preferred(request, TEXT, JSON), token, as_one_text=True
    )
