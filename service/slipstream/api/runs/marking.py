"""Marking runs and task instances, cancelling runs, and setting notes."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import UNSET, UnsetType

from slipstream.actions import rerun, run_endings
from slipstream.actions.rerun import Marked
from slipstream.api.framework import http
from slipstream.api.framework.etags import UNCONDITIONAL, ETag
from slipstream.api.framework.http import Model, Note, UpdateMask
from slipstream.api.framework.paging import Counted
from slipstream.api.framework.paths import INSTANCE, MAP_INDEX, RUN, InstancePath, RunPath, find_instance
from slipstream.api.framework.routing import Routes
from slipstream.api.runs import notes
from slipstream.api.runs.reruns import Affected, Listed, Reach, show_affected, show_by_keys
from slipstream.api.runs.runs import get_run
from slipstream.api.runs.schemas import InstanceResponse, RunResponse
from slipstream.common.errors import NotFoundError, did_you_mean
from slipstream.common.limits import PAGE_LENGTH
from slipstream.core.access import Action, User
from slipstream.core.scheduling.edits import RunEdit
from slipstream.core.states import RunState, TaskState
from slipstream.services.context import Context
from slipstream.store.reads import listings

routes = Routes()
GROUP = RUN + "/taskGroupInstances/{group_id}"


class RunPatch(Model):
    state: Literal["queued", "success", "failed"] | UnsetType | None = UNSET
    note: Note | UnsetType | None = UNSET


@routes.patch(RUN, Action.MARK)
async def patch_run(
    context: Context, user: User, etag: ETag, path: RunPath, body: RunPatch, update_mask: UpdateMask = None
) -> RunResponse:
    """Mark a run, or set its note."""
    fields = http.fields_to_apply(body, update_mask)
    note = body.note if "note" in fields and body.note is not UNSET else None
    await notes.check_run_note(context, etag, path, note)
    if "state" in fields and isinstance(body.state, str):
        await run_endings.mark_run(context, user, path.dag_id, path.dag_run_id, RunState(body.state))
    if "note" in fields:
        await notes.set_run_note(context, user, etag, path, note)
    return await get_run(context, path, etag)


@routes.post(RUN + "/cancel", Action.CANCEL)
async def cancel_run(context: Context, user: User, path: RunPath) -> RunResponse:
    """Stop a run's tasks, and end it as failed."""
    await run_endings.cancel_run(context, user, path.dag_id, path.dag_run_id)
    return await get_run(context, path)


class RunEnding(Counted):
    task_instances: list[InstanceResponse]
    becoming: dict[str, int]  # how many of them get each state
    awaits_teardowns: bool


async def _show_ending(context: Context, edit: RunEdit, limit: int) -> RunEnding:
    return {
        "task_instances": await show_by_keys(context, [i.instance for i in edit.instances[:limit]]),
        "total_entries": len(edit.instances),
        "becoming": Counter(str(i.state) for i in edit.instances),
        "awaits_teardowns": edit.ends_as is not None,
    }


class RunMark(Model):
    state: Literal["success", "failed"]


@routes.patch(RUN + "/dry_run", Action.MARK)
async def preview_run_mark(
    context: Context, user: User, path: RunPath, body: RunMark, limit: Listed = PAGE_LENGTH
) -> RunEnding:
    """The task instances that marking a run would change."""
    state = RunState(body.state)
    edit = await run_endings.mark_run(context, user, path.dag_id, path.dag_run_id, state, dry_run=True)
    return await _show_ending(context, edit, limit)


@routes.post(RUN + "/cancel/dry_run", Action.CANCEL)
async def preview_run_cancel(
    context: Context, user: User, path: RunPath, limit: Listed = PAGE_LENGTH
) -> RunEnding:
    """The task instances that cancelling a run would stop or skip."""
    edit = await run_endings.cancel_run(context, user, path.dag_id, path.dag_run_id, dry_run=True)
    return await _show_ending(context, edit, limit)


class Marking(Affected):
    resumed: list[InstanceResponse]
    total_resumed: int


async def _show_marking(context: Context, marked: Marked, limit: int) -> Marking:
    return {
        **await show_affected(context, marked.instances, (), marked.left_cut_short, limit),
        "resumed": await show_by_keys(context, marked.resumed[:limit]),
        "total_resumed": len(marked.resumed),
    }


