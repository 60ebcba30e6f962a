"""Decides which ready task gets the next free slot.

Within a DAG, concurrency keys take turns. Within a key the order is by the run's priority, and then
Airflow's: by total priority weight, then by date. Between DAGs, only the weight that authors set explicitly
counts. After that, the DAG with the fewest running tasks goes first, so that a long or backlogged DAG starves
no other. Backfills come after everything else.

A task that is next in order but needs more pool slots than are free reserves the pool until it fits. A task
that counted against limits while it was deferred goes first when it resumes, and so keeps its place. Each
slot group has its own slots, so a full group does not delay the others.
"""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Flag, IntEnum, auto
from typing import NamedTuple

from slipstream.core.dag.dialects import DIALECT_DEFAULTS, Dialect
from slipstream.core.dag.spec import TaskSpec
from slipstream.core.reasons import Reason
from slipstream.core.scheduling.instances import Instance
from slipstream.core.scheduling.run import Run
from slipstream.core.slot_groups import LOCAL, ExecutorName, SlotGroup, slot_group_of
from slipstream.core.states import TaskState

# Once OVERDUE_AFTER tasks have been launched ahead of a waiting DAG, that DAG is overdue. One launch in every
# OVERDUE_EVERY goes to the DAG that is most overdue, whatever the weights.
OVERDUE_AFTER, OVERDUE_EVERY = 16, 4

# The key under which running attempts are counted: a run's key (None for all runs of the DAG) and a task id
# (None for all tasks).
Scope = tuple[int | None, str | None]


class Usage(Flag):
    """The limits that a task instance counts against."""

    NOTHING = 0
    TASK = auto()  # max_active_tis_per_dag and max_active_tis_per_dagrun
    DAG = auto()  # max_active_tasks
    POOL = auto()
    SLOT = auto()  # the slots of its slot group
    ALL = TASK | DAG | POOL | SLOT


def usage_while_deferred(task: TaskSpec, dialect: Dialect) -> Usage:
    """The limits that a deferred task still counts against.

    Users set these limits to bound the work that a task has started in another system and now waits for.
    """
    if task.limited_while_deferred:
        return Usage.TASK | Usage.DAG | Usage.POOL
    has_limit = task.max_active_tis_per_dag is not None or task.max_active_tis_per_dagrun is not None
    return Usage.TASK if has_limit and DIALECT_DEFAULTS[dialect].counts_deferred_instances else Usage.NOTHING


class _Rank(IntEnum):
    FIRST = auto()
    ORDINARY = auto()
    BACKFILL = auto()


class _Entry(NamedTuple):
    rank: _Rank
    negative_priority: int
    negative_weight: int
    date: datetime
    arrival: int
    run: Run
    instance: Instance


# A ready task with its rank and its concurrency key's turn, as a sort key within its DAG.
_Next = tuple[_Rank, int, _Entry]


class _Limits(NamedTuple):
    """The limits that apply to a task.

    Ready tasks with equal limits share a queue, so a limit that is reached costs one check for all of them.
    """

    pausable: bool
    task_limit_scope: Scope
    per_task: tuple[tuple[Scope, int], ...]
    pool: str
    pool_slots: int
    slot_group: SlotGroup


def _limits_of(run: Run, task: TaskSpec, slot_group: SlotGroup) -> _Limits:
    per_task = (
        ((None, task.task_id), task.max_active_tis_per_dag),
        ((run.key, task.task_id), task.max_active_tis_per_dagrun),
    )
    return _Limits(
        pausable=not run.ignores_pause,
        task_limit_scope=(
            None if DIALECT_DEFAULTS[run.info.dialect].task_limit_spans_runs else run.key,
            None,
        ),
        per_task=tuple((scope, most) for scope, most in per_task if most is not None),
        pool=task.pool,
        pool_slots=task.pool_slots,
        slot_group=slot_group,
    )


class Refusal(NamedTuple):
    reason: Reason
    scope: Scope = (None, None)  # for a DAG or task limit, which attempts count against it


# A DAG's best ready task for one slot group, as a sort key. The smallest gets the next slot.
_Candidate = tuple[_Rank, int, int, int, int, str, _Limits]


