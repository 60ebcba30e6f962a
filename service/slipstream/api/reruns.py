"""Clearing, marking and cancelling."""

from collections.abc import Sequence
from typing import Literal, cast

from aiohttp import web
from msgspec import UNSET, UnsetType, field

from slipstream.api import http
from slipstream.api.dags import dag_in_path
from slipstream.api.http import USER, Model, Name, Note, Patching, context_of, read_query, respond
from slipstream.api.instances import (
    INSTANCE,
    MAP_INDEX,
    Indexed,
    find_instance,
    instance_in_path,
    show_instances,
)
from slipstream.api.runs import RUN, get_run
from slipstream.core.errors import InvalidError
from slipstream.core.states import RunState, TaskState
from slipstream.scheduler import endings, rerun
from slipstream.scheduler.rerun import Clearing, Selection
from slipstream.store import edits, listings

routes = web.RouteTableDef()


async def _respond_with_instances(
    request: web.Request, keys: list[int], added: Sequence[tuple[str, str]] = ()
) -> web.StreamResponse:
    """Shows the first of them, and counts all."""
    pool, most = context_of(request).database.api, http.PAGE_SIZE_AT_MOST
    rows = await listings.INSTANCES.rows(pool, {"id": keys[:most]}, ["run_after", "id"])
    return respond(
        {
            "task_instances": await show_instances(request, rows),
            "total_entries": len(keys),
            "added": [{"dag_run_id": run_id, "task_id": task_id} for run_id, task_id in added[:most]],
            "total_added": len(added),
        }
    )


class _Reach(Model, kw_only=True):
    include_upstream: bool = False
    include_downstream: bool = False
    include_past: bool = False
    include_future: bool = False

    def selection(self, dag_id: str, run_id: str | None, tasks: Sequence[tuple[str, int]]) -> Selection:
        """A map index of -1 means the whole task, and no task means all."""
        whole = {name for name, index in tasks if index < 0}
        indexes: dict[str, set[int]] = {}
        for name, index in tasks:
            if name not in whole:
                indexes.setdefault(name, set()).add(index)
        return Selection(
            dag_id=dag_id,
            run_id=run_id,
            past=self.include_past,
            future=self.include_future,
            task_ids=[name for name, _ in tasks] or None,
            indexes=indexes,
            upstream=self.include_upstream,
            downstream=self.include_downstream,
        )


class ClearTasksBody(_Reach, kw_only=True):
    dry_run: bool = True
    dag_run_id: Name | None = None
    start_date: Name | None = None
    end_date: Name | None = None
    # A pair is a list: msgspec 0.23 crashes the process on a union of a constrained string and a tuple.
    task_ids: list[Name | list[object]] | None = None
    only_failed: bool | None = None  # on, unless only_running is
    only_running: bool = False
    prevent_running_task: bool = False
    reset_dag_runs: bool = True  # a run whose tasks are cleared is always queued again
    run_on_latest_version: bool | None = None
    note: Note | None = None


@routes.post("/api/v2/dags/{dag_id}/clearTaskInstances")
async def clear_tasks(request: web.Request) -> web.StreamResponse:
    body, dag = await http.read_body(request, ClearTasksBody), await dag_in_path(request)
    if body.only_failed and body.only_running:
        raise InvalidError("only_running", "it cannot be combined with only_failed")
    if body.dag_run_id is not None and (body.start_date or body.end_date):
        raise InvalidError("dag_run_id", "give either a run or a range of dates")
    if body.task_ids == []:
        raise InvalidError("task_ids", "name a task, or leave the list out to mean all")
    pairs = [[name, -1] if isinstance(name, str) else name for name in body.task_ids or ()]
    tasks = http.convert("task_ids", pairs, list[tuple[Name, http.Int32]])
    selection, zone = body.selection(dag.dag_id, body.dag_run_id, tasks), dag.spec.timezone
    if body.start_date is not None and not body.include_past:
        selection.first = http.read_date("start_date", body.start_date, zone)
    if body.end_date is not None and not body.include_future:
        selection.last = http.read_date("end_date", body.end_date, zone, end=True)
    how = Clearing(
        only_failed=not body.only_running if body.only_failed is None else body.only_failed,
        only_running=body.only_running,
        refuse_running=body.prevent_running_task,
        on_latest_version=body.run_on_latest_version is not False,
    )
    cleared = await rerun.clear(
        context_of(request), selection, how, request[USER].name, dry_run=body.dry_run, note=body.note
    )
    return await _respond_with_instances(request, *cleared)


