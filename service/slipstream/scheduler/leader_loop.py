"""The loop that a server runs while it holds the leader's lock.

Each step reads new events, updates the engine, commits its decisions and starts jobs. Everything that the
loop keeps in memory can be read back from the database.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime
from typing import NoReturn

import asyncpg
import structlog
from msgspec.structs import replace

from slipstream.actions import run_endings
from slipstream.core.reasons import Reason
from slipstream.core.scheduling.engine import Decision, Engine
from slipstream.core.scheduling.run import Run
from slipstream.core.states import ENDED, RunState
from slipstream.executors.base import SupervisorSnapshot
from slipstream.protocol.events import AttemptClaimed, AttemptEnded, Event, RunEdited
from slipstream.scheduler.depends_on_past import History
from slipstream.scheduler.keepalive import Keepalive
from slipstream.scheduler.recovery import reconcile
from slipstream.scheduler.remote.remote_attempts import RemoteAttempts
from slipstream.scheduler.run_admission import RunAdmission
from slipstream.scheduler.success_fast_path import SuccessFastPath
from slipstream.scheduler.waits import Waits
from slipstream.services.clock import Clock
from slipstream.services.context import Context
from slipstream.store.engine import attempts, callbacks, endings, leadership, runs
from slipstream.store.engine.decisions import write_decisions
from slipstream.store.postgres.db import OUTAGES, Session
from slipstream.store.reads import why
from slipstream.store.tables import dags, pools

log = structlog.get_logger()

HEARTBEAT_SECONDS = 1
SWEEP_SECONDS = 5
# This timeout is well within the time for which the leader's database session may be idle.
SUPERVISOR_SNAPSHOT_SECONDS = 1
SUPERVISOR_LOST_SECONDS = 15


class LeaderLoop:
    def __init__(self, context: Context, session: Session, clock: Clock, tasks: asyncio.TaskGroup) -> None:
        self._context, self._session, self._clock = context, session, clock
        self._wakeup = asyncio.Event()
        self._engine = Engine(context.settings.parallelism, context.new_job_id, context.settings.executors)
        self._remote_attempts = RemoteAttempts(context, session, self._engine, self._wakeup.set)
        self._run_admission = RunAdmission(context, session, self._engine, tasks, self._wakeup.set)
        self._history = History(session, self._engine)
        self._waits = Waits(session, self._engine, self._wakeup.set, context.secrets.unseal)
        self.successes = SuccessFastPath(self._engine, self._wakeup.set)
        self._tasks = tasks
        self._supervisor_snapshot: SupervisorSnapshot | None = None
        self._snapshot_at = time.monotonic()
        self._events: list[Event] = []
        # What the next step has to read again.
        self._stale_dags: set[str] = set()
        self._stale_runs: set[int] = set()
        self._sweep_due = self._snapshot_due = True
        self._backfills_due = self._callbacks_due = self._pools_due = True
        self._draining = False
        self._leader_status: why.LeaderStatus | None = None
        self.drained = asyncio.Event()

    def drain(self) -> None:
        """Stops starting new work. `drained` is set once no task runs on this host."""
        self._draining = True
        self._wakeup.set()

    def executor_reconnected(self) -> None:
        self._supervisor_snapshot, self._snapshot_due = None, True
        self._wakeup.set()

    async def run(self, on_heartbeat: Callable[[], None]) -> NoReturn:
        loop = asyncio.get_running_loop()
        with (
            closing(self.successes),
            self._context.feed.subscribed(self._receive),
            self._clock.every(SWEEP_SECONDS, self._ask_for_sweep),
        ):
            for dag in await dags.all_dags(self._session):
                self._run_admission.update_dag(dag)
            self._tasks.create_task(self._waits.look_for_files())
            self._remote_attempts.start(self._tasks)
            heartbeat_due = time.monotonic()
            while True:
                self._wakeup.clear()
                await self._step()
                if (lag := time.monotonic() - heartbeat_due) >= 0:
                    await self._publish_leader_status()
                    await leadership.beat(self._session, lag, self._engine.dispatcher.used)
                    on_heartbeat()
                    self._remote_attempts.request_reconcile()
                    await self._raise_alerts()
                    heartbeat_due = time.monotonic() + HEARTBEAT_SECONDS
                    loop.call_later(HEARTBEAT_SECONDS + 0.002, self._wakeup.set)
                if self._draining and not self._engine.dispatcher.used_here:
                    self.drained.set()
                if self._has_work():
                    await asyncio.sleep(0)
                else:
                    self._clock.set_alarm(self._next_alarm(), self._wakeup.set)
                    await self._wakeup.wait()

    @property
    def _launch_blocker(self) -> Reason | None:
        if self._draining:
            return Reason.SCHEDULER_STOPPING
        return Reason.SUPERVISOR_SILENT if self._supervisor_snapshot is None else None

    async def _publish_leader_status(self) -> None:
        settings = self._context.settings
        leader_status = why.LeaderStatus(
            parallelism=settings.parallelism,
            use_job_schedule=settings.use_job_schedule,
            catchup_by_default=settings.catchup_by_default,
            create_cron_data_intervals=settings.create_cron_data_intervals,
            launch_hold=self._launch_blocker,
            reservations=self._engine.dispatcher.reservations(),
            executors=settings.executors,
            troubles=self._remote_attempts.troubles,
            slots=sorted(self._remote_attempts.slots.items()),
            workers=self._remote_attempts.workers,
            supervisor_is_lost=not self._supervisor_snapshot
            and time.monotonic() - self._snapshot_at > SUPERVISOR_LOST_SECONDS,
        )
        if leader_status != self._leader_status:
            await why.save_leader_status(self._session, leader_status)
            await self._remote_attempts.announce_troubles(
                self._leader_status.troubles if self._leader_status else {}
            )
            self._leader_status = leader_status

    def _receive(self, events: Sequence[Event]) -> None:
        self._events += events
        self._wakeup.set()

    def _ask_for_sweep(self) -> None:
        self._sweep_due = True
        self._wakeup.set()

    def _has_work(self) -> bool:
        unchecked = (
            self._engine.has_changes or self._stale_runs or self._history.unchecked or self._waits.unchecked
        )
        return bool(unchecked or (self._run_admission.has_work and not self._draining))

    def _next_alarm(self) -> datetime | None:
        alarms = (self._engine.next_alarm(), None if self._draining else self._run_admission.next_alarm())
        return min(filter(None, alarms), default=None)

    async def _step(self) -> None:
        events, self._events = self._events, []
        self.successes.gather()
        for event in events:
            self._handle_event(event)
        await self._refresh()
        now = self._context.now()
        for run in self._engine.overdue(now):
            await run_endings.time_out(self._session, run)
            self._stale_runs.add(run.key)
        await self._reload_runs()
        if self._snapshot_due:
            await self._take_supervisor_snapshot()
        if self._remote_attempts.is_due:
            await self._remote_attempts.look(self._supervisor_snapshot)
            await self._publish_leader_status()
        while self._history.unchecked:
            run = self._history.unchecked.pop()
            catchup = self._run_admission.dags[run.info.dag_id].catchup(self._context.settings)
            await self._history.look_back(run, catchup=catchup)
        await self._waits.check()
        if not self._draining:
            await self._run_admission.fill(now)
        await self._prepare_runs()
        snapshot, now = self._supervisor_snapshot, self._context.now()
        may_launch = self._launch_blocker is None
        self.successes.apply()
        await self._apply_decisions(self._engine.decide(now, may_launch=may_launch), now, snapshot)
        if self._callbacks_due and may_launch:
            await self._start_callbacks()

    async def _prepare_runs(self) -> None:
        """Stores what must precede the next decision: `fail_fast` stops and the expansion of mapped tasks.

        A run that has changed in the database is loaded again.
        """
        for run in self._engine.failing_fast():
            await run_endings.fail_fast(self._session, run)
            self._read_again(run)
        while needed := self._engine.next_resize():
            run, scope = needed
            if (stored := await attempts.resize(self._session, run, scope)) is None:
                self._read_again(run)
            else:
                self._engine.resized(run, scope, stored)

    def _read_again(self, run: Run) -> None:
        self._engine.suspend(run)
        self._stale_runs.add(run.key)

    async def _raise_alerts(self) -> None:
        for missed in await callbacks.raise_alerts(self._session, self._context.now()):
            log.warning(
                f"missed {missed['kind']}", dag=missed["dag_id"], run=missed["run_id"], task=missed["task_id"]
            )

    def _handle_event(self, event: Event) -> None:
        self._history.notice(event)
        self._waits.notice(event)
        self._run_admission.notice(event)
        self._callbacks_due |= event.queued_callback
        match event:
            case AttemptEnded():
                self._engine.attempt_ended(event.attempt, event.result)
            case AttemptClaimed():
                self._engine.attempt_claimed(event.attempt)
            case RunEdited():
                self._run_admission.request_check(event.dag_id)
                if (run := self._engine.runs.get(event.run)) and run.revision < event.revision:
                    self._stale_runs.add(run.key)
            case Event(type="asset") | Event(type="run", state=RunState.QUEUED):
                self._run_admission.request_check(event.dag_id)
            case Event(type="dag"):
                self._stale_dags.add(event.dag_id)
            case Event(type="backfill"):
                self._backfills_due = True
            case Event(type="callback", state="done"):
                self._callbacks_due = True
            case Event(type="pool"):
                self._pools_due = True
            case Event(type="worker"):
                self._remote_attempts.request_reconcile()

    async def _refresh(self) -> None:
        if self._sweep_due:
            self._sweep_due = False
            await self._sweep()
        if self._stale_dags:
            dag_ids, self._stale_dags = self._stale_dags, set()
            gone = {
                key: replace(self._run_admission.dags[key], is_stale=True)
                for key in dag_ids & self._run_admission.dags.keys()
            }
            stored = {dag.dag_id: dag for dag in await dags.dags_named(self._session, dag_ids)}
            for dag in (gone | stored).values():
                self._run_admission.update_dag(dag)
        if self._pools_due:
            self._pools_due = False
            self._engine.dispatcher.set_pools(await pools.pool_sizes(self._session))
        if self._backfills_due:
            self._backfills_due = False
            await self._run_admission.reload_backfills()

    async def _sweep(self) -> None:
        """Catches up from the tables, in case an event was missed."""
        stored = await runs.active_revisions(self._session)
        in_memory = {key: run.revision for key, run in self._engine.runs.items()}
        self._stale_runs |= {key for key, _ in stored.items() ^ in_memory.items()}
        for dag_id in await runs.dags_with_queued_runs(self._session):
            self._run_admission.request_check(dag_id)
        self._snapshot_due = self._backfills_due = True
        self._waits.tidy()

    async def _reload_runs(self) -> None:
        if not self._stale_runs:
            return
        keys, self._stale_runs = self._stale_runs, set()
        for key in keys:
            self._engine.forget(key)
        keepalive = Keepalive(self._session)
        for run in await runs.load_runs(self._session, self._context.versions, keys):
            self._engine.adopt(run)
            await keepalive.keep()
            self._snapshot_due |= bool(run.attempts)  # some may have to be stopped
            if run.attempts:
                self._remote_attempts.request_reconcile()

    async def _take_supervisor_snapshot(self) -> None:
        try:
            async with asyncio.timeout(SUPERVISOR_SNAPSHOT_SECONDS):
                snapshot = await self._context.runner.supervisor_snapshot()
        except TimeoutError:
            self._supervisor_snapshot = None
            self._wakeup.set()
            return
        self._supervisor_snapshot, self._snapshot_due, self._callbacks_due = (snapshot, False, True)
        self._snapshot_at = time.monotonic()
        await reconcile(self._context, self._session, self._engine, snapshot)

    async def _apply_decisions(
        self, decisions: list[Decision], now: datetime, snapshot: SupervisorSnapshot | None
    ) -> None:
        to_write = [d for d in decisions if d.write.moves or d.write.state or d.write.successes]
        ended = [decision for decision in to_write if decision.write.state in ENDED]
        found = await endings.endings_of(self._session, [decision.run for decision in ended])
        for decision, ending in zip(ended, found, strict=True):
            decision.write.ending = ending
        await self._run_admission.record_starts(to_write, now)
        written = await self._write(to_write, now, snapshot) if to_write else set()
        for decision in to_write:
            if decision.run.key in written:
                for job in decision.jobs:
                    self._remote_attempts.submit(decision.run, job)
        if to_write:
            self._context.feed.announce()
        self.successes.settle(written)
        for decision in decisions:
            run = decision.run
            self._history.watch(run)
            self._waits.watch(run, decision.waiting)
            if run.forgotten:
                self._run_admission.run_left(run)
            elif run.stalled:
                self._run_admission.request_check(run.info.dag_id)
            if run.key in written and run.info.end_date and decision.write.state:
                log.info("run ended", dag=run.info.dag_id, run=run.info.run_id, state=run.info.state.value)

    async def _write(
        self, decisions: list[Decision], now: datetime, snapshot: SupervisorSnapshot | None
    ) -> set[int]:
        home, supervisor = (snapshot.home, snapshot.supervisor) if snapshot else ("", "")
        try:
            written = await write_decisions(
                self._session, [d.write for d in decisions], now, home, supervisor
            )
        except OUTAGES:
            raise
        except asyncpg.PostgresError:
            if len(decisions) > 1:
                return {key for decision in decisions for key in await self._write([decision], now, snapshot)}
            run = decisions[0].run
            self._engine.forget(run.key)
            # Its successes will now be written separately, which shows whether one of them was refused.
            if decisions[0].write.successes:
                self._stale_runs.add(run.key)
            else:  # The next sweep loads this run again. Until then, the other runs go on.
                log.exception("the database refused a run's changes", run=run.info.run_id)
            return set()
        self._stale_runs |= {decision.run.key for decision in decisions} - written
        return written

    async def _start_callbacks(self) -> None:
        self._callbacks_due = False
        context = self._context
        for job in await callbacks.claim_callbacks(self._session, context.versions, context.new_job_id):
            context.runner.submit(job)