@dataclass(slots=True)
class _Pool:
    size: float = 0
    exists: bool = False
    used: int = 0
    reserved_for: tuple[str, _Limits | None] | None = None
    waiting: set[str] = field(default_factory=set)  # the DAGs to reconsider when this pool changes

    def refusal(self, dag_id: str, limits: _Limits) -> Reason | None:
        """Why a task may neither start in this pool nor reserve it, or None if it may."""
        if self.size == math.inf:
            return None
        self.waiting.add(dag_id)
        if not self.exists:
            return Reason.POOL_MISSING
        if limits.pool_slots > self.size:
            return Reason.POOL_TOO_SMALL
        if self.reserved_for is None:
            return None if self.used < self.size else Reason.POOL_FULL
        if not self.fits(limits):
            return Reason.POOL_FULL
        return None if self.reserved_for == (dag_id, limits) else Reason.POOL_RESERVED

    def fits(self, limits: _Limits) -> bool:
        return self.used + limits.pool_slots <= self.size


@dataclass(slots=True)
class _Turns:
    """The order in which a DAG's concurrency keys get slots. The key with the smallest turn is next."""

    of_key: dict[str | None, int] = field(default_factory=dict)
    ready: Counter[str | None] = field(default_factory=Counter)
    last_key: str | None = None
    last_turn: int = 0

    def join(self, key: str | None) -> None:
        """A key waits behind all others, except the one that has just had a slot."""
        self.of_key.setdefault(key, self.last_turn - (key != self.last_key))
        self.ready[key] += 1

    def leave(self, key: str | None) -> None:
        self.ready[key] -= 1
        if not self.ready[key]:
            del self.ready[key], self.of_key[key]

    def go_last(self, key: str | None) -> None:
        self.last_key, self.last_turn = key, self.last_turn + 2
        self.of_key[key] = self.last_turn


@dataclass(slots=True)
class _Queue:
    """The ready tasks that have the same limits: a heap for each rank and concurrency key."""

    turns: _Turns
    heaps: dict[tuple[_Rank, str | None], list[_Entry]] = field(default_factory=dict)
    # One item for each of those heaps. Turns only grow, so `first` corrects an item when it comes to the top.
    order: list[tuple[_Rank, int, int, str | None]] = field(default_factory=list)

    def push(self, entry: _Entry) -> None:
        self.turns.join(key := entry.run.concurrency_key)
        if (entry.rank, key) not in self.heaps:
            heapq.heappush(self.order, (entry.rank, self.turns.of_key[key], entry.arrival, key))
        heapq.heappush(self.heaps.setdefault((entry.rank, key), []), entry)

    def first(self) -> _Next | None:
        """The next task that is still ready."""
        while self.order:
            rank, turn, arrival, key = self.order[0]
            entry = self.heaps[rank, key][0]
            if turn != self.turns.of_key[key]:
                heapq.heapreplace(self.order, (rank, self.turns.of_key[key], arrival, key))
            elif entry.run.forgotten or entry.instance.state is not TaskState.SCHEDULED:
                self._pop()
            else:
                return rank, turn, entry
        return None

    def take(self) -> _Entry:
        """Removes the task that `first` has returned, and sends its key to the back."""
        self.turns.go_last(self.order[0][-1])
        return self._pop()

    def _pop(self) -> _Entry:
        rank, _, _, key = self.order[0]
        entry = heapq.heappop(self.heaps[rank, key])
        if not self.heaps[rank, key]:
            del self.heaps[rank, key]
            heapq.heappop(self.order)
        self.turns.leave(key)
        return entry


@dataclass(slots=True)
class _Dag:
    paused: bool = False
    max_active_tasks: int = 16
    last_turn: int = 0
    running: Counter[Scope] = field(default_factory=Counter)
    queues: dict[_Limits, _Queue] = field(default_factory=dict)
    turns: _Turns = field(default_factory=_Turns)

    def refusal(self, limits: _Limits) -> tuple[Reason, Scope] | None:
        if self.paused and limits.pausable:
            return Reason.PAUSED, (None, None)
        if self.running[limits.task_limit_scope] >= self.max_active_tasks:
            return Reason.MAX_ACTIVE_TASKS, limits.task_limit_scope
        for scope, most in limits.per_task:
            if self.running[scope] >= most:
                per_dag = scope[0] is None
                return Reason.MAX_ACTIVE_TIS_PER_DAG if per_dag else Reason.MAX_ACTIVE_TIS_PER_DAGRUN, scope
        return None

    def open_queues(self) -> list[tuple[_Next, _Limits]]:
        """The first task of each queue that the DAG's limits do not hold back."""
        found = []
        for limits, queue in list(self.queues.items()):
            if not (first := queue.first()):
                del self.queues[limits]
            elif not self.refusal(limits):
                found.append((first, limits))
        return found


