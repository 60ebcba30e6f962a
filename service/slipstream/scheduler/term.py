"""The leader's loop, for as long as it holds the lock. All that it remembers can be read back."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime
from typing import NoReturn

import asyncpg
import msgspec
import structlog
from msgspec.structs import replace

from slipstream.core.engine import Decision, Engine
from slipstream.core.events import Detail, Event
from slipstream.core.instances import Ending
from slipstream.core.reasons import Reason
from slipstream.core.run import Run
from slipstream.core.states import RunState, TaskState
from slipstream.executors.base import Census
from slipstream.scheduler import endings
from slipstream.scheduler.clock import Clock
from slipstream.scheduler.context import Context
from slipstream.scheduler.fleet import Fleet
from slipstream.scheduler.history import History
from slipstream.scheduler.lanes import Lanes
from slipstream.scheduler.pace import Pace
from slipstream.scheduler.recovery import reconcile
from slipstream.scheduler.successes import Successes
from slipstream.scheduler.waits import Waits
from slipstream.store import attempts, callbacks, dags, leadership, pools, runs, why
from slipstream.store.db import OUTAGES, Session
from slipstream.store.decisions import write_decisions

log = structlog.get_logger()

BEAT_SECONDS = 1
SWEEP_SECONDS = 5
CENSUS_SECONDS = 1  # well within the time for which the leader's session may be silent
SUPERVISOR_LOST_SECONDS = 15
_DETAIL = msgspec.json.Decoder(Detail)


class Term:
    def __init__(self, context: Context, session: Session, clock: Clock, tasks: asyncio.TaskGroup) -> None:
        self._context, self._session, self._clock = context, session, clock
        self._wakeup = asyncio.Event()
        self._engine = Engine(context.settings.parallelism, context.new_job_id, context.settings.executors)
        self._fleet = Fleet(context, session, self._engine, self._wakeup.set)
        self._lanes = Lanes(context, session, self._engine, tasks, self._wakeup.set)
        self._history = History(session, self._engine)
        self._waits = Waits(session, self._engine, self._wakeup.set, context.secrets.unseal)
        self.successes = Successes(self._engine, self._wakeup.set)
        self._tasks = tasks
        self._census: Census | None = None
        self._census_at = time.monotonic()
        self._events: list[Event] = []
        # What the next step has to read again.
        self._stale_dags: set[str] = set()
        self._stale_runs: set[int] = set()
        self._sweep_due = self._census_due = self._backfills_due = self._callbacks_due = self._pools_due = (
            True
        )
        self._draining = False
        self._stance: why.Stance | None = None
        self.drained = asyncio.Event()

    def drain(self) -> None:
        """Start nothing more. `drained` is set once nothing runs on this host."""
        self._draining = True
        self._wakeup.set()

    def executor_reconnected(self) -> None:
        self._census, self._census_due = None, True
        self._wakeup.set()

    async def run(self, beaten: Callable[[], None]) -> NoReturn:
        loop = asyncio.get_running_loop()
        with (
            closing(self.successes),
            self._context.feed.subscribed(self._receive),
            self._clock.every(SWEEP_SECONDS, self._ask_for_sweep),
        ):
            for dag in await dags.all_dags(self._session):
                self._lanes.learn(dag)
            self._tasks.create_task(self._waits.look_for_files())
            self._fleet.start(self._tasks)
            beat_due = time.monotonic()
            while True:
                self._wakeup.clear()
                await self._step()
                if (lag := time.monotonic() - beat_due) >= 0:
                    await self._publish_stance()
                    await leadership.beat(self._session, lag, self._engine.dispatcher.used)
                    beaten()
                    self._fleet.ask_for_look()
                    await self._raise_alerts()
                    beat_due = time.monotonic() + BEAT_SECONDS
                    loop.call_later(BEAT_SECONDS + 0.002, self._wakeup.set)
                if self._draining and not self._engine.dispatcher.used_here:
                    self.drained.set()
                if self._has_work():
                    await asyncio.sleep(0)
                else:
                    self._clock.set_alarm(self._next_alarm(), self._wakeup.set)
                    await self._wakeup.wait()

    @property
    def _launch_hold(self) -> Reason | None:
        if self._draining:
            return Reason.SCHEDULER_STOPPING
        return Reason.SUPERVISOR_SILENT if self._census is None else None

    async def _publish_stance(self) -> None:
        settings = self._context.settings
        stance = why.Stance(
            parallelism=settings.parallelism,
            use_job_schedule=settings.use_job_schedule,
            catchup_by_default=settings.catchup_by_default,
            create_cron_data_intervals=settings.create_cron_data_intervals,
            launch_hold=self._launch_hold,
            reservations=self._engine.dispatcher.reservations(),
            executors=settings.executors,
            troubles=self._fleet.troubles,
            slots=sorted(self._fleet.slots.items()),
            workers=self._fleet.workers,
            supervisor_is_lost=not self._census
            and time.monotonic() - self._census_at > SUPERVISOR_LOST_SECONDS,
        )
        if stance != self._stance:
            await why.save_stance(self._session, stance)
            await self._fleet.announce_troubles(self._stance.troubles if self._stance else {})
            self._stance = stance

    def _receive(self, events: Sequence[Event]) -> None:
        self._events += events
        self._wakeup.set()

    def _ask_for_sweep(self) -> None:
        self._sweep_due = True
        self._wakeup.set()

    def _has_work(self) -> bool:
        unchecked = (
            self._engine.has_news or self._stale_runs or self._history.unchecked or self._waits.unchecked
        )
        return bool(unchecked or (self._lanes.has_work and not self._draining))

    def _next_alarm(self) -> datetime | None:
        alarms = (self._engine.next_alarm(), None if self._draining else self._lanes.next_alarm())
        return min(filter(None, alarms), default=None)

    async def _step(self) -> None:
        events, self._events = self._events, []
        self.successes.gather()
        for event in events:
            self._absorb(event)
        await self._refresh()
        now = self._context.now()
        for run in self._engine.overdue(now):
            await endings.time_out(self._session, run)
            self._stale_runs.add(run.key)
        await self._reload_runs()
        if self._census_due:
            await self._take_census()
        if self._fleet.is_due:
            await self._fleet.look(self._census)
            await self._publish_stance()
        while self._history.unchecked:
            run = self._history.unchecked.pop()
            catchup = self._lanes.dags[run.info.dag_id].catchup(self._context.settings)
            await self._history.look_back(run, catchup=catchup)
        await self._waits.check()
        if not self._draining:
            await self._lanes.fill(now)
        await self._prepare_runs()
        census, now = self._census, self._context.now()
        may_launch = self._launch_hold is None
        self.successes.apply()
        await self._carry_out(self._engine.decide(now, may_launch=may_launch), now, census)
        if self._callbacks_due and may_launch:
            await self._start_callbacks()

    async def _prepare_runs(self) -> None:
        """Do in the tables what runs need before the next decision. A run that has changed is read again."""
        for run in self._engine.failing_fast():
            await endings.fail_fast(self._session, run)
            self._read_again(run)
        while needed := self._engine.next_resize():
            run, scope = needed
            if (stored := await attempts.resize(self._session, run, scope)) is None:
                self._read_again(run)
            else:
                self._engine.resized(run, scope, stored)

    def _read_again(self, run: Run) -> None:
        self._engine.set_aside(run)
        self._stale_runs.add(run.key)

    async def _raise_alerts(self) -> None:
        for missed in await callbacks.raise_alerts(self._session, self._context.now()):
            log.warning(
                f"missed {missed['kind']}", dag=missed["dag_id"], run=missed["run_id"], task=missed["task_id"]
            )

    def _absorb(self, event: Event) -> None:
        self._history.notice(event)
        self._waits.notice(event)
        if event.type == "dag":
            self._stale_dags.add(event.dag_id)
        elif event.type == "backfill":
            self._backfills_due = True
        elif event.type == "callback":
            self._callbacks_due = True
        elif event.type == "pool":
            self._pools_due = True
        elif event.type == "worker":
            self._fleet.ask_for_look()
        elif event.type == "asset" or (event.type == "run" and event.state == RunState.QUEUED):
            self._lanes.visit(event.dag_id)
        if event.detail is None or event.run is None:
            return
        detail = _DETAIL.decode(event.detail)
        self._callbacks_due |= detail.callback
        if detail.attempt:
            state = TaskState(event.state) if event.state else None
            ending = Ending(state, detail.retry_at, detail.skips, detail.length, detail.wait)
            self._engine.attempt_ended(event.run, detail.attempt, ending)
        elif detail.revision:
            self._lanes.visit(event.dag_id)
            if (run := self._engine.runs.get(event.run)) and run.revision < detail.revision:
                self._stale_runs.add(run.key)

    async def _refresh(self) -> None:
        if self._sweep_due:
            self._sweep_due = False
            await self._sweep()
        if self._stale_dags:
            dag_ids, self._stale_dags = self._stale_dags, set()
            gone = {
                key: replace(self._lanes.dags[key], is_stale=True)
                for key in dag_ids & self._lanes.dags.keys()
            }
            stored = {dag.dag_id: dag for dag in await dags.dags_named(self._session, dag_ids)}
            for dag in (gone | stored).values():
                self._lanes.learn(dag)
        if self._pools_due:
            self._pools_due = False
            self._engine.dispatcher.set_pools(await pools.pool_sizes(self._session))
        if self._backfills_due:
            self._backfills_due = False
            await self._lanes.reload_backfills()

    async def _sweep(self) -> None:
        """Catch up from the tables, without relying on any event."""
        stored = await runs.active_revisions(self._session)
        held = {key: run.revision for key, run in self._engine.runs.items()}
        self._stale_runs |= {key for key, _ in stored.items() ^ held.items()}
        for dag_id in await runs.dags_with_queued_runs(self._session):
            self._lanes.visit(dag_id)
        self._census_due = self._backfills_due = True
        self._waits.tidy()

    async def _reload_runs(self) -> None:
        if not self._stale_runs:
            return
        keys, self._stale_runs = self._stale_runs, set()
        for key in keys:
            self._engine.forget(key)
        pace = Pace(self._session)
        for run in await runs.load_runs(self._session, self._context.versions, keys):
            self._engine.adopt(run)
            await pace.keep()
            self._census_due |= bool(run.attempts)  # some may have to be stopped
            if run.attempts:
                self._fleet.ask_for_look()

    async def _take_census(self) -> None:
        try:
            async with asyncio.timeout(CENSUS_SECONDS):
                census = await self._context.runner.census()
        except TimeoutError:
            self._census = None
            self._wakeup.set()
            return
        self._census, self._census_due, self._callbacks_due = census, False, True
        self._census_at = time.monotonic()
        await reconcile(self._context, self._session, self._engine, census)

    async def _carry_out(self, decisions: list[Decision], now: datetime, census: Census | None) -> None:
        to_write = [d for d in decisions if d.write.moves or d.write.state or d.write.successes]
        landed = await self._write(to_write, now, census) if to_write else set()
        for decision in to_write:
            if decision.run.key in landed:
                for job in decision.jobs:
                    self._fleet.submit(decision.run, job)
        if to_write:
            self._context.feed.announce()
        self.successes.settle(landed)
        for decision in decisions:
            run = decision.run
            self._history.watch(run)
            self._waits.watch(run, decision.waiting)
            if run.forgotten:
                self._lanes.run_left(run)
            elif run.stalled:
                self._lanes.visit(run.info.dag_id)
            if run.key in landed and run.info.end_date and decision.write.state:
                log.info("run ended", dag=run.info.dag_id, run=run.info.run_id, state=run.info.state.value)

    async def _write(self, decisions: list[Decision], now: datetime, census: Census | None) -> set[int]:
        home, supervisor = (census.home, census.supervisor) if census else ("", "")
        try:
            landed = await write_decisions(self._session, [d.write for d in decisions], now, home, supervisor)
        except OUTAGES:
            raise
        except asyncpg.PostgresError:
            if len(decisions) > 1:
                return {key for decision in decisions for key in await self._write([decision], now, census)}
            run = decisions[0].run
            self._engine.forget(run.key)
            if decisions[0].write.successes:  # they are written apart, which finds one that is to blame
                self._stale_runs.add(run.key)
            else:  # the next sweep reads it again; until then the other runs go on
                log.exception("the database refused a run's changes", run=run.info.run_id)
            return set()
        self._stale_runs |= {decision.run.key for decision in decisions} - landed
        return landed

    async def _start_callbacks(self) -> None:
        self._callbacks_due = False
        context = self._context
        for job in await callbacks.claim_callbacks(self._session, context.versions, context.new_job_id):
            context.runner.submit(job)
