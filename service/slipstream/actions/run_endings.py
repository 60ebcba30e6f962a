"""Ends a run before its tasks have finished: by hand, on `dagrun_timeout`, or through `fail_fast`."""

from collections.abc import Callable, Sequence
from functools import partial

from slipstream.actions.rerun import find_run, lock_run
from slipstream.common.errors import ConflictError
from slipstream.core.access import Action, User, authorize
from slipstream.core.scheduling import run_endings
from slipstream.core.scheduling.edits import InstanceRow, RunEdit, RunRow
from slipstream.core.scheduling.run import Run
from slipstream.core.states import ENDED, RunState
from slipstream.protocol.endings import EndCause
from slipstream.protocol.events import SCHEDULER, Change
from slipstream.services.context import Context
from slipstream.store.engine import edits
from slipstream.store.postgres.db import Connection
from slipstream.store.postgres.events import log_changes


async def mark_run(
    context: Context, user: User, dag_id: str, run_id: str, state: RunState, *, dry_run: bool = False
) -> RunEdit:
    authorize(user, Action.MARK, dag_id)
    reason = f"the run was marked {state} by {user.name}"
    return await _change_run(context, dag_id, run_id, user.name, state, "marked", reason, dry_run=dry_run)


async def cancel_run(
    context: Context, user: User, dag_id: str, run_id: str, *, dry_run: bool = False
) -> RunEdit:
    authorize(user, Action.CANCEL, dag_id)

    def check(run: RunRow) -> None:
        if run.state in ENDED:
            raise ConflictError(f"{run_id} has already ended as {run.state}")

    reason = f"cancelled by {user.name}"
    return await _change_run(
        context, dag_id, run_id, user.name, RunState.FAILED, "cancelled", reason, check, dry_run=dry_run
    )


async def _change_run(
    context: Context,
    dag_id: str,
    run_id: str,
    actor: str,
    state: RunState,
    cause: EndCause,
    reason: str,
    check: Callable[[RunRow], None] = lambda run: None,
    *,
    dry_run: bool,
) -> RunEdit:
    async with context.database.api.acquire() as connection, connection.transaction():
        run = await (find_run if dry_run else lock_run)(connection, dag_id, run_id)
        check(run)
        instances = (await edits.instances_of(connection, [run.key]))[run.key]
        graph = (await context.versions.get(connection, run.version)).graph
        if (edit := run_endings.mark_run(run, instances, graph, state)) is None:
            return RunEdit(run=run, instances=[], only_tasks=run.only_tasks)
        if not dry_run:
            changes = await edits.apply_edits(connection, [edit], actor=actor, reason=reason, cause=cause)
            await log_changes(connection, changes)
    return edit


async def cancel_runs(
    connection: Connection, runs: Sequence[RunRow], actor: str, reason: str
) -> list[Change]:
    instances = await edits.instances_of(connection, [run.key for run in runs])
    planned = [run_endings.end_at_once(run, instances[run.key], RunState.FAILED) for run in runs]
    return await edits.apply_edits(connection, planned, actor=actor, reason=reason, cause="cancelled")


async def time_out(connection: Connection, overdue: Run) -> None:
    edit = partial(run_endings.time_out, has_failure_callback="failure" in overdue.spec.callbacks)
    reason = f"the run took longer than its dagrun_timeout of {overdue.spec.run_timeout:g} s"
    await _edit_unless_changed(connection, overdue, edit, reason, "timed_out")


async def fail_fast(connection: Connection, failing: Run) -> None:
    edit = partial(run_endings.fail_fast, graph=failing.graph)
    await _edit_unless_changed(connection, failing, edit, "another task failed, and the DAG has fail_fast")


async def _edit_unless_changed(
    connection: Connection,
    known: Run,
    edit: Callable[[RunRow, list[InstanceRow]], RunEdit],
    reason: str,
    cause: EndCause | None = None,
) -> None:
    async with connection.transaction():
        planned = [
            edit(run, (await edits.instances_of(connection, [run.key]))[run.key])
            for run in await edits.lock_runs(connection, [known.key])
            if (run.revision, run.state) == (known.revision, known.stored_state)
        ]
        changes = await edits.apply_edits(connection, planned, actor=SCHEDULER, reason=reason, cause=cause)
        await log_changes(connection, changes)
