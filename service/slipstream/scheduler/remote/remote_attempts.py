"""The leader's handling of remote attempts: it sends them until they are claimed, and counts slots."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection

from slipstream.common.host import this_host
from slipstream.core.dag.spec import TaskSpec
from slipstream.core.scheduling.engine import Engine, task_job
from slipstream.core.scheduling.run import Run
from slipstream.core.slot_groups import CLUSTER, ExecutorName, SlotGroup
from slipstream.executors.base import SupervisorSnapshot
from slipstream.executors.remote_executor import LaunchRequest
from slipstream.protocol.events import SCHEDULER, about
from slipstream.protocol.jobs import Outcome, TaskJob
from slipstream.protocol.pods import PodConfig
from slipstream.scheduler.attempt_endings import record_outcomes
from slipstream.scheduler.remote.attempt_tokens import token_for
from slipstream.scheduler.remote.executor_events import ExecutorEvents
from slipstream.scheduler.remote.worker_leases import WorkerLeases
from slipstream.services.context import Context
from slipstream.store.engine import workers
from slipstream.store.postgres.db import Session, to_json
from slipstream.store.postgres.events import log_changes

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
        self._leases = WorkerLeases(context, session)
        # For each unclaimed attempt, this has the time of its next resend and the current backoff.
        self._resends: dict[str, tuple[float, float]] = {}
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
        present = await self._leases.expire(live, known, began)
        # No worker can claim an attempt that was cleared or marked, so none would report its end.
        if withdrawn := {one.id: Outcome(state="failed") for one in live if one.overruled and not one.worker}:
            await record_outcomes(self._context, self._session, withdrawn)
        await self._resend([one for one in live if not (one.worker or one.overruled)], supervisor_snapshot)
        for executor_events in self.executors.values():
            if executor_events.remote_executor:
                executor_events.remote_executor.keep_only({one.id for one in live})
        self._count_slots(present)

    async def announce_troubles(self, before: Collection[ExecutorName]) -> None:
        changes = [
            about("worker", SCHEDULER, "mended" if name in before else "troubled", name.title())
            for name in self.troubles.keys() ^ set(before)
        ]
        await log_changes(self._session, changes)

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
                    this_host(),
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
