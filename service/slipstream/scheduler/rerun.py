"""Clearing and marking task instances. Each has a preview that runs the same code and changes nothing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from slipstream.core.dag import Dag
from slipstream.core.errors import ConflictError, InvalidError, NotFoundError, did_you_mean
from slipstream.core.graph import Graph
from slipstream.core.limits import CLEARED_INSTANCES, CLEARED_RUNS
from slipstream.core.states import ENDED, FAILURES, RunState, TaskState
from slipstream.scheduler.context import Context
from slipstream.store import dags, edits
from slipstream.store.db import Connection, Db
from slipstream.store.edits import InstanceEdit, InstanceRow, RunEdit, RunRow
from slipstream.store.events import log_changes


class Selection(Struct, kw_only=True):
    """Which task instances of a DAG an action is about. None leaves a side open."""

    dag_id: str
    run_id: str | None = None
    past: bool = False  # with `run_id`: earlier runs too
    future: bool = False
    first: datetime | None = None
    last: datetime | None = None
    task_ids: Sequence[str] | None = None
    indexes: Mapping[str, set[int]] = {}  # for those of the tasks that are not meant whole
    upstream: bool = False
    downstream: bool = False

    def pick(self, graph: Graph, *, with_fixtures: bool = False) -> "Picked":
        if self.task_ids is None:
            return Picked(None, {})
        tasks = graph.around(self.task_ids, upstream=self.upstream, downstream=self.downstream)
        tasks = graph.with_fixtures(tasks) if with_fixtures else tasks
        # An index stays an index throughout its mapped group, unless a task of it was chosen whole.
        scopes = {
            name: task.expansion.scope for name in tasks if (task := graph.tasks.get(name)) and task.expansion
        }
        by_scope: dict[str, set[int]] = {}
        for name, indexes in self.indexes.items():
            by_scope.setdefault(scopes.get(name, name), set()).update(indexes)
        whole = {scopes.get(name) for name in self.task_ids if name not in self.indexes}
        narrowed = {
            name: by_scope[scope] for name, scope in scopes.items() if scope in by_scope.keys() - whole
        }
        return Picked(tasks, narrowed)


class Picked(NamedTuple):
    tasks: set[str] | None  # None: all
    indexes: Mapping[str, set[int]]  # of the tasks of which only some instances are meant

    def has(self, instance: InstanceRow) -> bool:
        if self.tasks is not None and instance.task_id not in self.tasks:
            return False
        return instance.map_index in self.indexes.get(instance.task_id, (instance.map_index,))


class Clearing(Struct, kw_only=True):
    only_failed: bool = False
    only_running: bool = False
    refuse_running: bool = False
    on_latest_version: bool = True
    add_missing: bool = False  # give a run the selected tasks that a backfill of others left out

    def covers(self, instance: InstanceRow) -> bool:
        if self.only_failed:
            return instance.state in FAILURES or instance.cut_short
        return instance.state == TaskState.RUNNING if self.only_running else True


class Cleared(NamedTuple):
    instances: list[int]
    added: list[tuple[str, str]]  # (run id, task id) of tasks that the newest code brings in


class Marked(NamedTuple):
    instances: list[int]
    resumed: list[int]  # cleared, since only the failure of those had stopped them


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
    selection: Selection,
    how: Clearing,
    actor: str,
    *,
    dry_run: bool,
    note: str | None = None,
) -> Cleared:
    """Have task instances run again, stopping those that run now."""
    async with context.database.api.acquire() as connection, connection.transaction():
        dag = await dags.get_dag(connection, selection.dag_id)
        runs = await lock_selected(connection, selection, only_look=dry_run)
        planned = await plan_clearing(context, connection, dag, runs, selection, how)
        if not dry_run:
            changes = await edits.apply_edits(
                connection, planned, actor=actor, reason=f"cleared by {actor}", note=note
            )
            await log_changes(connection, changes)
    return Cleared(
        [i.instance for edit in planned for i in edit.instances if i.state is None],
        [(edit.run.run_id, task_id) for edit in planned for task_id in edit.added],
    )


async def plan_clearing(
    context: Context, db: Db, dag: Dag, runs: Sequence[RunRow], selection: Selection, how: Clearing
) -> list[RunEdit]:
    latest = dag.version if how.on_latest_version and not dag.is_stale else None
    versions = await context.versions.get_many(db, [latest or run.version for run in runs])
    instances = await edits.instances_of(db, [run.key for run in runs])
    if not how.add_missing:
        _check_tasks_exist(selection, [version.graph for version in versions.values()], instances.values())
    chosen = {key: selection.pick(version.graph, with_fixtures=True) for key, version in versions.items()}
    planned = []
    for run in runs:
        key = latest or run.version
        edit = _clear_run(run, instances[run.key], versions[key].graph, chosen[key], how)
        if edit:
            edit.version, edit.dialect = latest, dag.dialect if latest else None
            planned.append(edit)
    return planned


def _clear_run(
    run: RunRow, instances: list[InstanceRow], graph: Graph, picked: Picked, how: Clearing
) -> RunEdit | None:
    only_tasks, chosen = run.only_tasks, picked.tasks
    if how.add_missing and only_tasks is not None:
        only_tasks = None if chosen is None else sorted(chosen.union(only_tasks))
    present = {instance.task_id for instance in instances if _belongs(instance, graph)}
    added = {
        task.task_id: task.retries
        for task in graph.in_run(run.run_type, run.logical_date)
        if task.task_id not in present and (only_tasks is None or task.task_id in only_tasks)
    }
    asked_for = [i for i in instances if picked.has(i) and how.covers(i)]
    adds_a_chosen_task = any(chosen is None or task_id in chosen for task_id in added)
    if not asked_for and not (
        adds_a_chosen_task and (how.add_missing or not (how.only_failed or how.only_running))
    ):
        return None
    if how.refuse_running and (running := next((i for i in asked_for if i.attempt), None)):
        raise ConflictError(f"{running.task_id} is running in {run.run_id}")
    cleared = {instance.key for instance in asked_for}
    changes = []
    remaining = {i.task_id for i in instances if i.state != TaskState.REMOVED and _belongs(i, graph)}
    for instance in instances:
        was_removed = instance.state == TaskState.REMOVED
        if not _belongs(instance, graph):
            changes += [] if was_removed else [InstanceEdit(instance.key, TaskState.REMOVED)]
        elif instance.task_id not in remaining if was_removed else instance.key in cleared:
            changes.append(InstanceEdit(instance.key, None, graph.tasks[instance.task_id].retries))
    return RunEdit(run=run, instances=changes, added=added, state=_reopened(run), only_tasks=only_tasks)


def _belongs(instance: InstanceRow, graph: Graph) -> bool:
    task = graph.tasks.get(instance.task_id)
    return task is not None and (instance.map_index < 0 or task.expansion is not None)


async def mark_tasks(
    context: Context, selection: Selection, state: TaskState, actor: str, *, dry_run: bool
) -> Marked:
    """Set task instances' state. What their failure had stopped is then free to run."""
    async with context.database.api.acquire() as connection, connection.transaction():
        runs = await lock_selected(connection, selection, only_look=dry_run)
        versions = await context.versions.get_many(connection, [run.version for run in runs])
        instances = await edits.instances_of(connection, [run.key for run in runs])
        _check_tasks_exist(selection, [version.graph for version in versions.values()], instances.values())
        planned = [
            edit
            for run in runs
            if (edit := _mark_in_run(run, instances[run.key], versions[run.version].graph, selection, state))
        ]
        if not dry_run:
            reason = f"marked {state} by {actor}"
            await log_changes(
                connection, await edits.apply_edits(connection, planned, actor=actor, reason=reason)
            )
    return Marked(
        [i.instance for edit in planned for i in edit.instances if i.state is state],
        [i.instance for edit in planned for i in edit.instances if i.state is None],
    )


