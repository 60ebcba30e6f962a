"""Plans and creates backfills. A backfill only creates and clears runs, which then run like any other."""

import asyncio
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from slipstream.actions import newest_code, rerun
from slipstream.actions.params import check_values
from slipstream.common import limits
from slipstream.common.errors import ConflictError, InvalidError
from slipstream.core.access import Action, User, authorize
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.graph import Graph
from slipstream.core.scheduling.clearing import Clearing
from slipstream.core.scheduling.edits import Selection
from slipstream.core.states import RunState, RunType
from slipstream.core.timetables.schedules import Between, Continuous, Every, Never, Once, Tick
from slipstream.protocol.events import SCHEDULER, Change
from slipstream.services import timetables
from slipstream.services.context import Context
from slipstream.store.engine import edits, runs
from slipstream.store.maintenance import pruned_ticks
from slipstream.store.maintenance.pruned_ticks import PrunedTick
from slipstream.store.postgres.db import Connection, Db
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import backfills, dags
from slipstream.store.tables.backfills import Backfill, Existing, Order

_TICKS_AT_ONCE = 500  # the event loop gets a turn after each batch of this size
_INSTANCES_AT_ONCE = 5_000
_BYTES_AT_ONCE = 4 << 20


class Step(NamedTuple):
    tick: Tick
    action: Literal["create", "rerun", "leave"]
    existing: Existing | None


async def plan(context: Context, user: User, dag: Dag, order: Order) -> list[Step]:
    """What a backfill would do for each tick, in the order in which it would do it."""
    authorize(user, Action.BACKFILL, dag.dag_id)
    ticks = await _ticks(context, dag, order)
    steps = await _steps(context.database.api, order, ticks)
    return steps[::-1] if order.backwards else steps


async def check_reruns(context: Context, dag: Dag, order: Order, steps: Sequence[Step]) -> str | None:
    """Returns why the existing runs cannot move to the newest code, if they cannot.

    If the runs are to keep their own versions, this raises for a conf that does not fit those versions'
    params.
    """
    pool = context.database.api
    keys = [step.existing.key for step in steps if step.existing and step.action == "rerun"]
    if not order.on_latest_version:
        versions = await context.versions.get_many(pool, await edits.versions_of(pool, keys))
        for params in {version.spec.params for version in versions.values()} if order.conf else ():
            check_values("dag_run_conf", params, order.conf or "{}")
        return None
    problem = await newest_code.load_problem(context, dag.dag_id) if keys else None
    if problem or order.conf is not None:
        return problem
    return await newest_code.conf_problem(context, pool, await dags.get_dag(pool, dag.dag_id), keys)


async def create(context: Context, user: User, dag: Dag, order: Order) -> int:
    authorize(user, Action.BACKFILL, dag.dag_id)
    ticks = await _ticks(context, dag, order)
    if problem := await check_reruns(context, dag, order, await _steps(context.database.api, order, ticks)):
        raise newest_code.refusal(problem)
    async with context.database.api.acquire() as connection, connection.transaction():
        await dags.lock_ticks(connection, dag.dag_id)
        steps = await _steps(connection, order, ticks)
        if busy := next((s.existing for s in steps if s.existing and s.existing.awaits_rerun), None):
            raise ConflictError(f"backfill {busy.backfill} is yet to rerun {busy.run_id}; wait or cancel it")
        steps = [step for step in steps if step.action != "leave"]
        key = await backfills.add_backfill(
            connection, order, steps[0].tick.start if steps else None, len(steps)
        )
        await backfills.mark_for_rerun(
            connection, key, [step.existing.key for step in steps if step.existing]
        )
        graph = (await context.versions.get(connection, dag.version)).graph
        changes = await _create_runs(
            connection, dag, graph, order, key, [s.tick for s in steps if not s.existing]
        )
        await log_changes(connection, [*changes, Change("backfill", order.created_by, dag.dag_id, "created")])
    return key


