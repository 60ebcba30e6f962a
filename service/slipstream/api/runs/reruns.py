"""Clearing task instances, and what that shares with marking them."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypedDict

from msgspec import Meta

from slipstream.actions import rerun
from slipstream.actions.rerun import Cleared
from slipstream.api.framework import http
from slipstream.api.framework.etags import UNCONDITIONAL
from slipstream.api.framework.http import Model, Name, Note, Several
from slipstream.api.framework.paging import Counted
from slipstream.api.framework.paths import DAG, RUN, RunPath
from slipstream.api.framework.routing import Routes
from slipstream.api.runs import notes
from slipstream.api.runs.runs import get_run
from slipstream.api.runs.schemas import InstanceResponse, RunResponse, show_instances
from slipstream.common.errors import InvalidError
from slipstream.common.limits import PAGE_LENGTH
from slipstream.common.masking import MASK
from slipstream.core.access import Action, User
from slipstream.core.scheduling.clearing import Clearing
from slipstream.core.scheduling.edits import Selection
from slipstream.services.context import Context
from slipstream.store.reads import listings
from slipstream.store.tables import dags

routes = Routes()
Listed = Annotated[int, Meta(ge=0, le=PAGE_LENGTH)]  # how many of the affected instances the response lists


class AddedTask(TypedDict):
    dag_run_id: str
    task_id: str


class Affected(Counted):
    task_instances: list[InstanceResponse]
    added: list[AddedTask]
    total_added: int
    left_cut_short: int  # these instances keep their runs from succeeding


class ClearResponse(Affected):
    removed: list[InstanceResponse]
    total_removed: int
    newest_code_problem: str | None  # why the clear would be refused


async def show_by_keys(context: Context, keys: list[int]) -> list[InstanceResponse]:
    rows = await listings.INSTANCES.rows(context.database.api, {"id": keys}, ["run_after", "id"])
    return await show_instances(context, rows)


async def show_affected(
    context: Context, keys: list[int], added: Sequence[tuple[str, str]], left_cut_short: int, limit: int
) -> Affected:
    """Lists the first `limit` affected instances, and counts all of them."""
    return {
        "task_instances": await show_by_keys(context, keys[:limit]),
        "total_entries": len(keys),
        "added": [{"dag_run_id": run_id, "task_id": task_id} for run_id, task_id in added[:limit]],
        "total_added": len(added),
        "left_cut_short": left_cut_short,
    }


async def _show_cleared(context: Context, cleared: Cleared, limit: int = PAGE_LENGTH) -> ClearResponse:
    return {
        **await show_affected(context, cleared.instances, cleared.added, cleared.left_cut_short, limit),
        "removed": await show_by_keys(context, cleared.removed[:limit]),
        "total_removed": len(cleared.removed),
        "newest_code_problem": cleared.newest_code_problem,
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
    include_cut_short: bool = False
    prevent_running_task: bool = False
    reset_dag_runs: bool = True  # a run whose tasks are cleared is always queued again
    run_on_latest_version: bool | None = None
    note: Note | None = None


@routes.post(DAG + "/clearTaskInstances", Action.CLEAR)
async def clear_tasks(
    context: Context, user: User, dag_id: str, body: ClearTasksBody, limit: Listed = PAGE_LENGTH
) -> ClearResponse:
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
        with_cut_short=body.include_cut_short,
        refuse_running=body.prevent_running_task,
        on_latest_version=body.run_on_latest_version is not False,
    )
    if body.note and MASK in body.note:
        preview = await rerun.clear(context, user, selection, how, dry_run=True)
        await notes.refuse_if_secrets_are_lost(context, preview.instances)
    cleared = await rerun.clear(
        context, user, selection, how, dry_run=body.dry_run, note=body.note, checks_code=True
    )
    return await _show_cleared(context, cleared, limit)


class ClearRunBody(Model):
    dry_run: bool = True
    only_failed: bool = False
    only_new: Literal[False] = False
    run_on_latest_version: bool | None = None
    note: Note | None = None


@routes.post(RUN + "/clear", Action.CLEAR)
async def clear_run(
    context: Context, user: User, path: RunPath, body: ClearRunBody
) -> ClearResponse | RunResponse:
    """Have a run's tasks run again. A dry run, which is the default, lists them."""
    selection = Selection(dag_id=path.dag_id, run_id=path.dag_run_id)
    how = Clearing(only_failed=body.only_failed, on_latest_version=body.run_on_latest_version is not False)
    await notes.check_run_note(context, UNCONDITIONAL, path, body.note)
    cleared = await rerun.clear(context, user, selection, how, dry_run=body.dry_run, checks_code=True)
    if body.dry_run:
        return await _show_cleared(context, cleared)
    if body.note is not None:
        await notes.set_run_note(context, user, UNCONDITIONAL, path, body.note)
    return await get_run(context, path)