class ClearRunBody(Model):
    dry_run: bool = True
    only_failed: bool = False
    only_new: Literal[False] = False
    run_on_latest_version: bool | None = None
    note: Note | None = None


@routes.post(RUN + "/clear")
async def clear_run(request: web.Request) -> web.StreamResponse:
    body, path = await http.read_body(request, ClearRunBody), request.match_info
    selection = Selection(dag_id=path["dag_id"], run_id=path["dag_run_id"])
    how = Clearing(only_failed=body.only_failed, on_latest_version=body.run_on_latest_version is not False)
    cleared = await rerun.clear(context_of(request), selection, how, request[USER].name, dry_run=body.dry_run)
    if body.dry_run:
        return await _respond_with_instances(request, *cleared)
    if body.note is not None:
        await _note_run(request, body.note)
    return await get_run(request)


async def _note_run(request: web.Request, note: str | None) -> None:
    pool, path = context_of(request).database.api, request.match_info
    await edits.set_run_note(pool, (await rerun.find_run(pool, path["dag_id"], path["dag_run_id"])).key, note)


class RunPatch(Model):
    state: Literal["queued", "success", "failed"] | UnsetType | None = UNSET
    note: Note | UnsetType | None = UNSET


@routes.patch(RUN)
async def patch_run(request: web.Request) -> web.StreamResponse:
    patch, path = await http.read_body(request, RunPatch), request.match_info
    fields = http.masked(read_query(request, Patching).update_mask, patch)
    if "state" in fields and isinstance(patch.state, str):
        await endings.mark_run(
            context_of(request), path["dag_id"], path["dag_run_id"], RunState(patch.state), request[USER].name
        )
    if "note" in fields and patch.note is not UNSET:
        await _note_run(request, patch.note)
    return await get_run(request)


@routes.post(RUN + "/cancel")
async def cancel_run(request: web.Request) -> web.StreamResponse:
    path = request.match_info
    await endings.cancel_run(context_of(request), path["dag_id"], path["dag_run_id"], request[USER].name)
    return await get_run(request)


class InstancePatch(_Reach, kw_only=True):
    new_state: Literal["success", "failed", "skipped"] | UnsetType | None = UNSET
    note: Note | UnsetType | None = UNSET


class InstancePatching(Indexed, kw_only=True):
    update_mask: list[str] = field(default_factory=list)


@routes.patch(INSTANCE)
@routes.patch(INSTANCE + MAP_INDEX)
async def patch_instance(request: web.Request) -> web.StreamResponse:
    return await _patch_instance(request, dry_run=False)


@routes.patch(INSTANCE + "/dry_run")
@routes.patch(INSTANCE + MAP_INDEX + "/dry_run")
async def preview_instance_patch(request: web.Request) -> web.StreamResponse:
    return await _patch_instance(request, dry_run=True)


async def _patch_instance(request: web.Request, *, dry_run: bool) -> web.StreamResponse:
    context, query = context_of(request), read_query(request, InstancePatching)
    patch = await http.read_body(request, InstancePatch)
    fields = http.masked(query.update_mask, patch)
    which = instance_in_path(request, query)
    # With no index, a mapped task is meant whole.
    row = await find_instance(request, {name: value for name, value in which.items() if value != -1})
    keys = []
    if "new_state" in fields and isinstance(patch.new_state, str):
        selection = patch.selection(
            row["dag_id"], row["run_id"], [(row["task_id"], cast(int, which["map_index"]))]
        )
        keys = await rerun.mark_tasks(
            context, selection, TaskState(patch.new_state), request[USER].name, dry_run=dry_run
        )
    if dry_run:
        return await _respond_with_instances(request, keys)
    if "note" in fields and patch.note is not UNSET:
        await edits.set_instance_note(context.database.api, row["id"], patch.note)
    return await _respond_with_instances(request, keys or [row["id"]])
