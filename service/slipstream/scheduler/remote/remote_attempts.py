"""The leader's handling of remote attempts: it sends them, counts workers' slots, and expires leases."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection
from datetime import datetime

import structlog

from slipstream.core.dag.spec import TaskSpec
from slipstream.core.scheduling.engine import Engine, task_job
from slipstream.core.scheduling.run import Run
from slipstream.core.slot_groups import CLUSTER, ExecutorName, SlotGroup
from slipstream.executors.base import SupervisorSnapshot
from slipstream.executors.remote_executor import LaunchRequest
from slipstream.protocol.events import SCHEDULER, about
from slipstream.protocol.jobs import Outcome, TaskJob
from slipstream.protocol.pods import PodConfig
from slipstream.scheduler.remote.attempt_tokens import token_for
from slipstream.scheduler.remote.executor_events import ExecutorEvents
from slipstream.services.context import Context
from slipstream.store.engine import attempts, workers
from slipstream.store.postgres.db import Session, to_json
from slipstream.store.postgres.events import log_changes

log = structlog.get_logger()

RESEND_SECONDS, RESEND_SECONDS_AT_MOST = 5, 120
_UNDER_ANOTHER_KEY = to_json(
    PodConfig(
        problem="this version's executor_config was encrypted with another key than the server's. Start the "
        "server with that key, or use the newest code"
    )
)


class RemoteAttempts:
    def __init__(self, context: Context, session: Session, engine: Engine, wake: Callable[[], None]) -> None:
        self._context, self._session, self._engine = context, session, engine
        self._lease = context.settings.remote.lease_seconds
        # For each unclaimed attempt, this has the time of its next resend and the current backoff.
        self._resends: dict[str, tuple[float, float]] = {}
        # How long a worker has been silent is measured on this process's monotonic clock, so that neither a
        # clock jump nor an outage of the servers shortens a lease.
        self._last_seen: dict[str, tuple[datetime | None, float]] = {}
        self._has_any = True  # whether any remote attempts or workers may exist
        self.is_due = True
        self.slots: dict[SlotGroup, int] = {}
        self.workers = 0
        self._wake = wake
        self.executors = {
            name: ExecutorEvents(context, name, self._resends, self.request_reconcile)
            for name in context.settings.executors
            if name != "local"
        }

    @property
    def troubles(self) -> dict[ExecutorName, str]:
        return {name: events.trouble for name, events in self.executors.items() if events.trouble}

    def start(self, tasks: asyncio.TaskGroup) -> None:
        for executor_events in self.executors.values():
            tasks.create_task(executor_events.run())

    def request_reconcile(self) -> None:
        if self.executors or self._has_any:
            self.is_due = True
            self._wake()

    def submit(self, run: Run, job: TaskJob, *, is_repeat: bool = False) -> None:
        """Send a job to the executor that its task uses, which may be the local one."""
        task, slot_group = run.graph.tasks[job.task.task_id], self._engine.slot_group_of(run, job.id)
        if slot_group.executor == "local":
            self._context.runner.submit(job)
            return
        pause = min(2 * self._resends[job.id][1], RESEND_SECONDS_AT_MOST) if job.id in self._resends else 0
        self._resends[job.id] = (time.monotonic() + (pause or RESEND_SECONDS), pause or RESEND_SECONDS)
        launch_request = LaunchRequest(
            attempt=job.id,
            queue=slot_group.queue,
            executor_config=self._executor_config(task) if slot_group == CLUSTER else "{}",
            token=token_for(self._context, job.id) if slot_group == CLUSTER else "",
            dag_id=run.info.dag_id,
            run_id=run.info.run_id,
            task_id=task.task_id,
            map_index=job.task.map_index,
            try_number=job.task.try_number,
            is_repeat=is_repeat,
        )
        if remote_executor := self.executors[slot_group.executor].remote_executor:
            remote_executor.send(launch_request)

    def _executor_config(self, task: TaskSpec) -> str:
        if task.executor_config == "{}":
            return task.executor_config
        return self._context.cipher.unseal(task.executor_config) or _UNDER_ANOTHER_KEY

    async def look(self, supervisor_snapshot: SupervisorSnapshot | None) -> None:
        self.is_due = False
        # Attempts are read before workers, since a worker renews its lease before it claims an attempt. So
        # the worker of every claimed attempt is in the second read.
        began, live = time.monotonic(), await workers.remote_attempts(self._session)
        known = {worker.id: worker for worker in await workers.all_workers(self._session)}
        self._has_any = bool(live or known)
        expired = self._expired_workers(began, {one.worker: None for one in live if one.worker} | dict(known))
        await self._end(
            [one for one in live if one.worker in expired or (one.overruled and not one.worker)], known
        )
        for key in expired & known.keys():
            await self._forget(known.pop(key))
        await self._resend([one for one in live if not (one.worker or one.overruled)], supervisor_snapshot)
        for executor_events in self.executors.values():
            if executor_events.remote_executor:
                executor_events.remote_executor.keep_only({one.id for one in live})
        self._count_slots(list(known.values()))

    async def announce_troubles(self, before: Collection[ExecutorName]) -> None:
        changes = [
            about("worker", SCHEDULER, "mended" if name in before else "troubled", name.title())
            for name in self.troubles.keys() ^ set(before)
        ]
        await log_changes(self._session, changes)

    def _expired_workers(self, now: float, candidates: dict[str, workers.Worker | None]) -> set[str]:
        before, self._last_seen = self._last_seen, {}
        for key, worker in candidates.items():
            seen_at = worker.seen_at if worker else None
            is_same = key in before and before[key][0] == seen_at
            self._last_seen[key] = before[key] if is_same else (seen_at, time.monotonic())
        return {key for key, (_, since) in self._last_seen.items() if now - since > self._lease}

    async def _end(self, ended: list[workers.RemoteAttempt], known: dict[str, workers.Worker]) -> None:
        if not ended:
            return
        async with self._session.transaction():
            # With the rows locked, a worker that comes back now either keeps its attempts, or learns that
            # they have ended when its renewal goes through.
            seen = await workers.lock_workers(self._session, {one.worker for one in ended})
            outcomes = [
                (one.id, self._lost_outcome(one, known.get(one.worker)))
                for one in ended
                if not one.worker or seen.get(one.worker) == self._last_seen[one.worker][0]
            ]
            await attempts.write_outcomes(self._session, outcomes, self._context.now())

    def _lost_outcome(self, attempt: workers.RemoteAttempt, worker: workers.Worker | None) -> Outcome:
        error = f"lost: its worker{f' {worker.name}' if worker else ''} was silent for {self._lease:g} s"
        return Outcome(
            state="failed", error=f"{error} ({attempt.status_message})" if attempt.status_message else error
        )

    async def _forget(self, worker: workers.Worker) -> None:
        if await workers.forget_worker(self._session, worker.id, worker.seen_at) and worker.queues:
            log.warning("a worker is lost", worker=worker.name)
            await log_changes(self._session, [about("worker", SCHEDULER, "lost", worker.name)])

    async def _resend(
        self, unclaimed: list[workers.RemoteAttempt], supervisor_snapshot: SupervisorSnapshot | None
    ) -> None:
        for claimed in self._resends.keys() - {one.id for one in unclaimed}:
            del self._resends[claimed]
        for attempt in unclaimed:
            run = self._engine.runs.get(attempt.run)
            live = run.attempts.get(attempt.id) if run else None
            if (
                not (run and live and live.instance)
                or self._resends.get(attempt.id, (0, 0))[0] > time.monotonic()
            ):
                continue
            # A server that was configured with other executors may have launched the attempt.
            if self._engine.slot_group_of(run, attempt.id).executor != "local" or (
                supervisor_snapshot
                and await workers.claim(
                    self._session,
                    attempt.id,
                    supervisor_snapshot.home,
                    supervisor_snapshot.supervisor,
                    None,
                    self._context.now(),
                )
            ):
                self.submit(run, task_job(run, live.instance, attempt.id), is_repeat=True)

    def _count_slots(self, present: list[workers.Worker]) -> None:
        self.workers = sum(worker.executor == "celery" for worker in present)
        slots = Counter({CLUSTER: self._context.settings.remote.max_pods})
        for worker in present:
            slots.update({SlotGroup("celery", queue): worker.slots for queue in worker.queues})
        usable = {
            name
            for name, executor_events in self.executors.items()
            if executor_events.remote_executor and not executor_events.trouble
        }
        counted = {slot_group: count for slot_group, count in slots.items() if slot_group.executor in usable}
        if counted != self.slots:
            self.slots = counted
            self._engine.dispatcher.set_slot_groups(counted)
