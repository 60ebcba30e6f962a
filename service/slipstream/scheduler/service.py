"""The scheduler service: it follows events, commits outcomes, and runs the leader loop when elected."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from datetime import timedelta
from typing import NamedTuple, NoReturn

import structlog

from slipstream.dag_processing.processor import DagProcessor
from slipstream.dag_processing.source import DagSource
from slipstream.scheduler.completions import Completions
from slipstream.scheduler.leader_loop import LeaderLoop
from slipstream.scheduler.remote.worker_api import WorkerApi
from slipstream.scheduler.retention import Housekeeping
from slipstream.services.clock import Clock
from slipstream.services.context import Context
from slipstream.store.engine import attempts, leadership
from slipstream.store.engine.decisions import OutOfStepError
from slipstream.store.postgres.db import OUTAGES, Session, raise_if_cancelled, retry_on_outage
from slipstream.store.postgres.events import POLL_SECONDS

log = structlog.get_logger()

ELECTION_SECONDS = 0.5
IDLE_SECONDS, IDLE_SECONDS_AT_MOST = 3, 120
LEASE_RENEWAL_SECONDS = 15
HEARTBEATS_KEPT = timedelta(days=1)


class Mode(NamedTuple):
    source: DagSource | None  # while it leads, the scheduler keeps the DAGs up to date with this source
    has_rivals: bool  # other servers may use the database, and take over from a leader that is frozen
    does_housekeeping: bool  # it deletes old data
    before_leading: Callable[[], Awaitable[None]] | None = None  # may use the runner, which has started
    while_leading: Callable[[Context], Coroutine[None, None, None]] | None = None


class Scheduler:
    def __init__(self, context: Context, mode: Mode) -> None:
        self._context, self._mode = context, mode
        self._leader_loop: LeaderLoop | None = None
        self._stopping = False
        # The leader's session may be idle for this long. Zero means that there is no limit.
        self._idle_seconds = IDLE_SECONDS if mode.has_rivals else 0
        self._cpu_at_heartbeat = time.process_time()
        self._completions = Completions(context, self._executor_reconnected)
        self.worker_api = WorkerApi(context, self._completions)
        self.ready = asyncio.Event()  # set after the first heartbeat, or on finding that another server leads

    async def run(self) -> NoReturn:
        """Runs all parts in one task group, so that a bug in any of them visibly ends them all."""
        context = self._context
        with Clock(context.now) as clock, clock.every(POLL_SECONDS, context.feed.request_read):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(context.runner.run(self._completions))
                tasks.create_task(self._completions.run())
                tasks.create_task(self.worker_api.run())
                tasks.create_task(context.feed.run())
                tasks.create_task(self._renew_home_lease(clock))
                if self._mode.before_leading:
                    await self._mode.before_leading()
                await self._lead_when_possible(clock)
        raise AssertionError("the services run until cancelled")

    async def drain(self) -> None:
        """Start nothing new, and give running tasks their grace period."""
        self._stopping = True
        if leader_loop := self._leader_loop:
            leader_loop.drain()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(leader_loop.drained.wait(), self._context.settings.grace_seconds)

    def _executor_reconnected(self) -> None:
        if self._leader_loop:
            self._leader_loop.executor_reconnected()

    async def _lead_when_possible(self, clock: Clock) -> NoReturn:
        while True:
            session = await retry_on_outage(
                "lead", lambda: leadership.leader_session(self._context.database, self._idle_seconds)
            )
            try:
                await self._stand_by(session)
                await self._lead(session, clock)
            except* (*OUTAGES, OutOfStepError) as errors:
                log.warning("the scheduler starts over from the database", because=repr(errors.exceptions[0]))
                # The process was busy and not frozen. With the same idle limit, the same work would make it
                # lose the leadership again and again.
                if time.process_time() - self._cpu_at_heartbeat > self._idle_seconds / 3:
                    self._idle_seconds = min(3 * self._idle_seconds, IDLE_SECONDS_AT_MOST)
            finally:
                self._leader_loop = None
                session.terminate()
            raise_if_cancelled()
            await asyncio.sleep(ELECTION_SECONDS)

    async def _stand_by(self, session: Session) -> None:
        while self._stopping or not await leadership.try_to_lead(session):
            if not self.ready.is_set():
                log.info("standing by: another server leads")
                self.ready.set()
            await leadership.terminate_stuck_leader(session)
            await asyncio.sleep(ELECTION_SECONDS)

    async def _lead(self, session: Session, clock: Clock) -> None:
        async with asyncio.TaskGroup() as tasks:
            self._leader_loop = LeaderLoop(self._context, session, clock, tasks)
            self._completions.successes = self._leader_loop.successes
            if source := self._mode.source:
                tasks.create_task(DagProcessor(self._context, source, session, clock, tasks).run())
            if self._mode.does_housekeeping:
                tasks.create_task(Housekeeping(self._context).run())
            if self._mode.while_leading:
                tasks.create_task(self._mode.while_leading(self._context))
            self._cpu_at_heartbeat = time.process_time()
            await self._leader_loop.run(on_heartbeat=self._on_heartbeat)

    def _on_heartbeat(self) -> None:
        self._cpu_at_heartbeat = time.process_time()
        self.ready.set()

    async def _renew_home_lease(self, clock: Clock) -> NoReturn:
        pool, due = self._context.database.work, asyncio.Event()
        home = await self._context.runner.home()

        async def renew_and_prune() -> None:
            await attempts.renew_home(pool, home)
            await leadership.delete_old_heartbeats(pool, HEARTBEATS_KEPT)

        with clock.every(LEASE_RENEWAL_SECONDS, due.set):
            while True:
                due.clear()
                await retry_on_outage("renew the home's lease", renew_and_prune)
                await due.wait()
