"""Pauses, resumes and cancels backfills."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from slipstream.actions import run_endings
from slipstream.common.errors import ConflictError
from slipstream.core.access import Action, User, authorize
from slipstream.core.dag.dag import Dag
from slipstream.core.scheduling.edits import RunRow
from slipstream.core.states import RunState, RunType
from slipstream.core.timetables.schedules import Tick
from slipstream.protocol.events import SCHEDULER, Change, Detail
from slipstream.services import timetables
from slipstream.services.context import Context
from slipstream.store.engine import edits, runs
from slipstream.store.maintenance import deletions
from slipstream.store.postgres.db import Connection, Db, to_json
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import backfills, dags
from slipstream.store.tables.backfills import Backfill, Unfinished

_INSTANCES_AT_ONCE = 5_000


class Cancellation(NamedTuple):
    runs: Unfinished
    is_dag_paused: bool
    stops_blocked_runs: bool  # a run that has started is stopped too, if it can only wait for an earlier one


async def set_paused(context: Context, user: User, key: int, *, paused: bool) -> None:
    """While a backfill is paused, its runs that have started continue, and no further one starts."""
    async with context.database.api.acquire() as connection, connection.transaction():
        backfill = await _active(connection, user, key)
        await backfills.set_paused(connection, key, paused=paused)
        await log_changes(
            connection, [Change("backfill", user.name, backfill.dag_id, "paused" if paused else "resumed")]
        )


async def preview_cancel(context: Context, user: User, key: int) -> Cancellation:
    pool = context.database.api
    backfill = await _active(pool, user, key, read_only=True)
    dag = await dags.get_dag(pool, backfill.dag_id)
    tasks = (await context.versions.get(pool, dag.version)).spec.tasks
    return Cancellation(
        await backfills.count_unfinished(pool, key, *await _upcoming_dates(context, dag)),
        dag.is_paused,
        any(task.depends_on_past for task in tasks if task.task_id in (backfill.task_ids or [task.task_id])),
    )


async def _upcoming_dates(context: Context, dag: Dag) -> tuple[datetime | None, datetime | None]:
    """The first and last logical date that the schedule will run, of the ticks that it has yet to pass."""
    settings, now = context.settings, context.now()
    if settings.use_job_schedule and not dag.is_stale:
        with suppress(ConflictError):  # A timetable that fails makes no runs, and must not prevent a cancel.
            for tick in (await timetables.ask(context, dag, dag.question(settings, now, 1))).ticks:
                return tick.start, dag.spec.end_date if dag.catchup(settings) else tick.start
    return None, None


async def cancel(context: Context, user: User, key: int) -> None:
    """Cancels a backfill. Runs that have started continue.

    New runs that have not started are given up, and existing runs that were to be rerun stay as they were.
    """
    pool = context.database.api
    dag = await dags.get_dag(pool, (await _active(pool, user, key, read_only=True)).dag_id)
    dates = await _upcoming_dates(context, dag)
    async with pool.acquire() as connection, connection.transaction():
        backfill = await _active(connection, user, key)
        unfinished = await backfills.count_unfinished(connection, key, *dates)
        await backfills.set_cancelled(connection, key, unfinished.left_to_schedule)
        changes = await _give_up_some(context, connection, backfill, user.name)
        await backfills.complete(connection, key)
        await log_changes(connection, [*changes, Change("backfill", user.name, backfill.dag_id, "cancelled")])


async def continue_cancelling(
    context: Context, connection: Connection, backfill: Backfill, stalled: Sequence[int]
) -> bool:
    """Cancels the next batch of a cancelled backfill's runs. Returns False if none was left.

    `stalled` are its started runs that can only wait for an earlier run. They are stopped too.
    """
    async with connection.transaction():
        changes = await _give_up_some(context, connection, backfill, SCHEDULER, stalled)
        await log_changes(connection, changes)
    return bool(changes)


async def _give_up_some(
    context: Context, connection: Connection, backfill: Backfill, actor: str, stalled: Sequence[int] = ()
) -> list[Change]:
    """Gives up one batch of runs, so that cancelling a large backfill delays nothing else."""
    keys = await backfills.unstarted_runs(connection, backfill.id, _INSTANCES_AT_ONCE)
    locked = await edits.lock_runs(connection, [*keys, *stalled])
    waiting = [
        run for run in locked if run.state == (RunState.RUNNING if run.key in stalled else RunState.QUEUED)
    ]
    ticks = await backfills.ticks_covered_by(connection, [run.key for run in waiting])
    failing = [run for run in waiting if run.key not in ticks]
    changes = await run_endings.cancel_runs(connection, failing, actor, runs.CANCEL_REASON)
    if replaced := [run for run in waiting if run.key in ticks and run.key not in stalled]:
        changes += await _delete_runs(connection, replaced, actor)
    to_schedule = [ticks[run.key] for run in replaced]
    to_schedule += [
        (tick, None) for tick in await backfills.release_ticks(connection, backfill.id, _INSTANCES_AT_ONCE)
    ]
    if to_schedule:
        changes += await _create_scheduled_runs(context, connection, backfill.dag_id, to_schedule)
    return changes


async def _create_scheduled_runs(
    context: Context, connection: Connection, dag_id: str, ticks: Sequence[tuple[Tick, str | None]]
) -> list[Change]:
    """Creates the runs that the schedule left out because the backfill had their dates.

    They do not get the backfill's conf, and they wait while the DAG is paused.
    """
    dag = await dags.get_dag(connection, dag_id)
    graph, new = (await context.versions.get(connection, dag.version)).graph, []
    for tick, note in ticks:
        new.append(runs.run_for_tick(dag, graph, RunType.SCHEDULED, tick, SCHEDULER, context.now()))
        new[-1].note = note
    return await runs.create_runs(connection, new)


async def _delete_runs(connection: Connection, old: Sequence[RunRow], actor: str) -> list[Change]:
    await deletions.delete_runs(connection, [run.key for run in old])
    changes = []
    for run in old:
        detail = to_json(Detail(revision=run.revision + 1))
        changes.append(Change("run", actor, run.dag_id, "deleted", run.key, run.run_id, detail=detail))
    return changes


async def _active(db: Db, user: User, key: int, *, read_only: bool = False) -> Backfill:
    backfill = await backfills.lock_backfill(db, key, read_only=read_only)
    authorize(user, Action.BACKFILL, backfill.dag_id)
    if backfill.completed_at or backfill.is_cancelled:
        raise ConflictError(f"backfill {key} has {'been cancelled' if backfill.is_cancelled else 'ended'}")
    return backfill
