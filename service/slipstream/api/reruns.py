"""Clearing, marking and cancelling."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypedDict

from msgspec import UNSET, Meta, UnsetType

from slipstream.api import http
from slipstream.api.http import Model, Name, Note, Several, UpdateMask
from slipstream.api.paging import Counted
from slipstream.api.paths import DAG, INSTANCE, MAP_INDEX, RUN, InstancePath, RunPath, find_instance
from slipstream.api.routing import Routes
from slipstream.api.run_shapes import InstanceResponse, RunResponse, show_instances
from slipstream.api.runs import get_run
from slipstream.api.secrecy import restored_note
from slipstream.core.errors import InvalidError, NotFoundError, did_you_mean
from slipstream.core.limits import PAGE_LENGTH
from slipstream.core.roles import Role, User
from slipstream.core.states import RunState, TaskState
from slipstream.scheduler import endings, rerun
from slipstream.scheduler.context import Context
from slipstream.scheduler.rerun import Clearing, Marked, Selection
from slipstream.store import dags, edits, listings
from slipstream.store.edits import RunEdit

routes = Routes()
GROUP = RUN + "/taskGroupInstances/{group_id}"
Listed = Annotated[int, Meta(ge=0, le=PAGE_LENGTH)]  # how many to show of those that are counted


class AddedTask(TypedDict):
    dag_run_id: str
    task_id: str


class Affected(Counted):
    task_instances: list[InstanceResponse]
    added: list[AddedTask]
    total_added: int


async def _show_instances(context: Context, keys: list[int]) -> list[InstanceResponse]:
    rows = await listings.INSTANCES.rows(context.database.api, {"id": keys}, ["run_after", "id"])
    return await show_instances(context, rows)


async def _show_affected(
    context: Context, keys: list[int], added: Sequence[tuple[str, str]] = (), limit: int = PAGE_LENGTH
) -> Affected:
    """Shows the first of them, and counts all."""
    return {
        "task_instances": await _show_instances(context, keys[:limit]),
        "total_entries": len(keys),
        "added": [{"dag_run_id": run_id, "task_id": task_id} for run_id, task_id in added[:limit]],
        "total_added": len(added),
    }


class Reach(Model, kw_only=True):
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


class ClearTasksBody(Reach, kw_only=True):
    dry_run: bool = True
    dag_run_id: Name | None = None
    start_date: Name | None = None
    end_date: Name | None = None
    # A pair is a list: msgspec 0.23 crashes the process on a union of a constrained string and a tuple.
    task_ids: Several[Name | list[Any]] | None = None
    only_failed: bool | None = None  # on, unless only_running is
    only_running: bool = False
    prevent_running_task: bool = False
    reset_dag_runs: bool = True  # a run whose tasks are cleared is always queued again
    run_on_latest_version: bool | None = None
    note: Note | None = None


@routes.post(DAG + "/clearTaskInstances", Role.OPERATOR)
async def clear_tasks(
    context: Context, user: User, dag_id: str, body: ClearTasksBody, limit: Listed = PAGE_LENGTH
) -> Affected:
    """Have task instances run again. As in Airflow, `dry_run` and `only_failed` are on by default."""
    dag = await dags.get_dag(context.database.api, dag_id)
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
    cleared = await rerun.clear(context, selection, how, user.name, dry_run=body.dry_run, note=body.note)
    return await _show_affected(context, *cleared, limit)


class ClearRunBody(Model):
    dry_run: bool = True
    only_failed: bool = False
    only_new: Literal[False] = False
    run_on_latest_version: bool | None = None
    note: Note | None = None


@routes.post(RUN + "/clear", Role.OPERATOR)
async def clear_run(
    context: Context, user: User, path: RunPath, body: ClearRunBody
) -> Affected | RunResponse:
    """Have a run's tasks run again. A dry run, which is the default, lists them."""
    selection = Selection(dag_id=path.dag_id, run_id=path.dag_run_id)
    how = Clearing(only_failed=body.only_failed, on_latest_version=body.run_on_latest_version is not False)
    note = await _note_for_run(context, path, body.note)
    cleared = await rerun.clear(context, selection, how, user.name, dry_run=body.dry_run)
    if body.dry_run:
        return await _show_affected(context, *cleared)
    if note is not None:
        await _note_run(context, user, path, note)
    return await get_run(context, path)


async def _note_for_run(context: Context, path: RunPath, sent: str | None) -> str | None:
    """What to store. It may be refused, so ask before changing anything else."""
    stored = sent and await edits.run_note(context.database.api, path.dag_id, path.dag_run_id)
    return restored_note(context.secrets, sent, stored)


async def _note_run(context: Context, user: User, path: RunPath, note: str | None) -> None:
    async with context.database.api.acquire() as connection:
        run = await rerun.find_run(connection, path.dag_id, path.dag_run_id)
        await edits.set_run_note(connection, run, note, user.name)


class RunPatch(Model):
    state: Literal["queued", "success", "failed"] | UnsetType | None = UNSET
    note: Note | UnsetType | None = UNSET


