"""The scheduling engine, which keeps all active runs in memory.

The leader loop tells it what has happened. It returns what to write to the database and which jobs to start.
"""

import heapq
import itertools
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime

from msgspec import Struct, json
from msgspec.structs import replace

from slipstream.core.dag.spec import CallbackKind
from slipstream.core.reasons import Reason
from slipstream.core.scheduling.dispatch import Dispatcher, Usage, usage_while_deferred
from slipstream.core.scheduling.instances import Instance, LiveAttemptState, Scope
from slipstream.core.scheduling.outcomes import Attempt, result_of
from slipstream.core.scheduling.run import Run
from slipstream.core.slot_groups import LOCAL, ExecutorName, SlotGroup
from slipstream.core.states import RunState, TaskState
from slipstream.core.waits import ForTrigger
from slipstream.protocol.endings import Ending
from slipstream.protocol.events import AttemptResult
from slipstream.protocol.jobs import Outcome, RunInfo, TaskJob, TryInfo

TRIGGERS_AT_ONCE, TRIGGERS_PER_DAG = 512, 256  # each running trigger is a process
# A conf of up to this length is sent with every job. A longer one goes only to the tasks that read it.
CARRIED_CONF = 1 << 16

_SMALL_XCOMS = 1 << 14


class Move(Struct, omit_defaults=True):
    """One task instance's change of state, as it is written to the database."""

    instance: int
    was: TaskState | None
    state: TaskState | None
    try_number: int
    attempt: str | None = None
    error: str | None = None
    executor: ExecutorName | None = None  # None if the attempt runs on this host
    brief: str | None = None  # for a remote attempt, the `TryInfo` as JSON, for the worker that claims it


class Success(Struct):
    """A fast-path success, which is stored in the same write as the moves that follow from it."""

    instance: int
    attempt: str
    ended_at: datetime
    xcoms: dict[str, str]
    skips: Sequence[str]
    told_length: int | None
    rendered: str | None
    map_label: str | None
    pid: int | None = None


class RunWrite(Struct, omit_defaults=True):
    """One run's changes. They are committed together, and only if the run's revision is unchanged."""

    run: int
    revision: int
    moves: list[Move]
    successes: Sequence[Success] = ()  # fast-path successes, not yet stored, from which the moves follow
    repeats: bool = False  # some instance in `moves` has been tried before
    started: bool = False
    state: RunState | None = None
    callback: CallbackKind | None = None
    ending: Ending | None = None  # added by the leader loop, since the errors are only in the database


class Decision(Struct):
    run: Run
    write: RunWrite
    jobs: list[TaskJob]  # to start once the write is committed
    waiting: list[Instance]  # the instances that have just begun to wait


