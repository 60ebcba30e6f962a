"""Starts queued runs as far as the `max_active_runs` of each DAG and of each backfill allows."""

import asyncio
import heapq
from collections.abc import Callable, Collection
from datetime import datetime

import structlog

from slipstream.actions import backfill as backfilling
from slipstream.actions.backfill_control import continue_cancelling
from slipstream.core.dag.dag import Dag
from slipstream.core.scheduling.admission import Candidate, admit, backfill_blocker, date_blocker, free_places
from slipstream.core.scheduling.engine import Engine
from slipstream.core.scheduling.run import Run
from slipstream.core.states import RunState
from slipstream.protocol.events import SCHEDULER
from slipstream.scheduler import assets
from slipstream.scheduler.keepalive import Keepalive
from slipstream.scheduler.run_creation import RUNS_PER_TURN, RunCreation
from slipstream.services.context import Context
from slipstream.store.engine import history, runs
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
        self.request_check(dag.dag_id)

    async def reload_backfills(self) -> None:
        self._backfills = {}
        for backfill in await backfills.active_backfills(self._session):
            self._backfills.setdefault(backfill.dag_id, []).append(backfill)
            self.request_check(backfill.dag_id)

    def request_check(self, dag_id: str) -> None:
        self._to_check.add(dag_id)

    def run_left(self, run: Run) -> None:
        self.request_check(run.info.dag_id)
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
        starting, rooms = await self._admit_regular(to_check, now)
        for dag in to_check:
            for backfill in list(self._backfills.get(dag.dag_id, ())):
                starting += await self._admit_backfill(backfill)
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
            elif run.info.state is RunState.QUEUED:
                served.add(run.info.dag_id)
                self._engine.start(run, now)
                await keepalive.keep()

    def _active(self, dag_id: str, backfill: int | None) -> list[Run]:
        return [run for run in self._engine.runs_of(dag_id) if run.backfill == backfill]

    def _admit(self, queued: list[Candidate], active: Collection[Run], limit: int) -> list[Candidate]:
        starting, yielding = admit([c for c in queued if c.key not in self._engine.runs], active, limit)
        for run in yielding:
            self._engine.requeue(run)
        return starting

    async def _admit_regular(
        self, to_check: list[Dag], now: datetime
    ) -> tuple[list[Candidate], dict[str, int]]:
        """Returns the runs outside backfills to start, and how many new runs each DAG has room for."""
        active = {dag.dag_id: self._active(dag.dag_id, None) for dag in to_check}
        wanted = [
            (dag.dag_id, dag.is_paused, _startable_count(active[dag.dag_id], dag.spec.max_active_runs))
            for dag in to_check
        ]
        queued = await runs.queued_runs(self._session, wanted, now)
        starting, rooms = [], {}
        for dag in to_check:
            dag_id, limit = dag.dag_id, dag.spec.max_active_runs
            due = []
            for candidate, not_before in queued.get(dag_id, ()):
                if date_blocker(not_before, now):
                    self._check_again_at(dag_id, not_before)
                else:
                    due.append(candidate)
            admitted = self._admit(due, active[dag_id], limit)
            starting += admitted
            rooms[dag_id] = free_places(limit, len(active[dag_id]) + len(due))
            if len(admitted) >= RUNS_PER_TURN:
                rooms[dag_id] = 0
                self.request_check(dag_id)
        return starting, rooms

    async def _admit_backfill(self, backfill: Backfill) -> list[Candidate]:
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
        starting = self._admit([candidate for candidate, _ in upcoming], active, backfill.max_active_runs)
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


def _startable_count(active: Collection[Run], limit: int) -> int:
    """How many queued runs could start: one per free place, and one per stalled run that may give way."""
    return min(free_places(limit, len(active)) + sum(run.stalled for run in active), RUNS_PER_TURN)