@routes.patch(RUN, Role.OPERATOR)
async def patch_run(
    context: Context, user: User, path: RunPath, body: RunPatch, update_mask: UpdateMask = None
) -> RunResponse:
    """Mark a run, or set its note."""
    fields = http.fields_to_apply(body, update_mask)
    note = await _note_for_run(
        context, path, body.note if "note" in fields and body.note is not UNSET else None
    )
    if "state" in fields and isinstance(body.state, str):
        await endings.mark_run(context, path.dag_id, path.dag_run_id, RunState(body.state), user.name)
    if "note" in fields:
        await _note_run(context, user, path, note)
    return await get_run(context, path)


@routes.post(RUN + "/cancel", Role.OPERATOR)
async def cancel_run(context: Context, user: User, path: RunPath) -> RunResponse:
    """Stop a run's tasks, and end it as failed."""
    await endings.cancel_run(context, path.dag_id, path.dag_run_id, user.name)
    return await get_run(context, path)


class RunEnding(Counted):
    task_instances: list[InstanceResponse]
    becoming: dict[str, int]  # how many of them get each state
    awaits_teardowns: bool


async def _show_ending(context: Context, edit: RunEdit, limit: int) -> RunEnding:
    return {
        "task_instances": await _show_instances(context, [i.instance for i in edit.instances[:limit]]),
        "total_entries": len(edit.instances),
        "becoming": Counter(str(i.state) for i in edit.instances),
        "awaits_teardowns": edit.ends_as is not None,
    }


class RunMark(Model):
    state: Literal["success", "failed"]


@routes.patch(RUN + "/dry_run", Role.OPERATOR)
async def preview_run_mark(
    context: Context, user: User, path: RunPath, body: RunMark, limit: Listed = PAGE_LENGTH
) -> RunEnding:
    """The task instances that marking a run would change."""
    state = RunState(body.state)
    edit = await endings.mark_run(context, path.dag_id, path.dag_run_id, state, user.name, dry_run=True)
    return await _show_ending(context, edit, limit)


@routes.post(RUN + "/cancel/dry_run", Role.OPERATOR)
async def preview_run_cancel(
    context: Context, user: User, path: RunPath, limit: Listed = PAGE_LENGTH
) -> RunEnding:
    """The task instances that cancelling a run would stop or skip."""
    edit = await endings.cancel_run(context, path.dag_id, path.dag_run_id, user.name, dry_run=True)
    return await _show_ending(context, edit, limit)


class Marking(Affected):
    resumed: list[InstanceResponse]
    total_resumed: int


async def _show_marking(context: Context, marked: Marked, limit: int) -> Marking:
    return {
        **await _show_affected(context, marked.instances, limit=limit),
        "resumed": await _show_instances(context, marked.resumed[:limit]),
        "total_resumed": len(marked.resumed),
    }


class InstancePatch(Reach, kw_only=True):
    new_state: Literal["success", "failed", "skipped"] | UnsetType | None = UNSET
    note: Note | UnsetType | None = UNSET


@routes.patch(INSTANCE + MAP_INDEX, Role.OPERATOR)
@routes.patch(INSTANCE, Role.OPERATOR)
async def patch_instance(
    context: Context,
    user: User,
    path: InstancePath,
    body: InstancePatch,
    update_mask: UpdateMask = None,
    limit: Listed = PAGE_LENGTH,
) -> Marking:
    """Mark a task instance, or set its note. With no index, a mapped task is meant whole."""
    tasks = [(path.task_id, path.map_index)]
    await find_instance(context, path, any_index=path.map_index == -1)
    return await _patch_tasks(context, user, path, tasks, body, update_mask, dry_run=False, limit=limit)


@routes.patch(INSTANCE + MAP_INDEX + "/dry_run", Role.OPERATOR)
@routes.patch(INSTANCE + "/dry_run", Role.OPERATOR)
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


@routes.patch(GROUP, Role.OPERATOR)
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


@routes.patch(GROUP + "/dry_run", Role.OPERATOR)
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
) -> Marking:
    fields, marked = http.fields_to_apply(patch, update_mask), Marked([], [])
    filters: dict[str, object] = {"dag_id": path.dag_id, "dag_run_id": path.dag_run_id}
    filters["task_ids"] = [name for name, _ in tasks]
    if indexes := [index for _, index in tasks if index >= 0]:
        filters["map_index"] = indexes
    named, notes = [] if dry_run else await listings.INSTANCES.rows(context.database.api, filters), None
    if "note" in fields and patch.note is not UNSET:  # first, as it may be refused
        by_old = {
            old: restored_note(context.secrets, patch.note, old) for old in {row["note"] for row in named}
        }
        notes = [by_old[row["note"]] for row in named]
    if "new_state" in fields and isinstance(patch.new_state, str):
        selection = patch.selection(path.dag_id, path.dag_run_id, tasks)
        marked = await rerun.mark_tasks(
            context, selection, TaskState(patch.new_state), user.name, dry_run=dry_run
        )
    if notes:
        async with context.database.api.acquire() as connection:
            await edits.set_instance_notes(connection, named, notes, user.name)
    shown = marked.instances or [row["id"] for row in named]
    return await _show_marking(context, Marked(shown, marked.resumed), limit)
