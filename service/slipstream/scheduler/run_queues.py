"""Keeps a `RunQueue` in memory for each DAG that has queued runs with a concurrency key or a priority.

The queue is read once, and then follows the event log. Other runs stay in the database, however many there
are: only the earliest are added. So a DAG that uses neither keys nor priorities has no queue here.
"""

from dataclasses import dataclass, field
from datetime import datetime

from slipstream.core.scheduling.admission import RunQueue
from slipstream.core.scheduling.engine import Engine
from slipstream.store.engine import run_queues
from slipstream.store.postgres.db import Session

RUNS_PER_READ = 5000  # so that other DAGs go on while a long queue is read


@dataclass
class _Copy:
    queue: RunQueue
    read_up_to: int | None = 0  # a run's key, or None once all are read
    to_read: set[int] = field(default_factory=set)


class RunQueues:
    def __init__(self, session: Session, engine: Engine) -> None:
        self._session, self._engine = session, engine
        self._copies: dict[str, _Copy] = {}

    def may_be_queued(self, dag_id: str, run: int) -> None:
        if copy := self._copies.get(dag_id):
            copy.to_read.add(run)

    def not_queued(self, dag_id: str, run: int) -> None:
        if copy := self._copies.get(dag_id):
            copy.queue.discard(run)

    def drop(self, dag_id: str) -> None:
        self._copies.pop(dag_id, None)

    async def up_to_date(self, dag_id: str, head: run_queues.Head, now: datetime) -> RunQueue | None:
        """Returns None if a part of the queue is still to be read, which takes another call."""
        copy = self._copies.get(dag_id)
        if not copy or not (copy.queue or copy.to_read or copy.read_up_to):
            active_keys = (run.concurrency_key for run in self._engine.runs_of(dag_id))
            copy = self._copies[dag_id] = _Copy(RunQueue(active_keys))
        found = [run_queues.Queued(candidate, now) for candidate in head.due]
        if copy.read_up_to is not None:
            page = await run_queues.in_turns_after(self._session, dag_id, copy.read_up_to, RUNS_PER_READ)
            copy.read_up_to = page[-1].candidate.key if len(page) == RUNS_PER_READ else None
            found += page
        if copy.to_read:
            found += await run_queues.in_turns_among(self._session, copy.to_read)
            copy.to_read.clear()
        for candidate, not_before in found:
            # A run that was cleared stays in the engine until its tasks are gone, and is read again then.
            if candidate.key not in self._engine.runs:
                copy.queue.add(candidate, not_before, now)
        return copy.queue if copy.read_up_to is None else None
