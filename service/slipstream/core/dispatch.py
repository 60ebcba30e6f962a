"""Which ready task gets the next free slot.

Within a DAG the order is Airflow's: by total priority weight, then by date. Between DAGs only the
weight that authors asked for counts, and after it the DAG with the fewest running tasks goes first,
so that a long or a backlogged DAG starves no other. Backfills come behind everything else.
"""

import heapq
import itertools
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from slipstream.core.dialects import HABITS
from slipstream.core.run import Instance, Run
from slipstream.core.states import TaskState

# What an attempt is counted under: (a run's key or None for all runs, a task id or None for all tasks).
Scope = tuple[int | None, str | None]


class _Entry(NamedTuple):
    is_backfill: bool
    negative_weight: int
    date: datetime
    arrival: int
    run: Run
    instance: Instance


class _Limits(NamedTuple):
    """Ready tasks that the same limits hold back wait together, so a full limit costs one check."""

    pausable: bool
    task_limit_scope: Scope
    per_task: tuple[tuple[Scope, int], ...]


@dataclass(slots=True)
class _Dag:
    paused: bool = False
    max_active_tasks: int = 16
    last_turn: int = 0
    running: Counter[Scope] = field(default_factory=Counter)
    queues: dict[_Limits, list[_Entry]] = field(default_factory=dict)

    def has_room(self, limits: _Limits) -> bool:
        return (
            not (self.paused and limits.pausable)
            and self.running[limits.task_limit_scope] < self.max_active_tasks
            and all(self.running[scope] < most for scope, most in limits.per_task)
        )

    def best_queue(self) -> list[_Entry] | None:
        for limits, queue in list(self.queues.items()):
            while queue and (queue[0].run.forgotten or queue[0].instance.state is not TaskState.SCHEDULED):
                heapq.heappop(queue)
            if not queue:
                del self.queues[limits]
        open_queues = (queue for limits, queue in self.queues.items() if self.has_room(limits))
        return min(open_queues, key=lambda queue: queue[0], default=None)


class Dispatcher:
    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.used = 0
        self._dags: dict[str, _Dag] = {}
        self._changed: set[str] = set()
        self._bids: dict[str, tuple[bool, int, int, int, int, str]] = {}
        self._clock = itertools.count(1)

    def configure(self, dag_id: str, *, paused: bool, max_active_tasks: int) -> None:
        dag = self._touch(dag_id)
        dag.paused, dag.max_active_tasks = paused, max_active_tasks

    def offer(self, run: Run, instance: Instance) -> None:
        task = instance.task
        per_task = (
            ((None, task.task_id), task.max_active_tis_per_dag),
            ((run.key, task.task_id), task.max_active_tis_per_dagrun),
        )
        limits = _Limits(
            pausable=not run.ignores_pause,
            task_limit_scope=(None if HABITS[run.info.dialect].task_limit_spans_runs else run.key, None),
            per_task=tuple((scope, most) for scope, most in per_task if most is not None),
        )
        weight = run.graph.priorities[task.task_id].weight
        entry = _Entry(run.backfill is not None, -weight, run.date, next(self._clock), run, instance)
        heapq.heappush(self._touch(run.info.dag_id).queues.setdefault(limits, []), entry)

    def take(self) -> tuple[Run, Instance] | None:
        """The next task to start, which now holds a slot."""
        while self.used < self.slots:
            while self._changed:
                self._bid(self._changed.pop())
            if not self._bids:
                break
            dag = self._touch(min(self._bids.values())[-1])
            if queue := dag.best_queue():
                entry = heapq.heappop(queue)
                dag.last_turn = next(self._clock)
                self.hold(entry.run, entry.instance.task.task_id)
                return entry.run, entry.instance
        return None

    def hold(self, run: Run, task_id: str) -> None:
        self._count(run, task_id, 1)

    def release(self, run: Run, task_id: str) -> None:
        self._count(run, task_id, -1)

    def _count(self, run: Run, task_id: str, change: int) -> None:
        self.used += change
        running = self._touch(run.info.dag_id).running
        for scope in itertools.product((None, run.key), (None, task_id)):
            running[scope] += change
            if not running[scope]:
                del running[scope]

    def _touch(self, dag_id: str) -> _Dag:
        self._changed.add(dag_id)
        if dag_id not in self._dags:
            self._dags[dag_id] = _Dag()
        return self._dags[dag_id]

    def _bid(self, dag_id: str) -> None:
        dag = self._dags[dag_id]
        if queue := dag.best_queue():
            best = queue[0]
            asked = best.run.graph.priorities[best.instance.task.task_id].asked
            running = dag.running[None, None]
            self._bids[dag_id] = (best.is_backfill, -asked, running, dag.last_turn, best.arrival, dag_id)
        else:
            self._bids.pop(dag_id, None)