class InstancePatch(Reach, kw_only=True):
    new_state: Literal["success", "failed", "skipped"] | UnsetType | None = UNSET
    note: Note | UnsetType | None = UNSET


@routes.patch(INSTANCE + MAP_INDEX, Action.MARK)
@routes.patch(INSTANCE, Action.MARK)
async def patch_instance(
    context: Context,
    user: User,
    path: InstancePath,
    body: InstancePatch,
    update_mask: UpdateMask = None,
    limit: Listed = PAGE_LENGTH,
    etag: ETag = UNCONDITIONAL,
) -> Marking:
    """Mark a task instance, or set its note. With no index, a mapped task is meant whole."""
    tasks = [(path.task_id, path.map_index)]
    await find_instance(context, path, any_index=path.map_index == -1)
    return await _patch_tasks(
        context, user, path, tasks, body, update_mask, dry_run=False, limit=limit, etag=etag
    )


@routes.patch(INSTANCE + MAP_INDEX + "/dry_run", Action.MARK)
@routes.patch(INSTANCE + "/dry_run", Action.MARK)
async def preview_instance_patch(
    context: Context,
    user: User,
    path: InstancePath,
    body: InstancePatch,
    update_mask: UpdateMask = None,
    limit: Listed = PAGE_LENGTH,
) -> Marking:
    tasks = [(path.task_id, path.map_index)]
    await find_instance(context, path, any_index=path.map_index == -1)
    return await _patch_tasks(context, user, path, tasks, body, update_mask, dry_run=True, limit=limit)


@routes.patch(GROUP, Action.MARK)
async def patch_group(
    context: Context,
    user: User,
    path: RunPath,
    group_id: str,
    body: InstancePatch,
    update_mask: UpdateMask = None,
) -> Marking:
    """Mark all the tasks of a group, or set their notes."""
    tasks = await _tasks_of_group(context, path, group_id)
    return await _patch_tasks(context, user, path, tasks, body, update_mask, dry_run=False)


@routes.patch(GROUP + "/dry_run", Action.MARK)
async def preview_group_patch(
    context: Context, user: User, path: RunPath, group_id: str, body: InstancePatch
) -> Marking:
    tasks = await _tasks_of_group(context, path, group_id)
    return await _patch_tasks(context, user, path, tasks, body, None, dry_run=True)


async def _tasks_of_group(context: Context, path: RunPath, group_id: str) -> list[tuple[str, int]]:
    run = await rerun.find_run(context.database.api, path.dag_id, path.dag_run_id)
    spec = (await context.versions.get(context.database.api, run.version)).spec
    if not (task_ids := spec.tasks_in(group_id)):
        advice = did_you_mean(group_id, (group.group_id for group in spec.groups))
        raise NotFoundError(f"the run {run.run_id} has no tasks in a group {group_id!r}{advice}")
    return [(task_id, -1) for task_id in task_ids]


async def _patch_tasks(
    context: Context,
    user: User,
    path: RunPath,
    tasks: Sequence[tuple[str, int]],
    patch: InstancePatch,
    update_mask: UpdateMask,
    *,
    dry_run: bool,
    limit: int = PAGE_LENGTH,
    etag: ETag = UNCONDITIONAL,
) -> Marking:
    fields, marked = http.fields_to_apply(patch, update_mask), Marked([], [], 0)
    filters: dict[str, object] = {"dag_id": path.dag_id, "dag_run_id": path.dag_run_id}
    filters["task_ids"] = [name for name, _ in tasks]
    if indexes := [index for _, index in tasks if index >= 0]:
        filters["map_index"] = indexes
    named = [] if dry_run else await listings.INSTANCES.rows(context.database.api, filters)
    note = patch.note if "note" in fields and patch.note is not UNSET else None
    notes.check_notes(context, etag, note, (row["note"] for row in named))
    if "new_state" in fields and isinstance(patch.new_state, str):
        selection = patch.selection(path.dag_id, path.dag_run_id, tasks)
        marked = await rerun.mark_tasks(context, user, selection, TaskState(patch.new_state), dry_run=dry_run)
    if "note" in fields and named:
        await notes.set_instance_notes(context, user, etag, named, note)
    shown = marked.instances or [row["id"] for row in named]
    return await _show_marking(context, marked._replace(instances=shown), limit)
