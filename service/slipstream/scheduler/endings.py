"""Ending a run before its tasks do: by hand, on its timeout, or at its first failure."""

from collections.abc import Callable, Sequence

from slipstream.core.errors import ConflictError
from slipstream.core.events import SCHEDULER, Change
from slipstream.core.graph import Graph
from slipstream.core.run import Run
from slipstream.core.states import ENDED, FINISHED, RunState, TaskState
from slipstream.scheduler.context import Context
from slipstream.scheduler.rerun import find_run, lock_run
from slipstream.store import edits
from slipstream.store.db import Connection
from slipstream.store.edits import InstanceEdit, InstanceRow, RunEdit, RunRow
from slipstream.store.events import log_changes


async def mark_run(
    context: Context, dag_id: str, run_id: str, state: RunState, actor: str, *, dry_run: bool = False
) -> RunEdit:
    reason = f"the run was marked {state} by {actor}"
    return await _change_run(context, dag_id, run_id, actor, state, reason, dry_run=dry_run)


async def cancel_run(
    context: Context, dag_id: str, run_id: str, actor: str, *, dry_run: bool = False
) -> RunEdit:
    def check(run: RunRow) -> None:
        if run.state in ENDED:
            raise ConflictError(f"{run_id} has already ended as {run.state}")

    reason = f"cancelled by {actor}"
    return await _change_run(context, dag_id, run_id, actor, RunState.FAILED, reason, check, dry_run=dry_run)


async def _change_run(
    context: Context,
    dag_id: str,
    run_id: str,
    actor: str,
    state: RunState,
    reason: str,
    check: Callable[[RunRow], None] = lambda run: None,
    *,
    dry_run: bool,
) -> RunEdit:
    async with context.database.api.acquire() as connection, connection.transaction():
        run = await (find_run if dry_run else lock_run)(connection, dag_id, run_id)
        check(run)
        if run.state == state or (state is RunState.QUEUED and run.state == RunState.RUNNING):
            return RunEdit(run=run, instances=[], only_tasks=run.only_tasks)
        instances = (await edits.instances_of(connection, [run.key]))[run.key]
        work = _without_teardowns(instances, (await context.versions.get(connection, run.version)).graph)
        must_tear_down = any(instance.state not in FINISHED for instance in set(instances).difference(work))
        if run.state == RunState.RUNNING and must_tear_down:
            stopped = _ended_tasks(work, state, running_become=TaskState.FAILED)
            edit = RunEdit(run=run, instances=stopped, ends_as=state, only_tasks=run.only_tasks)
        else:
            edit = _ending(run, instances, state)
        if not dry_run:
            await log_changes(
                connection, await edits.apply_edits(connection, [edit], actor=actor, reason=reason)
            )
    return edit


def _ending(run: RunRow, instances: list[InstanceRow], state: RunState) -> RunEdit:
    ended = _ended_tasks(instances, state, running_become=TaskState.FAILED)
    return RunEdit(run=run, instances=ended, state=state, only_tasks=run.only_tasks)


def _without_teardowns(instances: list[InstanceRow], graph: Graph) -> list[InstanceRow]:
    teardowns = {name for name, task in graph.tasks.items() if task.role == "teardown"}
    return [instance for instance in instances if instance.task_id not in teardowns]


async def end_runs(
    connection: Connection, runs: Sequence[RunRow], state: RunState, actor: str, reason: str
) -> list[Change]:
    instances = await edits.instances_of(connection, [run.key for run in runs])
    planned = [_ending(run, instances[run.key], state) for run in runs]
    return await edits.apply_edits(connection, planned, actor=actor, reason=reason)


async def time_out(connection: Connection, overdue: Run) -> None:
    """As in Airflow, the tasks that had not finished count as skipped."""

    def edit(run: RunRow, instances: list[InstanceRow]) -> RunEdit:
        return RunEdit(
            run=run,
            instances=_ended_tasks(instances, RunState.FAILED, running_become=TaskState.SKIPPED),
            state=RunState.FAILED,
            only_tasks=run.only_tasks,
            failure_callback="timed_out" if "failure" in overdue.spec.callbacks else None,
        )

    reason = f"the run took longer than its dagrun_timeout of {overdue.spec.run_timeout:g} s"
    await _edit_unless_changed(connection, overdue, edit, reason)


async def fail_fast(connection: Connection, failing: Run) -> None:
    """Stop all but the teardowns. The run ends when they have."""

    def edit(run: RunRow, instances: list[InstanceRow]) -> RunEdit:
        work = _without_teardowns(instances, failing.graph)
        stopped = _ended_tasks(work, RunState.FAILED, running_become=TaskState.FAILED)
        return RunEdit(run=run, instances=stopped, only_tasks=run.only_tasks)

    await _edit_unless_changed(connection, failing, edit, "another task failed, and the DAG has fail_fast")


async def _edit_unless_changed(
    connection: Connection, known: Run, edit: Callable[[RunRow, list[InstanceRow]], RunEdit], reason: str
) -> None:
    async with connection.transaction():
        planned = [
            edit(run, (await edits.instances_of(connection, [run.key]))[run.key])
            for run in await edits.lock_runs(connection, [known.key])
            if run.revision == known.revision
        ]
        await log_changes(
            connection, await edits.apply_edits(connection, planned, actor=SCHEDULER, reason=reason)
        )


def _ended_tasks(
    instances: list[InstanceRow], state: RunState, *, running_become: TaskState
) -> list[InstanceEdit]:
    if state is RunState.SUCCESS:
        done = (TaskState.SUCCESS, TaskState.REMOVED)
        return [InstanceEdit(i.key, TaskState.SUCCESS) for i in instances if i.state not in done]
    if state is RunState.FAILED:
        return [
            InstanceEdit(
                i.key,
                running_become if i.attempt and i.state != TaskState.QUEUED else TaskState.SKIPPED,
                cut_short=True,
            )
            for i in instances
            if i.state not in FINISHED
        ]
    return []