@dataclass(slots=True)
class _Slots:
    """The slots of one slot group, and each DAG's candidate for the next free one."""

    size: int = 0
    used: int = 0
    launches: int = 0
    candidates: dict[str, _Candidate] = field(default_factory=dict)
    # The value of `launches` when each DAG began to wait, with the longest wait first. DAGs whose candidate
    # belongs to a backfill are left out.
    waiting_since: dict[str, int] = field(default_factory=dict)

    def best_candidate(self) -> _Candidate:
        if self.launches % OVERDUE_EVERY == 0:
            for dag_id, since in itertools.islice(self.waiting_since.items(), 1):
                if self.launches - since >= OVERDUE_AFTER:
                    return self.candidates[dag_id]
        return min(self.candidates.values())


class Dispatcher:
    def __init__(self, slots: int, executors: Sequence[ExecutorName] = ("local",)) -> None:
        """`slots` is the number of tasks that may run on this host."""
        self.slots = slots
        self.used = 0  # in all slot groups together
        self._executors = executors
        self._slot_groups: dict[SlotGroup, _Slots] = defaultdict(_Slots, {LOCAL: _Slots(slots)})
        self._dags: dict[str, _Dag] = {}
        self._pools: dict[str, _Pool] = defaultdict(_Pool, default_pool=_Pool(math.inf, exists=True))
        self._changed: set[str] = set()
        self._clock = itertools.count(1)

    @property
    def used_here(self) -> int:
        return self._slot_groups[LOCAL].used

    def slot_group_of(self, task: TaskSpec | None) -> SlotGroup:
        return slot_group_of(task.executor, task.queue, self._executors) if task else LOCAL

    def size_of(self, slot_group: SlotGroup) -> int:
        return self._slot_groups[slot_group].size

    def set_slot_groups(self, sizes: Mapping[SlotGroup, int]) -> None:
        """Sets the sizes of the slot groups on other hosts."""
        for slot_group in (self._slot_groups.keys() | sizes.keys()) - {LOCAL}:
            self._slot_groups[slot_group].size = sizes.get(slot_group, 0)
        # A task whose slot group is gone would otherwise keep its pool reserved for ever.
        for pool in self._pools.values():
            pool.reserved_for = None
        self._changed.update(self._dags)

    def configure(self, dag_id: str, *, paused: bool, max_active_tasks: int) -> None:
        dag = self._touch(dag_id)
        dag.paused, dag.max_active_tasks = paused, max_active_tasks

    def set_pools(self, sizes: Mapping[str, int]) -> None:
        """Sets the sizes of all pools. A size of -1 means no limit."""
        for name in self._pools.keys() | sizes.keys():
            pool, size = self._pools[name], sizes.get(name, 0)
            pool.size, pool.reserved_for = math.inf if size < 0 else size, None
            pool.exists = name in sizes
        self._changed.update(self._dags)

    def drop(self, run: Run) -> None:
        """Makes sure that a forgotten run's tasks no longer compete for slots or reserve a pool."""
        self._touch(run.info.dag_id)

    def offer(self, run: Run, instance: Instance, *, goes_first: bool = False) -> None:
        task = instance.task
        weight = run.graph.priorities[task.task_id].weight
        rank = _Rank.FIRST if goes_first else _Rank.ORDINARY if run.backfill is None else _Rank.BACKFILL
        entry = _Entry(rank, -run.priority, -weight, run.date, next(self._clock), run, instance)
        limits = _limits_of(run, task, self.slot_group_of(task))
        dag = self._touch(run.info.dag_id)
        if limits not in dag.queues:
            dag.queues[limits] = _Queue(dag.turns)
        dag.queues[limits].push(entry)

    def refusal(self, run: Run, task: TaskSpec) -> Refusal | None:
        """Why `take` would not return this task, even if it were the only one that is ready."""
        dag_id, slot_group, pool = run.info.dag_id, self.slot_group_of(task), self._pools[task.pool]
        limits, slots = _limits_of(run, task, slot_group), self._slot_groups[slot_group]
        if by_dag := self._touch(dag_id).refusal(limits):
            return Refusal(*by_dag)
        if by_pool := pool.refusal(dag_id, limits) or (None if pool.fits(limits) else Reason.POOL_FULL):
            return Refusal(by_pool)
        if slots.used < slots.size:
            return None
        return Refusal(Reason.PARALLELISM if slots.size else Reason.UNSERVED)

    def reservations(self) -> dict[str, str]:
        """Maps each reserved pool to the DAG whose task waits for enough free slots in it."""
        return {name: pool.reserved_for[0] for name, pool in self._pools.items() if pool.reserved_for}

    def assume(
        self, holders: Iterable[tuple[str, int, TaskSpec | None, Usage]], reserved: Mapping[str, str]
    ) -> None:
        """Copies another dispatcher's usage, as (DAG id, run key, task, usage), and its reservations."""
        for dag_id, run_key, task, usage in holders:
            self._count(dag_id, run_key, task, usage, 1)
        for name, dag_id in reserved.items():
            self._pools[name].reserved_for = (dag_id, None)

    def take(self) -> tuple[Run, Instance] | None:
        """Returns the next task to start, and counts it against its slot group, pool and limits."""
        while candidate := self._next_candidate():
            *_, dag_id, limits = candidate
            dag, pool = self._touch(dag_id), self._pools[limits.pool]
            if not pool.fits(limits):
                pool.reserved_for = (dag_id, limits)
                self._pool_changed(pool)
                continue
            entry = dag.queues[limits].take()
            pool.reserved_for, dag.last_turn = None, next(self._clock)
            slots = self._slot_groups[limits.slot_group]
            slots.launches += 1
            slots.waiting_since.pop(dag_id, None)
            self.acquire(entry.run, entry.instance.task)
            return entry.run, entry.instance
        return None

    def _next_candidate(self) -> _Candidate | None:
        if not (with_room := [slots for slots in self._slot_groups.values() if slots.used < slots.size]):
            return None
        while self._changed:
            self._update_candidates(self._changed.pop())
        return min((slots.best_candidate() for slots in with_room if slots.candidates), default=None)

    def acquire(self, run: Run, task: TaskSpec | None, usage: Usage = Usage.ALL) -> None:
        self._count(run.info.dag_id, run.key, task, usage, 1)

    def release(self, run: Run, task: TaskSpec | None, usage: Usage = Usage.ALL) -> None:
        self._count(run.info.dag_id, run.key, task, usage, -1)

    def _count(self, dag_id: str, run_key: int, task: TaskSpec | None, usage: Usage, change: int) -> None:
        if Usage.SLOT in usage:
            self.used += change
            self._slot_groups[self.slot_group_of(task)].used += change
        task_ids: list[str | None] = [None] if Usage.DAG in usage else []
        if task and Usage.TASK in usage:
            task_ids.append(task.task_id)
        running = self._touch(dag_id).running
        for scope in itertools.product((None, run_key), task_ids):
            running[scope] += change
            if not running[scope]:
                del running[scope]
        if task and Usage.POOL in usage:
            pool = self._pools[task.pool]
            pool.used += change * task.pool_slots
            self._pool_changed(pool)

    def _pool_changed(self, pool: _Pool) -> None:
        self._changed |= pool.waiting
        pool.waiting.clear()

    def _touch(self, dag_id: str) -> _Dag:
        self._changed.add(dag_id)
        if dag_id not in self._dags:
            self._dags[dag_id] = _Dag()
        return self._dags[dag_id]

    def _update_candidates(self, dag_id: str) -> None:
        dag = self._dags[dag_id]
        ready = dag.open_queues()
        for pool in self._pools.values():
            holder, wanted = pool.reserved_for or (None, None)
            if holder == dag_id and all(limits != wanted for _, limits in ready):
                pool.reserved_for = None
                self._pool_changed(pool)
        admitted: dict[SlotGroup, list[tuple[_Next, _Limits]]] = {group: [] for group in self._slot_groups}
        for first, limits in ready:
            if not self._pools[limits.pool].refusal(dag_id, limits):
                admitted.setdefault(limits.slot_group, []).append((first, limits))
        for slot_group, of_group in admitted.items():
            self._set_candidate(self._slot_groups[slot_group], dag_id, of_group)

    def _set_candidate(self, slots: _Slots, dag_id: str, admitted: list[tuple[_Next, _Limits]]) -> None:
        if not admitted:
            slots.candidates.pop(dag_id, None)
            slots.waiting_since.pop(dag_id, None)
            return
        dag = self._dags[dag_id]
        (_, _, best), limits = min(admitted)
        asked = best.run.graph.priorities[best.instance.task.task_id].asked
        running = dag.running[None, None]
        if best.rank is _Rank.BACKFILL:
            slots.waiting_since.pop(dag_id, None)
        else:
            slots.waiting_since.setdefault(dag_id, slots.launches)
        slots.candidates[dag_id] = (best.rank, -asked, running, dag.last_turn, best.arrival, dag_id, limits)