class Engine:
    def __init__(
        self, slots: int, new_attempt_id: Callable[[], str], executors: Sequence[ExecutorName] = ("local",)
    ) -> None:
        self.dispatcher = Dispatcher(slots, executors)
        self.runs: dict[int, Run] = {}
        self._by_dag: dict[str, set[Run]] = {}
        self._by_attempt: dict[str, Run] = {}
        self._touched: dict[Run, None] = {}
        self._successes: dict[Run, list[Success]] = {}
        self._timers: list[tuple[datetime, int, Run, Instance]] = []
        self._timers_kept = 0
        self._triggers: dict[str, deque[tuple[Run, Instance]]] = {}  # by DAG
        self.watching = Counter[str]()
        # The limits that deferred instances still count against.
        self._deferred_usage: dict[Run, dict[Instance, Usage]] = {}
        self._deadlines: dict[Run, datetime] = {}
        self._order = itertools.count()
        self._new_attempt_id = new_attempt_id

    def runs_of(self, dag_id: str) -> Collection[Run]:
        return self._by_dag.get(dag_id, ())

    def slot_group_of(self, run: Run, attempt: str) -> SlotGroup:
        """Where an attempt runs. A trigger runs on the server's host, even if its task runs elsewhere."""
        live = run.attempts[attempt]
        return (
            LOCAL if live.watching or not live.instance else self.dispatcher.slot_group_of(live.instance.task)
        )

    def adopt(self, run: Run) -> None:
        """Adds a run as it is stored. A run that is not running is kept only for its live attempts."""
        self.forget(run.key)
        self.runs[run.key] = run
        self._by_dag.setdefault(run.info.dag_id, set()).add(run)
        self._touched[run] = None
        for attempt, live in run.attempts.items():
            self._by_attempt[attempt] = run
            self._acquire(run, live)
        if run.deadline:
            self._deadlines[run] = run.deadline
        if run.info.state is RunState.RUNNING:
            run.begin()
            for instance in run.all_instances():
                self._keep_limits(run, instance)

    def start(self, run: Run, now: datetime) -> None:
        run.move_to(RunState.RUNNING, now)
        self.adopt(run)

    def requeue(self, run: Run) -> None:
        run.move_to(RunState.QUEUED)
        self._touched[run] = None

    def suspend(self, run: Run) -> None:
        """Stops making decisions for a run. Its attempts keep their slots until it is adopted again."""
        run.forgotten = True
        self._touched.pop(run, None)
        self.dispatcher.drop(run)

    def forget(self, key: int) -> None:
        if run := self.runs.pop(key, None):
            self.suspend(run)
            self._by_dag[run.info.dag_id].remove(run)
            self._deadlines.pop(run, None)
            for attempt in run.attempts:
                self._release(run, attempt)
            for instance, usage in self._deferred_usage.pop(run, {}).items():
                self.dispatcher.release(run, instance.task, usage)

    def _keep_limits(self, run: Run, instance: Instance) -> None:
        if instance.state is not TaskState.DEFERRED or instance in self._deferred_usage.get(run, ()):
            return
        if usage := usage_while_deferred(instance.task, run.info.dialect):
            self._deferred_usage.setdefault(run, {})[instance] = usage
            self.dispatcher.acquire(run, instance.task, usage)

    def _release_limits(self, run: Run, instance: Instance) -> bool:
        """Releases the limits that an instance used while deferred. Returns False if it used none."""
        if usage := self._deferred_usage.get(run, {}).pop(instance, None):
            self.dispatcher.release(run, instance.task, usage)
        return bool(usage)

    def _acquire(self, run: Run, live: LiveAttemptState) -> None:
        if live.watching:
            self.watching[run.info.dag_id] += 1
        else:
            self.dispatcher.acquire(run, live.instance.task if live.instance else None)

    def _release(self, run: Run, attempt: str) -> None:
        del self._by_attempt[attempt]
        if (live := run.attempts[attempt]).watching:
            self.watching[run.info.dag_id] -= 1
        else:
            self.dispatcher.release(run, live.instance.task if live.instance else None)

    def attempt_claimed(self, attempt: str) -> None:
        if run := self._by_attempt.get(attempt):
            run.attempt_claimed(attempt)

    def attempt_ended(self, attempt: str, result: AttemptResult) -> None:
        """Applies an attempt's committed outcome. It does nothing if the run was loaded after that commit."""
        if run := self._by_attempt.get(attempt):
            instance = run.attempts[attempt].instance
            self._release(run, attempt)
            run.attempt_ended(attempt, result)
            if instance and run.info.state is RunState.RUNNING:
                self._release_limits(run, instance)  # it still has them if that attempt ran its trigger
                self._keep_limits(run, instance)
            self._touched[run] = None

    def succeed(self, attempt: str, outcome: Outcome) -> Run | None:
        """Applies an outcome that is not stored yet, so that the next decision writes it.

        Returns the run, or None if the outcome cannot take the fast path.
        """
        run = self._by_attempt.get(attempt)
        if not run or run.forgotten or run.info.state is not RunState.RUNNING:
            return None
        instance = run.attempts[attempt].instance
        if not (instance and instance.state is TaskState.RUNNING and outcome.ended_at):
            return None
        live = Attempt(attempt, instance.task, instance.state, instance.try_number, instance.max_tries)
        result = result_of(live, outcome, outcome.ended_at)
        # The task may have pushed its value itself, which only the database knows.
        if not is_fast_path_success(outcome) or (result.length is None and run.is_mapped_over(instance)):
            return None
        self._successes.setdefault(run, []).append(
            Success(
                *(instance.key, attempt, outcome.ended_at, outcome.xcoms, result.skips, result.length),
                *(outcome.rendered, outcome.map_label, outcome.pid),
            )
        )
        self.attempt_ended(attempt, result)
        return run

    def wake(self, run: Run, instance: Instance) -> None:
        if not run.forgotten:
            run.wake(instance)
            self._touched[run] = None

    def failing_fast(self) -> list[Run]:
        """Runs whose remaining tasks have to be stopped before anything more is decided."""
        return [run for run in self._touched if run.must_fail_fast]

    def next_resize(self) -> tuple[Run, Scope] | None:
        """The next scope of mapped tasks whose instances must be created or removed in the database."""
        return next(((run, run.to_resize.pop()) for run in self._touched if run.to_resize), None)

    def resized(self, run: Run, scope: Scope, stored: Mapping[tuple[str, int], tuple[int, int]]) -> None:
        for instance in scope.surplus():
            self._release_limits(run, instance)
        run.resized(scope, stored)
        self._touched[run] = None

    def past_looked_up(self, run: Run, instance: Instance, *, met: bool) -> None:
        run.past_looked_up(instance, met=met)
        self._touched[run] = None

    @property
    def has_changes(self) -> bool:
        return bool(self._touched)

    def overdue(self, now: datetime) -> list[Run]:
        return [run for run, deadline in self._deadlines.items() if deadline <= now]

    def next_alarm(self) -> datetime | None:
        return min([*self._deadlines.values(), *(timer[0] for timer in self._timers[:1])], default=None)

    def decide(self, now: datetime, *, may_launch: bool = True) -> list[Decision]:
        """Returns a decision for each run that has changed, and forgets the runs that are over."""
        for run in self._touched:
            for instance in run.began_to_wait:
                if isinstance(instance.wait, ForTrigger):
                    self._triggers.setdefault(run.info.dag_id, deque()).append((run, instance))
                if instance.retry_at:
                    heapq.heappush(self._timers, (instance.retry_at, next(self._order), run, instance))
        self._fire_timers(now)
        for run in self._touched:
            released = {
                instance
                for instance in (run.moved if run in self._deferred_usage else ())
                if instance.state is not TaskState.DEFERRED and self._release_limits(run, instance)
            }
            for instance in run.became_ready:
                self.dispatcher.offer(run, instance, goes_first=instance in released)
            run.became_ready.clear()
        while may_launch and (taken := self.dispatcher.take() or self._take_trigger()):
            run, instance = taken
            is_remote = self.dispatcher.slot_group_of(instance.task) != LOCAL
            run.launch(instance, attempt := self._new_attempt_id(), now, is_remote=is_remote)
            self._by_attempt[attempt] = run
            self._touched[run] = None
        touched, self._touched = self._touched, {run: None for run in self._touched if run.to_resize}
        return [self._decision(run, now) for run in touched]

    def _fire_timers(self, now: datetime) -> None:
        while self._timers and self._timers[0][0] <= now:
            when, _, run, instance = heapq.heappop(self._timers)
            if instance.retry_at == when:
                self.wake(run, instance)
        # A sensor that is woken early leaves its timeout in the heap, perhaps for a week. Such stale timers
        # are dropped whenever the heap has doubled.
        if len(self._timers) > 2 * self._timers_kept + 100:
            self._timers = sorted(t for t in self._timers if not t[2].forgotten and t[3].retry_at == t[0])
            self._timers_kept = len(self._timers)

    def _take_trigger(self) -> tuple[Run, Instance] | None:
        for dag_id, queue in list(self._triggers.items()):
            while queue and not trigger_refusal(self.watching, dag_id):
                run, instance = queue.popleft()
                if not run.forgotten and isinstance(instance.wait, ForTrigger) and not instance.attempt:
                    self.watching[dag_id] += 1
                    return run, instance
            if not queue:
                del self._triggers[dag_id]
        return None

    def _decision(self, run: Run, now: datetime) -> Decision:
        write, jobs = RunWrite(run.key, run.revision, [], self._successes.pop(run, ())), []
        for instance, was in run.moved.items():
            if instance.state is was and not instance.attempt:
                continue
            move = Move(instance.key, was, instance.state, instance.try_number, error=instance.error)
            write.moves.append(move)
            write.repeats |= instance.resuming or instance.try_number > bool(instance.attempt)
            if instance.attempt:
                move.attempt = instance.attempt
                jobs.append(job := task_job(run, instance, instance.attempt))
                if instance.state is TaskState.QUEUED:
                    move.executor = self.dispatcher.slot_group_of(instance.task).executor
                    move.brief = json.encode(job.task).decode()
        run.moved.clear()
        waiting, run.began_to_wait = run.began_to_wait, []

        write.started = run.info.state is RunState.RUNNING and run.stored_state is RunState.QUEUED
        if run.info.state is RunState.RUNNING and (state := run.conclusion()):
            run.move_to(state, now)
            kind: CallbackKind = "success" if state is RunState.SUCCESS else "failure"
            write.callback = kind if kind in run.spec.callbacks else None
        if run.info.state is not run.stored_state:
            write.state = run.stored_state = run.info.state
        if run.info.state is not RunState.RUNNING and not run.attempts:
            self.forget(run.key)
        return Decision(run, write, jobs, waiting)