def _mark_in_run(
    run: RunRow, instances: list[InstanceRow], graph: Graph, selection: Selection, state: TaskState
) -> RunEdit | None:
    instances = [instance for instance in instances if instance.state != TaskState.REMOVED]
    picked = selection.pick(graph)
    chosen = picked.tasks or set()
    marked = [InstanceEdit(i.key, state) for i in instances if picked.has(i) and i.state != state]
    if not marked:
        return None
    below = replace(selection, downstream=state not in FAILURES).pick(graph)
    resumed = [
        InstanceEdit(i.key, None, graph.tasks[i.task_id].retries)
        for i in instances
        if below.has(i) and i.task_id not in chosen and (i.state in FAILURES or i.cut_short)
    ]
    # A run that was cancelled or timed out stays so while some of its tasks never got their turn.
    resumed_keys = {edit.instance for edit in resumed}
    cut_short = any(i.cut_short and i.key not in resumed_keys and i.task_id not in chosen for i in instances)
    reopened = _reopened(run) if resumed or not cut_short else None
    return RunEdit(run=run, instances=marked + resumed, state=reopened, only_tasks=run.only_tasks)


def _reopened(run: RunRow) -> RunState | None:
    return RunState.QUEUED if run.state in ENDED else None


async def lock_selected(
    connection: Connection, selection: Selection, *, only_look: bool = False
) -> list[RunRow]:
    """One action may span only so much, since its runs stay locked meanwhile."""
    keys = await _selected_runs(connection, selection)
    if len(keys) > 1 and (
        len(keys) > CLEARED_RUNS or await edits.have_more_instances(connection, keys, CLEARED_INSTANCES)
    ):
        limits = f"{CLEARED_RUNS:,} runs or {CLEARED_INSTANCES:,} task instances"
        raise InvalidError("start_date", f"the range holds over {limits}; narrow it, or backfill it")
    return sorted(await edits.lock_runs(connection, keys, only_look=only_look), key=lambda run: run.date)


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
