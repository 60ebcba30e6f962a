"""Creates asset-triggered runs, and runs the asset watchers that bring in events from outside."""

import asyncio
from datetime import datetime
from typing import NoReturn

import structlog

from slipstream.core.dag.assets import holds
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.dialects import DIALECT_DEFAULTS
from slipstream.core.states import RunType
from slipstream.core.timetables.schedules import Interval
from slipstream.protocol.events import SCHEDULER
from slipstream.protocol.jobs import Code, Problem, WatchJob
from slipstream.services.context import Context
from slipstream.store.engine import runs
from slipstream.store.postgres.db import Session
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import assets
from slipstream.store.tables.code import current_snapshot

log = structlog.get_logger()

RESTART_SECONDS = 10


def accepts_asset_events(context: Context, dag: Dag) -> bool:
    return dag.blocker(context.settings) is None


async def run_on_assets(context: Context, session: Session, dag: Dag, now: datetime) -> bool:
    """If the DAG's asset condition is met, creates one run that consumes all of its pending events."""
    pending = await assets.pending_events(session, dag.dag_id)
    if not (dag.spec.assets and pending and holds(dag.spec.assets, pending.keys)):
        return False
    graph = (await context.versions.get(session, dag.version)).graph
    undated = DIALECT_DEFAULTS[dag.dialect].undated_runs
    async with session.transaction():
        if not await assets.lock_queued_events(session, dag.dag_id, pending.events):
            # Some event was removed meanwhile. That is in the event log, so the DAG will be checked again.
            return False
        for date in (pending.newest_at, now):  # two batches may end at the same instant
            run = runs.new_run(
                dag,
                graph,
                RunType.ASSET_TRIGGERED,
                logical_date=None if undated else date,
                interval=None if undated else Interval(pending.start or date, pending.end or date),
                run_after=min(date, now),
                created_by=SCHEDULER,
                now=now,
            )
            if (changes := await runs.create_runs(session, [run])) and changes[0].run:
                await assets.assign_events_to_run(session, dag.dag_id, pending.events, changes[0].run)
                await log_changes(session, changes)
                break
    return True


class Watchers:
    """Keeps one job running for each watched asset, however many DAGs are scheduled on it."""

    def __init__(self, context: Context, tasks: asyncio.TaskGroup) -> None:
        self._context, self._tasks = context, tasks
        self._wanted_by: dict[str, dict[str, int]] = {}  # asset key -> DAG id -> its version
        self._running: dict[str, tuple[tuple[str, int], asyncio.Task[NoReturn]]] = {}

    def update_dag(self, dag: Dag) -> None:
        keys = dag.spec.watched_assets if accepts_asset_events(self._context, dag) else ()
        for key in {*keys, *self._wanted_by}:
            dags = self._wanted_by.setdefault(key, {})
            dags.pop(dag.dag_id, None)
            if key in keys:
                dags[dag.dag_id] = dag.version
            if key in self._running and self._running[key][0] not in dags.items():
                self._running.pop(key)[1].cancel()
            if not dags:
                del self._wanted_by[key]
            elif key not in self._running:
                owner = min(dags.items())
                self._running[key] = (owner, self._tasks.create_task(self._watch(key, *owner)))

    async def _watch(self, key: str, dag_id: str, version: int) -> NoReturn:
        context, pool = self._context, self._context.database.work
        while True:
            code = Code((await context.versions.get(pool, version)).program, await current_snapshot(pool))
            ended = await context.runner.ask(
                WatchJob(id=context.new_job_id(), code=code, dag_id=dag_id, key=key)
            )
            cause = ended.cause if isinstance(ended, Problem) else None
            log.warning("an asset's watcher ended, and will start again", asset=key, dag=dag_id, cause=cause)
            await asyncio.sleep(RESTART_SECONDS)