def is_fast_path_success(outcome: Outcome) -> bool:
    """Whether this is a success that affects only its own run, in a way that needs no database lookup."""
    affects_only_run = outcome.items is None and not outcome.assets and outcome.callbacks_done
    # Large XComs would slow down the leader's write, and so delay all runs.
    is_small = sum(map(len, outcome.xcoms.values())) < _SMALL_XCOMS
    return outcome.state == "success" and affects_only_run and is_small


def trigger_refusal(watching: Counter[str], dag_id: str) -> Reason | None:
    """Why no further trigger of this DAG may start. `watching` counts the running triggers by DAG id."""
    has_room = watching[dag_id] < TRIGGERS_PER_DAG and watching.total() < TRIGGERS_AT_ONCE
    return None if has_room else Reason.TRIGGER_LIMIT


def task_job(run: Run, instance: Instance, attempt: str) -> TaskJob:
    scope, watching = run.nodes[instance.task.task_id].scope, run.attempts[attempt].watching
    task = TryInfo(
        task_id=instance.task.task_id,
        map_index=instance.map_index,
        try_number=instance.try_number,
        max_tries=instance.max_tries,
        start_date=instance.started_at or run.date,
        lengths=dict(scope.lengths) if scope else {},
        count=scope.count if scope else None,
        resumed=instance.resuming,
        watching=watching,
        shares_process=run.spec.reuse_process and not watching,
        execution_timeout=None if watching else instance.task.execution_timeout,
    )
    log = instance.log if instance.resuming else None
    return TaskJob(id=attempt, code=run.code, run=carried(run.info), task=task, log=log)


def carried(info: RunInfo) -> RunInfo:
    return info if len(info.conf) <= CARRIED_CONF else replace(info, conf="")
