"""Starts queued runs as far as the limits of each DAG and of each backfill allow."""

import asyncio
import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from typing import Any

import structlog

from slipstream.actions import backfill as backfilling
from slipstream.actions.backfill_control import continue_cancelling
from slipstream.core.dag.dag import Dag
from slipstream.core.scheduling.admission import (
    Candidate,
    admit,
    backfill_blocker,
    free_places,
    has_no_key_or_priority,
)
from slipstream.core.scheduling.engine import Decision, Engine
from slipstream.core.scheduling.run import Run
from slipstream.core.states import RunState
from slipstream.protocol.events import SCHEDULER, Event
from slipstream.scheduler import assets
from slipstream.scheduler.keepalive import Keepalive
from slipstream.scheduler.rate_limits import RateLimits
from slipstream.scheduler.run_creation import RUNS_PER_TURN, RunCreation
from slipstream.scheduler.run_queues import RunQueues
from slipstream.services.context import Context
from slipstream.store.engine import history, run_queues, runs
from slipstream.store.postgres.db import Session
from slipstream.store.tables import backfills, dags
from slipstream.store.tables.backfills import Backfill

log = structlog.get_logger()

TURN_SECONDS = 0.1


class RunAdmission:
    def __init__(
        self,
        context: Context,
        session: Session,
        engine: Engine,
        tasks: asyncio.TaskGroup,
        wake: Callable[[], None],
    ) -> None:
        self._context, self._session, self._engine, self._wake = context, session, engine, wake
        self.dags: dict[str, Dag] = {}
        self._backfills: dict[str, list[Backfill]] = {}
        self._run_creation = RunCreation(context, session, tasks, self._check_again_at)
        self._queues = RunQueues(session, engine)
        self._rate_limits = RateLimits(session, self._check_again_at)
        self._watchers = assets.Watchers(context, tasks)
        self._to_check: set[str] = set()
        self._alarms: list[tuple[datetime, str]] = []
        self._alarms_set: set[tuple[datetime, str]] = set()
        self._failing: set[str] = set()

    def update_dag(self, dag: Dag) -> None:
        self.dags[dag.dag_id] = dag
        self._engine.dispatcher.configure(
            dag.dag_id, paused=dag.is_paused, max_active_tasks=dag.spec.max_active_tasks
        )
        self._watchers.update_dag(dag)
        self._rate_limits.forget(dag.dag_id)
        self.request_check(dag.dag_id)

    async def reload_backfills(self) -> None:
        self._backfills = {}
        for backfill in await backfills.active_backfills(self._session):
            self._backfills.setdefault(backfill.dag_id, []).append(backfill)
            self.request_check(backfill.dag_id)

    def request_check(self, dag_id: str) -> None:
        self._to_check.add(dag_id)

    def notice(self, event: Event) -> None:
        if event.type == "run" and event.run:
            tell = self._queues.may_be_queued if event.state == RunState.QUEUED else self._queues.not_queued
            tell(event.dag_id, event.run)

    async def record_starts(self, decisions: Iterable[Decision], now: datetime) -> None:
        for dag_id, count in Counter(d.run.info.dag_id for d in decisions if d.write.started).items():
            await self._rate_limits.record(self.dags[dag_id], count, now)

    def run_left(self, run: Run) -> None:
        self.request_check(run.info.dag_id)
        if not run.info.end_date:
            self._queues.may_be_queued(run.info.dag_id, run.key)
        if run.info.state is RunState.FAILED and not run.ignores_pause:
            self._failing.add(run.info.dag_id)

    @property
    def has_work(self) -> bool:
        return bool(self._to_check)

    def next_alarm(self) -> datetime | None:
        return self._alarms[0][0] if self._alarms else None

    def _check_again_at(self, dag_id: str, when: datetime) -> None:
        if (when, dag_id) not in self._alarms_set:
            self._alarms_set.add((when, dag_id))
            heapq.heappush(self._alarms, (when, dag_id))
            self._wake()

    async def fill(self, now: datetime) -> None:
        while self._alarms and self._alarms[0][0] <= now:
            self._alarms_set.remove(alarm := heapq.heappop(self._alarms))
            self.request_check(alarm[1])
        to_check = [self.dags[dag_id] for dag_id in self._to_check if dag_id in self.dags]
        self._to_check.clear()
        if not to_check:
            return
        while self._failing:
            await self._pause_if_failing(self.dags[self._failing.pop()])
        wanted = [(dag.dag_id, dag.is_paused, self._runs_to_read(dag)) for dag in to_check]
        heads = await run_queues.heads(self._session, wanted, now)
        starting, rooms = [], {}
        for dag in to_check:
            allowed = await self._rate_limits.allowed(dag, now)
            admitted, rooms[dag.dag_id] = await self._admit_regular(dag, heads[dag.dag_id], allowed, now)
            for backfill in list(self._backfills.get(dag.dag_id, ())):
                admitted += await self._admit_backfill(backfill, allowed - len(admitted))
            starting += admitted
        if starting:
            await self._start(starting, now)
        for dag in to_check:
            runs_on_assets = dag.spec.assets and assets.accepts_asset_events(self._context, dag)
            # A scheduled run that is due goes before an asset-triggered one.
            if runs_on_assets and rooms[dag.dag_id] and not dag.is_due(now):
                rooms[dag.dag_id] -= await assets.run_on_assets(self._context, self._session, dag, now)
        await self._run_creation.advance(self.dags, rooms, now)

    async def _start(self, candidates: list[Candidate], now: datetime) -> None:
        """Starts these runs.

        After TURN_SECONDS, each DAG starts only one run, and the rest at its next check.
        """
        keepalive, served = Keepalive(self._session), set()
        for run in await runs.load_runs(self._session, self._context.versions, [c.key for c in candidates]):
            if run.info.dag_id in served and keepalive.elapsed > TURN_SECONDS:
                self.request_check(run.info.dag_id)
                self._queues.may_be_queued(run.info.dag_id, run.key)
            elif run.info.state is RunState.QUEUED:
                served.add(run.info.dag_id)
                self._engine.start(run, now)
                await keepalive.keep()

    def _active(self, dag_id: str, backfill: int | None) -> list[Run]:
        return [run for run in self._engine.runs_of(dag_id) if run.backfill == backfill]

    def _admit(
        self, earliest: list[Candidate], active: Collection[Run], limit: int, **limits: Any
    ) -> list[Candidate]:
        earliest = [candidate for candidate in earliest if candidate.key not in self._engine.runs]
        starting, yielding = admit(earliest, active, limit, **limits)
        for run in yielding:
            self._engine.requeue(run)
        return starting

    def _runs_to_read(self, dag: Dag) -> int:
        """Enough to fill the free places, and to tell whether the schedule has room for another run."""
        return _startable_count(
            _without_key_or_priority(self._active(dag.dag_id, None)), dag.spec.max_active_runs
        )

    async def _admit_regular(
        self, dag: Dag, head: run_queues.Head, allowed: int, now: datetime
    ) -> tuple[list[Candidate], int]:
        """Returns the runs outside backfills to start, and how many new runs the DAG has room for."""
        dag_id, limit, per_key = dag.dag_id, dag.spec.max_active_runs, dag.spec.max_active_runs_per_key
        active, earliest, queue = self._active(dag_id, None), head.due, None
        if not head.has_turns:
            self._queues.drop(dag_id)
        elif (queue := await self._queues.up_to_date(dag_id, head, now)) is None:
            self.request_check(dag_id)
            return [], 0
        else:
            head.next_due = min(filter(None, [head.next_due, queue.advance(now)]), default=None)
            if stalled := sum(run.stalled for run in active):
                earliest = await run_queues.earliest(self._session, dag_id, now, stalled)
        if head.next_due:
            self._check_again_at(dag_id, head.next_due)
        allowed = min(allowed, RUNS_PER_TURN)
        admitted = self._admit(earliest, active, limit, allowed=allowed, queue=queue, per_key=per_key)
        if len(admitted) >= RUNS_PER_TURN:
            self.request_check(dag_id)
        has_more = len(head.due) >= RUNS_PER_TURN
        return admitted, 0 if has_more else free_places(
            limit, len(_without_key_or_priority(active)) + len(head.due)
        )

    async def _admit_backfill(self, backfill: Backfill, allowed: int) -> list[Candidate]:
        active = self._active(backfill.dag_id, backfill.id)
        if backfill.is_cancelled:
            stalled = [run.key for run in active if run.stalled]
            if await continue_cancelling(self._context, self._session, backfill, stalled):
                return []
        most = _startable_count(active, backfill.max_active_runs)
        upcoming = await backfills.next_runs(self._session, backfill, most) if most else []
        if not upcoming and not active and await backfilling.finish(self._session, backfill):
            self._backfills[backfill.dag_id].remove(backfill)
        if backfill_blocker(is_paused=backfill.is_paused, places=most):
            return []
        starting = self._admit(
            [candidate for candidate, _ in upcoming], active, backfill.max_active_runs, allowed=allowed
        )
        if reruns := [
            candidate.key for candidate, is_rerun in upcoming if is_rerun and candidate in starting
        ]:
            await backfilling.begin_reruns(self._context, self._session, backfill.id, reruns)
        if len(starting) >= RUNS_PER_TURN:
            self.request_check(backfill.dag_id)
        return starting

    async def _pause_if_failing(self, dag: Dag) -> None:
        most = dag.spec.max_consecutive_failed_runs
        if most and not dag.is_paused and await history.last_runs_all_failed(self._session, dag.dag_id, most):
            dag.is_paused = True
            reason = f"its last {most} runs failed (max_consecutive_failed_dag_runs)"
            await dags.set_paused(self._session, dag.dag_id, paused=True, actor=SCHEDULER, reason=reason)
            log.warning("paused a DAG", dag=dag.dag_id, because=reason)


def _without_key_or_priority(active: Iterable[Run]) -> list[Run]:
    return [run for run in active if has_no_key_or_priority(run.concurrency_key, run.priority)]


def _startable_count(active: Collection[Run], limit: int) -> int:
    """How many queued runs could start: one per free place, and one per stalled run that may give way."""
    return min(free_places(limit, len(active)) + sum(run.stalled for run in active), RUNS_PER_TURN)
