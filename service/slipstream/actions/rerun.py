"""Clears and marks task instances. A dry run of either uses the same code and changes nothing."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from slipstream.actions import newest_code
from slipstream.common.errors import InvalidError, NotFoundError, did_you_mean
from slipstream.common.limits import CLEARED_INSTANCES, CLEARED_RUNS
from slipstream.core.access import Action, User, authorize
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.graph import Graph
from slipstream.core.scheduling.clearing import Clearing, clear_instances, mark_instances, set_states
from slipstream.core.scheduling.edits import InstanceRow, RunEdit, RunRow, Selection
from slipstream.core.states import TaskState
from slipstream.services.context import Context
from slipstream.store.engine import edits
from slipstream.store.postgres.db import Connection, Db
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import dags


class Cleared(NamedTuple):
    instances: list[int]
    added: list[tuple[str, str]]  # (run id, task id) of tasks that the newest code brings in
    removed: list[int]  # instances of tasks that the newest code no longer has
    left_cut_short: int
    newest_code_problem: str | None  # set only in a dry run, since a real clear is refused


class Marked(NamedTuple):
    instances: list[int]
    resumed: list[int]  # cleared, because only the marked instances' failure had stopped them
    left_cut_short: int


async def find_run(db: Db, dag_id: str, run_id: str) -> RunRow:
    if run := await edits.find_run(db, dag_id, run_id):
        return run
    await dags.get_dag(db, dag_id)
    raise NotFoundError(f"{dag_id} has no run {run_id!r}")


async def lock_run(connection: Connection, dag_id: str, run_id: str) -> RunRow:
    for run in await edits.lock_runs(connection, [(await find_run(connection, dag_id, run_id)).key]):
        return run
    raise NotFoundError(f"the run {run_id!r} has just been deleted")


async def clear(
    context: Context,
    user: User,
    selection: Selection,
    how: Clearing,
    *,
    dry_run: bool,
    note: str | None = None,
    checks_code: bool = False,
) -> Cleared:
    """Have task instances run again, stopping those that run now.

    Without `checks_code`, the newest code means the last that loaded, as it does for a new run.
    """
    authorize(user, Action.CLEAR, selection.dag_id)
    checks_code &= how.on_latest_version
    problem = await newest_code.load_problem(context, selection.dag_id) if checks_code else None
    async with context.database.api.acquire() as connection, connection.transaction():
        dag = await dags.get_dag(connection, selection.dag_id)
        runs = await lock_selected(connection, selection, read_only=dry_run)
        planned = await plan_clearing(context, connection, dag, runs, selection, how)
        if checks_code and not problem:
            problem = await newest_code.conf_problem(context, connection, dag, [e.run.key for e in planned])
        if problem and not dry_run:
            raise newest_code.refusal(problem)
        if not dry_run:
            changes = await edits.apply_edits(
                connection, planned, actor=user.name, reason=f"cleared by {user.name}", note=note
            )
            await log_changes(connection, changes)
    return Cleared(
        [i.instance for edit in planned for i in edit.instances if i.is_clear],
        [(edit.run.run_id, task_id) for edit in planned for task_id in edit.added],
        [i.instance for edit in planned for i in edit.instances if i.state is TaskState.REMOVED],
        sum(edit.left_cut_short for edit in planned),
        problem,
    )


async def plan_clearing(
    context: Context, db: Db, dag: Dag, runs: Sequence[RunRow], selection: Selection, how: Clearing
) -> list[RunEdit]:
    latest = dag.version if how.on_latest_version and not dag.is_stale else None
    versions = await context.versions.get_many(db, [latest or run.version for run in runs])
    instances = await edits.instances_of(db, [run.key for run in runs])
    if not how.add_missing:
        _check_tasks_exist(selection, [version.graph for version in versions.values()], instances.values())
    chosen = {
        key: selection.pick(version.graph, with_setups_and_teardowns=True)
        for key, version in versions.items()
    }
    planned = []
    for run in runs:
        key = latest or run.version
        edit = clear_instances(run, instances[run.key], versions[key].graph, chosen[key], how)
        if edit:
            edit.version, edit.dialect = latest, dag.dialect if latest else None
            planned.append(edit)
    return planned


async def mark_tasks(
    context: Context,
    user: User,
    selection: Selection,
    state: TaskState,
    *,
    dry_run: bool,
    alone: bool = False,
) -> Marked:
    """Sets the state of task instances.

    Tasks that their failure had stopped are then free to run, unless these are marked `alone`.
    """
    authorize(user, Action.MARK, selection.dag_id)
    async with context.database.api.acquire() as connection, connection.transaction():
        runs = await lock_selected(connection, selection, read_only=dry_run)
        versions = await context.versions.get_many(connection, [run.version for run in runs])
        instances = await edits.instances_of(connection, [run.key for run in runs])
        _check_tasks_exist(selection, [version.graph for version in versions.values()], instances.values())
        mark = set_states if alone else mark_instances
        each = (mark(run, instances[run.key], versions[run.version].graph, selection, state) for run in runs)
        planned = list(filter(None, each))
        if not dry_run:
            reason = f"marked {state} by {user.name}"
            await log_changes(
                connection, await edits.apply_edits(connection, planned, actor=user.name, reason=reason)
            )
    return Marked(
        [i.instance for edit in planned for i in edit.instances if i.state is state],
        [i.instance for edit in planned for i in edit.instances if i.is_clear],
        sum(edit.left_cut_short for edit in planned),
    )


async def lock_selected(
    connection: Connection, selection: Selection, *, read_only: bool = False
) -> list[RunRow]:
    """Locks the selected runs.

    Too large a selection is refused, since the locks last for the whole action.
    """
    keys = await _selected_runs(connection, selection)
    if len(keys) > 1 and (
        len(keys) > CLEARED_RUNS or await edits.have_more_instances(connection, keys, CLEARED_INSTANCES)
    ):
        limits = f"{CLEARED_RUNS:,} runs or {CLEARED_INSTANCES:,} task instances"
        raise InvalidError("start_date", f"the range holds over {limits}; narrow it, or backfill it")
    return sorted(await edits.lock_runs(connection, keys, read_only=read_only), key=lambda run: run.date)


async def _selected_runs(db: Db, selection: Selection) -> list[int]:
    first, last = selection.first, selection.last
    if first and last and first > last:
        raise InvalidError("end_date", "it is before start_date")
    if selection.run_id is not None:
        run = await find_run(db, selection.dag_id, selection.run_id)
        if not selection.past and not selection.future:
            return [run.key]
        first, last = None if selection.past else run.date, None if selection.future else run.date
    return await edits.runs_dated(db, selection.dag_id, first, last, CLEARED_RUNS + 1)


def _check_tasks_exist(
    selection: Selection, graphs: Collection[Graph], instances: Collection[list[InstanceRow]]
) -> None:
    unknown = set(selection.task_ids or ()).difference(*(graph.tasks for graph in graphs))
    if unknown and graphs and (unknown := unknown - {i.task_id for run in instances for i in run}):
        raise no_such_task(selection.dag_id, min(unknown), (name for graph in graphs for name in graph.tasks))


def no_such_task(owner: str, task_id: str, known: Iterable[str]) -> NotFoundError:
    return NotFoundError(f"{owner} has no task {task_id!r}{did_you_mean(task_id, known)}")
