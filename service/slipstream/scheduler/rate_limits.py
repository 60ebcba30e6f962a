"""Counts the starts of each DAG that has a `run_rate_limit`."""

from collections.abc import Callable
from datetime import datetime, timedelta

from slipstream.core.dag.dag import Dag
from slipstream.core.scheduling.admission import UNLIMITED, next_start, starts_allowed
from slipstream.store.engine import run_queues
from slipstream.store.postgres.db import Session


class RateLimits:
    def __init__(self, session: Session, check_again_at: Callable[[str, datetime], None]) -> None:
        self._session, self._check_again_at = session, check_again_at
        self._starts: dict[str, list[datetime]] = {}

    def forget(self, dag_id: str) -> None:
        self._starts.pop(dag_id, None)

    async def allowed(self, dag: Dag, now: datetime) -> int:
        """How many runs the DAG may start now. If none, it is checked again as soon as one may."""
        if not (limit := dag.spec.run_rate_limit):
            return UNLIMITED
        if dag.dag_id not in self._starts:
            self._starts[dag.dag_id] = await run_queues.latest_starts(self._session, dag.dag_id, limit.starts)
        starts = self._starts[dag.dag_id]
        if not (allowed := starts_allowed(limit, starts, now)):
            self._check_again_at(dag.dag_id, next_start(limit, starts))
        return allowed

    async def record(self, dag: Dag, count: int, now: datetime) -> None:
        """Call this before the starts are committed, so that no crash can exceed a limit."""
        if limit := dag.spec.run_rate_limit:
            expired = now - timedelta(seconds=limit.seconds)
            await run_queues.record_starts(self._session, dag.dag_id, count, now, expired)
            starts = self._starts[dag.dag_id]
            starts += [now] * count
            del starts[: -limit.starts]
            await self.allowed(dag, now)
