"""Clearing, marking and ending runs. Each has a preview that runs the same code and changes nothing."""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from slipstream.core.dag import Dag
from slipstream.core.errors import ConflictError, InvalidError, NotFoundError
from slipstream.core.events import SCHEDULER, Change
from slipstream.core.graph import Graph
from slipstream.core.run import Run
from slipstream.core.states import FAILURES, FINISHED, RunState, TaskState
from slipstream.scheduler.context import Context
from slipstream.store import dags, edits
from slipstream.store.db import Connection, Db
from slipstream.store.edits import InstanceEdit, InstanceRow, RunEdit, RunRow
from slipstream.store.events import log_changes

RUNS_AT_MOST = 10_000  # that one action may touch
_ENDED = (RunState.SUCCESS, RunState.FAILED)


class Selection(Struct, kw_only=True):
    """Which task instances of a DAG an action is about. None leaves a side open."""

    dag_id: str
    run_id: str | None = None
    past: bool = False  # with `run_id`: earlier runs too
    future: bool = False
    first: datetime | None = None
    last: datetime | None = None
    task_ids: Sequence[str] | None = None
    upstream: bool = False
    downstream: bool = False

    def tasks_in(self, graph: Graph) -> set[str] | None:
        if self.task_ids is None:
            return None
        return graph.around(self.task_ids, upstream=self.upstream, downstream=self.downstream)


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


async def find_run(db: Db, dag_id: str, run_id: str) -> RunRow:
    if run := await edits.find_run(db, dag_id, run_id):
        return run
    await dags.get_dag(db, dag_id)
    raise NotFoundError(f"{dag_id} has no run {run_id!r}")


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
        runs = await _lock_selected(connection, selection)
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
    chosen = {key: selection.tasks_in(version.graph) for key, version in versions.items()}
    planned = []
    for run in runs:
        key = latest or run.version
        edit = _clear_run(run, instances[run.key], versions[key].graph, chosen[key], how)
        if edit:
            edit.version, edit.dialect = latest, dag.dialect if latest else None
            planned.append(edit)
    return planned


def _clear_run(
    run: RunRow, instances: list[InstanceRow], graph: Graph, chosen: set[str] | None, how: Clearing
) -> RunEdit | None:
    only_tasks = run.only_tasks
    if how.add_missing and only_tasks is not None:
        only_tasks = None if chosen is None else sorted(chosen.union(only_tasks))
    present = {instance.task_id for instance in instances}
    added = {
        task.task_id: task.retries
        for task in graph.dated(run.logical_date)
        if task.task_id not in present and (only_tasks is None or task.task_id in only_tasks)
    }
    asked_for = [i for i in instances if (chosen is None or i.task_id in chosen) and how.covers(i)]
    adds_a_chosen_task = any(chosen is None or task_id in chosen for task_id in added)
    if not asked_for and not (
        adds_a_chosen_task and (how.add_missing or not (how.only_failed or how.only_running))
    ):
        return None
    if how.refuse_running and (running := next((i for i in asked_for if i.attempt), None)):
        raise ConflictError(f"{running.task_id} is running in {run.run_id}")
    cleared = {instance.key for instance in asked_for}
    changes = []
    for instance in instances:
        task = graph.tasks.get(instance.task_id)
        if task and (instance.key in cleared or instance.state == TaskState.REMOVED):
            changes.append(InstanceEdit(instance.key, None, task.retries))
        elif not task and instance.state != TaskState.REMOVED:
            changes.append(InstanceEdit(instance.key, TaskState.REMOVED))
    return RunEdit(run=run, instances=changes, added=added, state=_reopened(run), only_tasks=only_tasks)


async def mark_tasks(
    context: Context, selection: Selection, state: TaskState, actor: str, *, dry_run: bool
) -> list[int]:
    """Set task instances' state. What their failure had stopped is then free to run. Returns their keys."""
    async with context.database.api.acquire() as connection, connection.transaction():
        runs = await _lock_selected(connection, selection)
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
    return [i.instance for edit in planned for i in edit.instances if i.state is state]


def _mark_in_run(
    run: RunRow, instances: list[InstanceRow], graph: Graph, selection: Selection, state: TaskState
) -> RunEdit | None:
    chosen = (selection.tasks_in(graph) or set()) & graph.tasks.keys()
    marked = [InstanceEdit(i.key, state) for i in instances if i.task_id in chosen and i.state != state]
    if not marked:
        return None
    below = graph.around(chosen, upstream=False, downstream=True) - chosen if state not in FAILURES else set()
    resumed = [
        InstanceEdit(i.key, None, graph.tasks[i.task_id].retries)
        for i in instances
        if i.task_id in below and (i.state in FAILURES or i.cut_short)
    ]
    # A run that was cancelled or timed out stays so while some of its tasks never got their turn.
    resumed_keys = {edit.instance for edit in resumed}
    cut_short = any(i.cut_short and i.key not in resumed_keys and i.task_id not in chosen for i in instances)
    reopened = _reopened(run) if resumed or not cut_short else None
    return RunEdit(run=run, instances=marked + resumed, state=reopened, only_tasks=run.only_tasks)