async def _ticks(context: Context, dag: Dag, order: Order) -> list[Tick]:
    """The ticks of the range that are due. As in Airflow, these may lie before the DAG's start date."""
    graph = (await context.versions.get(context.database.api, dag.version)).graph
    _check(dag, graph, order)
    check_values("dag_run_conf", dag.spec.params, order.conf or "{}")
    now, ticks = context.now(), list[Tick]()
    most = min(limits.BACKFILL_RUNS, limits.BACKFILL_INSTANCES // max(1, len(order.task_ids or graph.tasks)))
    earliest = await first_on_grid(context.database.api, dag, order.from_date)
    while True:
        question = Between(
            earliest=earliest,
            latest=min(order.to_date, now),
            limit=most + 1 if timetables.is_custom(dag) else _TICKS_AT_ONCE,
            after=ticks[-1] if ticks else None,
        )
        page = (await timetables.ask(context, dag, question)).ticks if order.from_date <= now else ()
        ticks += page
        if len(ticks) > most:
            raise InvalidError("from_date", f"the range holds over {most:,} runs of this DAG; split it")
        if len(page) < question.limit:
            break
        await asyncio.sleep(0)
    if not (due := [tick for tick in ticks if tick.start >= order.from_date and tick.run_after <= now]):
        raise InvalidError(
            "from_date", f"the schedule of {dag.dag_id} has no run in this range that is due yet"
        )
    return due


async def first_on_grid(db: Db, dag: Dag, from_date: datetime) -> datetime:
    """The date from which to step a schedule so that its ticks line up with the runs that exist.

    This matters for a timedelta schedule, which counts from wherever it is started.
    """
    schedule = dag.schedule
    if not isinstance(schedule, Every):
        return from_date
    if not schedule.delta.seconds:  # months and the like can only be stepped through
        return min(dag.spec.start_date or from_date, from_date)
    anchor = await backfills.nearest_tick(db, dag.dag_id, from_date) or dag.spec.start_date or from_date
    return from_date - (from_date - anchor) % timedelta(seconds=schedule.delta.seconds)


def _check(dag: Dag, graph: Graph, order: Order) -> None:
    if order.from_date > order.to_date:
        raise InvalidError("to_date", "it is before from_date")
    if isinstance(dag.schedule, Never | Once | Continuous):
        raise InvalidError(
            "dag_id", f"{dag.dag_id} has no repeating schedule; trigger it with a date instead"
        )
    tasks = [graph.tasks[task_id] for task_id in order.task_ids or graph.tasks]
    if order.backwards and (task := next((task for task in tasks if task.depends_on_past), None)):
        raise InvalidError(
            "run_backwards", f"{task.task_id} depends on the past, so older runs must go first"
        )


async def _steps(db: Db, order: Order, ticks: Sequence[Tick]) -> list[Step]:
    existing = await backfills.existing_runs(db, order.dag_id, ticks[0].start, ticks[-1].start)
    gone = {
        one.date: one
        for one in await pruned_ticks.pruned_between(db, order.dag_id, ticks[0].start, ticks[-1].start)
    }
    return [_step(order, tick, existing.get(tick.start), gone.get(tick.start)) for tick in ticks]


def _step(order: Order, tick: Tick, run: Existing | None, gone: PrunedTick | None) -> Step:
    if run is None:
        return Step(tick, "create" if gone is None or _wants_again(order, gone) else "leave", None)
    wanted = _wants_again(order, run) or run.is_given_up
    return Step(
        tick, "rerun" if wanted and run.state in (RunState.SUCCESS, RunState.FAILED) else "leave", run
    )


def _wants_again(order: Order, run: Existing | PrunedTick) -> bool:
    lacks_tasks = run.only_tasks is not None and (
        order.task_ids is None or not set(order.task_ids) <= set(run.only_tasks)
    )
    return (
        order.reprocess == "completed"
        or (order.reprocess == "failed" and run.state == RunState.FAILED)
        or lacks_tasks
    )


async def _create_runs(
    connection: Connection, dag: Dag, graph: Graph, order: Order, key: int, ticks: Sequence[Tick]
) -> list[Change]:
    fitting = _INSTANCES_AT_ONCE // max(1, len(graph.tasks)), _BYTES_AT_ONCE // len(order.conf or "{}")
    changes, at_once = [], max(1, min(_TICKS_AT_ONCE, *fitting))
    for start in range(0, len(ticks), at_once):
        batch = []
        for tick in ticks[start : start + at_once]:
            run = runs.run_for_tick(dag, graph, RunType.BACKFILL, tick, order.created_by, tick.run_after)
            run.backfill, run.conf, run.only_tasks = key, order.conf or "{}", order.task_ids
            if order.task_ids is not None:
                run.tasks = {name: run.tasks[name] for name in order.task_ids if name in run.tasks}
            batch.append(run)
        changes += await runs.create_runs(connection, batch)
    return changes


# The functions below are called by the leader.


async def begin_reruns(context: Context, connection: Connection, key: int, run_keys: Sequence[int]) -> None:
    """Clear existing runs whose turn has come."""
    async with connection.transaction():
        backfill = await backfills.lock_backfill(connection, key)
        if backfill.is_cancelled or backfill.is_paused:
            return
        dag = await dags.get_dag(connection, backfill.dag_id)
        locked = await edits.lock_runs(connection, run_keys)
        selection = Selection(dag_id=dag.dag_id, task_ids=backfill.task_ids)
        how = Clearing(
            # With reprocess "none", only the tasks that never ran are cleared.
            only_failed=backfill.reprocess == "none",
            on_latest_version=backfill.on_latest_version,
            add_missing=True,
        )
        planned = await rerun.plan_clearing(context, connection, dag, locked, selection, how)
        await backfills.rerun_begun(connection, run_keys, [edit.run.key for edit in planned], backfill.conf)
        changes = await edits.apply_edits(
            connection, planned, actor=SCHEDULER, reason=f"cleared by backfill {key}"
        )
        await log_changes(connection, [*changes, Change("backfill", SCHEDULER, dag.dag_id, "advanced")])


async def finish(connection: Connection, backfill: Backfill) -> bool:
    async with connection.transaction():
        if (await backfills.lock_backfill(connection, backfill.id)).completed_at:
            return True
        if completed := await backfills.complete(connection, backfill.id):
            await log_changes(connection, [Change("backfill", SCHEDULER, backfill.dag_id, "completed")])
        return completed
