"""Notices that a worker is lost, because it has not renewed its lease, and ends its attempts."""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime

import structlog

from slipstream.protocol.events import SCHEDULER, about
from slipstream.scheduler.attempt_endings import record_lost
from slipstream.services.context import Context
from slipstream.store.engine import workers
from slipstream.store.engine.workers import RemoteAttempt, Worker
from slipstream.store.postgres.db import Session
from slipstream.store.postgres.events import log_changes

log = structlog.get_logger()


class WorkerLeases:
    def __init__(self, context: Context, session: Session) -> None:
        self._context, self._session = context, session
        self._lease = context.settings.remote.lease_seconds
        # How long a worker has been silent is measured on this process's monotonic clock, so that neither a
        # clock jump nor an outage of the servers shortens a lease.
        self._last_seen: dict[str, tuple[datetime | None, float]] = {}

    async def expire(
        self, live: Sequence[RemoteAttempt], known: Mapping[str, Worker], read_at: float
    ) -> list[Worker]:
        """Ends the attempts of the workers whose leases have run out, and returns the other workers."""
        renewals: dict[str, datetime | None] = {one.worker: None for one in live if one.worker}
        renewals |= {key: worker.seen_at for key, worker in known.items()}
        before, self._last_seen = self._last_seen, {}
        for key, seen_at in renewals.items():
            is_same = key in before and before[key][0] == seen_at
            self._last_seen[key] = before[key] if is_same else (seen_at, time.monotonic())
        expired = {key for key, (_, since) in self._last_seen.items() if read_at - since > self._lease}
        if lost := [one for one in live if one.worker in expired]:
            await self._end(lost, known)
        for key in expired & known.keys():
            await self._forget(known[key])
        return [worker for key, worker in known.items() if key not in expired]

    async def _end(self, lost: Sequence[RemoteAttempt], known: Mapping[str, Worker]) -> None:
        async with self._session.transaction():
            # With the rows locked, a worker that comes back now either keeps its attempts, or learns that
            # they have ended when its renewal goes through.
            seen = await workers.lock_workers(self._session, {one.worker for one in lost})
            causes = {
                one.id: self._cause(one, known.get(one.worker))
                for one in lost
                if seen.get(one.worker) == self._last_seen[one.worker][0]
            }
            await record_lost(self._context, self._session, causes)

    def _cause(self, attempt: RemoteAttempt, worker: Worker | None) -> str:
        cause = f"lost: its worker{f' {worker.name}' if worker else ''} was silent for {self._lease:g} s"
        return f"{cause} ({attempt.status_message})" if attempt.status_message else cause

    async def _forget(self, worker: Worker) -> None:
        if await workers.forget_worker(self._session, worker.id, worker.seen_at) and worker.queues:
            log.warning("a worker is lost", worker=worker.name)
            await log_changes(self._session, [about("worker", SCHEDULER, "lost", worker.name)])