async def mark_run(context: Context, dag_id: str, run_id: str, state: RunState, actor: str) -> None:
    await _change_run(context, dag_id, run_id, actor, state, f"the run was marked {state} by {actor}")


async def cancel_run(context: Context, dag_id: str, run_id: str, actor: str) -> None:
    def check(run: RunRow) -> None:
        if run.state in _ENDED:
            raise ConflictError(f"{run_id} has already ended as {run.state}")

    await _change_run(context, dag_id, run_id, actor, RunState.FAILED, f"cancelled by {actor}", check)


async def _change_run(
    context: Context,
    dag_id: str,
    run_id: str,
    actor: str,
    state: RunState,
    reason: str,
    check: Callable[[RunRow], None] = lambda run: None,
) -> None:
    async with context.database.api.acquire() as connection, connection.transaction():
        (run,) = await _lock_selected(connection, Selection(dag_id=dag_id, run_id=run_id))
        check(run)
        if run.state != state and not (state is RunState.QUEUED and run.state == RunState.RUNNING):
            await log_changes(connection, await end_runs(connection, [run], state, actor, reason))


async def end_runs(
    connection: Connection, runs: Sequence[RunRow], state: RunState, actor: str, reason: str
) -> list[Change]:
    instances = await edits.instances_of(connection, [run.key for run in runs])
    planned = [
        RunEdit(
            run=run,
            instances=_ended_tasks(instances[run.key], state, running_become=TaskState.FAILED),
            state=state,
            only_tasks=run.only_tasks,
        )
        for run in runs
    ]
    return await edits.apply_edits(connection, planned, actor=actor, reason=reason)


async def time_out(connection: Connection, overdue: Run) -> None:
    """As in Airflow, the tasks that had not finished count as skipped."""
    async with connection.transaction():
        (run,) = await edits.lock_runs(connection, [overdue.key])
        if run.revision != overdue.revision:
            return
        instances = (await edits.instances_of(connection, [run.key]))[run.key]
        edit = RunEdit(
            run=run,
            instances=_ended_tasks(instances, RunState.FAILED, running_become=TaskState.SKIPPED),
            state=RunState.FAILED,
            only_tasks=run.only_tasks,
            failure_callback="timed_out" if "failure" in overdue.spec.callbacks else None,
        )
        reason = f"the run took longer than its dagrun_timeout of {overdue.spec.run_timeout:g} s"
        await log_changes(
            connection, await edits.apply_edits(connection, [edit], actor=SCHEDULER, reason=reason)
        )


def _ended_tasks(
    instances: list[InstanceRow], state: RunState, *, running_become: TaskState
) -> list[InstanceEdit]:
    if state is RunState.SUCCESS:
        done = (TaskState.SUCCESS, TaskState.REMOVED)
        return [InstanceEdit(i.key, TaskState.SUCCESS) for i in instances if i.state not in done]
    if state is RunState.FAILED:
        return [
            InstanceEdit(i.key, running_become if i.attempt else TaskState.SKIPPED, cut_short=True)
            for i in instances
            if i.state not in FINISHED
        ]
    return []


def _reopened(run: RunRow) -> RunState | None:
    return RunState.QUEUED if run.state in _ENDED else None


async def _lock_selected(connection: Connection, selection: Selection) -> list[RunRow]:
    first, last = selection.first, selection.last
    if first and last and first > last:
        raise InvalidError("end_date", "it is before start_date")
    if selection.run_id is not None:
        run = await find_run(connection, selection.dag_id, selection.run_id)
        if not selection.past and not selection.future:
            return await edits.lock_runs(connection, [run.key])
        first, last = None if selection.past else run.date, None if selection.future else run.date
    keys = await edits.runs_dated(connection, selection.dag_id, first, last, RUNS_AT_MOST + 1)
    if len(keys) > RUNS_AT_MOST:
        raise InvalidError(
            "start_date", f"the range holds over {RUNS_AT_MOST:,} runs; narrow it, or backfill it"
        )
    return sorted(await edits.lock_runs(connection, keys), key=lambda run: run.date)


def _check_tasks_exist(
    selection: Selection, graphs: Collection[Graph], instances: Collection[list[InstanceRow]]
) -> None:
    unknown = set(selection.task_ids or ()).difference(*(graph.tasks for graph in graphs))
    if unknown and graphs and (unknown := unknown - {i.task_id for run in instances for i in run}):
        raise NotFoundError(f"{selection.dag_id} has no task {min(unknown)!r}")
