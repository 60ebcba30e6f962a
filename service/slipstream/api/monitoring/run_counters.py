"""The counters and histograms of the runs and tasks that have ended, computed from the event log."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from slipstream.store.postgres import events
from slipstream.store.postgres.db import Db
from slipstream.store.reads import metrics

LABELS_AT_MOST = 1_000  # of DAGs, and of pools
OTHER_DAGS = "~"
EVENTS_AT_MOST = 100_000  # counted in one scrape
BOUNDS = [0.1, 0.5, 1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400]


@dataclass
class Durations:
    buckets: Counter[int] = field(default_factory=Counter)  # by index in BOUNDS, and one beyond
    seconds: float = 0


class Totals:
    """Counts the runs and tasks that have ended, on any server, since this one started.

    Each event is counted once.
    """

    def __init__(self, position: int) -> None:
        self._position = position
        self.lock = asyncio.Lock()
        self.dags: list[str] = []
        self.counts = Counter[tuple[str, str, str]]()  # by type, state and DAG
        self.durations = {
            (kind, state): Durations() for kind in ("run", "task") for state in ("success", "failed")
        }

    async def catch_up(self, db: Db) -> None:
        self.dags = [*await metrics.live_dags(db, LABELS_AT_MOST), OTHER_DAGS]
        until = min(await events.last_event_id(db), self._position + EVENTS_AT_MOST)
        rows = await metrics.endings_between(db, self._position, until, BOUNDS)
        self._position, named = until, set(self.dags)
        self.counts = Counter({key: count for key, count in self.counts.items() if key[2] in named})
        for kind, dag_id, state, count, seconds, bucket in rows:
            self.counts[kind, state, dag_id if dag_id in named else OTHER_DAGS] += count
            if seconds is not None:
                durations = self.durations[kind, "success" if state == "success" else "failed"]
                durations.buckets[bucket] += count
                durations.seconds += seconds
