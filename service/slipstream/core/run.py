"""One run's state machine. An outcome costs only the edges that leave its task."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from slipstream.core.graph import Graph
from slipstream.core.jobs import Code, RunInfo
from slipstream.core.rules import Tally, Verdict, judge
from slipstream.core.spec import DagSpec, TaskSpec
from slipstream.core.states import FAILURES, FINISHED, MOVES, RunState, RunType, TaskState


@dataclass(slots=True, eq=False)
class Instance:
    key: int
    task: TaskSpec
    map_index: int = -1
    state: TaskState | None = None
    try_number: int = 0
    max_tries: int = 0
    attempt: str | None = None  # until its processes are gone, whatever `state` says
    retry_at: datetime | None = None
    skips: Sequence[str] = ()
    upstream: Tally = field(default_factory=Tally)
    past_met: bool = False

    @property
    def finished(self) -> bool:
        return self.state in FINISHED and self.attempt is None


@dataclass(eq=False, kw_only=True)
class Run:
    key: int
    revision: int
    info: RunInfo
    spec: DagSpec
    graph: Graph
    code: Code
    backfill: int | None = None
    instances: dict[str, Instance]
    attempts: dict[str, str] = field(default_factory=dict)  # the live ones: id -> task id

    def __post_init__(self) -> None:
        self.stored_state = self.info.state
        self.forgotten = False
        # What happened since the engine last looked. `moved` keeps each instance's stored state.
        self.moved: dict[Instance, TaskState | None] = {}
        self.became_ready: list[Instance] = []
        self.will_retry: list[Instance] = []
        # Instances that only an earlier run holds back, and those of them not yet looked up.
        self.awaiting_past: set[Instance] = set()
        self.past_unchecked: set[Instance] = set()
        self._busy: set[Instance] = set()  # ready, running or waiting to retry
        self._unfinished = len(self.instances)
        self._begun = False

    @property
    def date(self) -> datetime:
        """What orders a DAG's runs."""
        return self.info.logical_date or self.info.run_after

    @property
    def ignores_pause(self) -> bool:
        return self.backfill is not None or self.info.run_type is RunType.BACKFILL

    @property
    def deadline(self) -> datetime | None:
        if self.info.state is RunState.RUNNING and self.info.start_date and self.spec.run_timeout:
            return self.info.start_date + timedelta(seconds=self.spec.run_timeout)
        return None

    @property
    def stalled(self) -> bool:
        """Nothing in it can move until an earlier run does."""
        return bool(self.awaiting_past) and not (self._busy or self.attempts or self.past_unchecked)

    def begin(self) -> None:
        """Work out everything that follows from the stored states."""
        self._begun = True
        instances = self.instances.values()
        for instance in instances:
            if instance.state is TaskState.SCHEDULED:  # an upstream task may have been cleared since
                self._move(instance, None)
            for child in self._children(instance):
                child.upstream.total += 1
        self._spread([instance for instance in instances if instance.finished])
        for instance in instances:
            if instance.state is TaskState.UP_FOR_RETRY:
                self._await_retry(instance)
            else:
                self._reconsider(instance)

    def launch(self, instance: Instance, attempt: str) -> None:
        self._move(instance, TaskState.RUNNING)
        instance.try_number += 1
        instance.attempt = attempt
        self.attempts[attempt] = instance.task.task_id

    def attempt_ended(
        self, attempt: str, state: TaskState | None, retry_at: datetime | None, skips: Sequence[str]
    ) -> None:
        """Take in what has been committed for a live attempt."""
        instance = self.instances.get(self.attempts.pop(attempt))
        if instance is None or not self._begun:
            return
        instance.attempt, instance.state, instance.retry_at, instance.skips = None, state, retry_at, skips
        self._busy.discard(instance)
        if instance.finished:
            self._spread([instance])
        elif state is TaskState.UP_FOR_RETRY:
            self._await_retry(instance)
        else:
            self._reconsider(instance)

    def retry(self, instance: Instance) -> None:
        if instance.state is TaskState.UP_FOR_RETRY:
            self._busy.discard(instance)
            self._move(instance, None)
            self._reconsider(instance)

    def past_looked_up(self, instance: Instance, *, met: bool) -> None:
        self.past_unchecked.discard(instance)
        if met:
            instance.past_met = True
            self.awaiting_past.discard(instance)
            self._reconsider(instance)

    def past_changed(self, task_id: str | None) -> None:
        """Another run of the DAG finished this task, or (None) changed in some other way."""
        if task_id is None:
            self.past_unchecked |= self.awaiting_past
        elif self.awaiting_past:
            affected = map(self.instances.get, [task_id, *self.graph.upstream.get(task_id, ())])
            self.past_unchecked.update(i for i in affected if i and i in self.awaiting_past)

    def conclusion(self) -> RunState | None:
        """How the run has ended, if it has. As in Airflow, its last tasks decide."""
        if self._unfinished or self.attempts or not self._begun:
            return None
        failed = any(i.state in FAILURES and not self._children(i) for i in self.instances.values())
        return RunState.FAILED if failed else RunState.SUCCESS

    def _children(self, instance: Instance) -> list[Instance]:
        return [self.instances[name] for name in instance.task.downstream if name in self.instances]

    def _move(self, instance: Instance, state: TaskState | None) -> None:
        if state not in MOVES.get(instance.state, ()):
            raise AssertionError(f"{self.info.run_id}/{instance.task.task_id}: {instance.state} -> {state}")
        self.moved.setdefault(instance, instance.state)
        instance.state = state

    def _await_retry(self, instance: Instance) -> None:
        self._busy.add(instance)
        self.will_retry.append(instance)

    def _reconsider(self, instance: Instance) -> None:
        if self._consider(instance):
            self._spread([instance])

    def _spread(self, finished: Iterable[Instance]) -> None:
        """Pass outcomes down the graph. Skips that a task chose come before any trigger rule."""
        uncounted = deque(finished)
        affected: deque[Instance] = deque()
        while uncounted or affected:
            if not uncounted:
                if self._consider(candidate := affected.popleft()):
                    uncounted.append(candidate)
                continue
            instance = uncounted.popleft()
            self._unfinished -= 1
            for waiting in (self._busy, self.awaiting_past, self.past_unchecked):
                waiting.discard(instance)
            for chosen in map(self.instances.get, instance.skips):
                if chosen and chosen.state in MOVES:
                    self._move(chosen, TaskState.SKIPPED)
                    uncounted.append(chosen)
            for child in self._children(instance):
                child.upstream.count(instance.state)
                affected.append(child)

    def _consider(self, instance: Instance) -> bool:
        """Apply a waiting instance's trigger rule. True if that finished it."""
        if instance.state is not None or instance in self.awaiting_past:
            return False
        task = instance.task
        verdict = judge(task.trigger_rule, instance.upstream)
        if verdict is Verdict.WAIT:
            return False
        needs_past = verdict is Verdict.RUN or (
            verdict is Verdict.SKIP and task.wait_for_past_depends_before_skipping
        )
        if needs_past and task.depends_on_past and self.info.logical_date and not instance.past_met:
            self.awaiting_past.add(instance)
            self.past_unchecked.add(instance)
            return False
        if verdict is not Verdict.RUN:
            self._move(instance, TaskState.SKIPPED if verdict is Verdict.SKIP else TaskState.UPSTREAM_FAILED)
        elif task.empty:
            self._move(instance, TaskState.SUCCESS)
            instance.try_number += 1
        else:
            self._move(instance, TaskState.SCHEDULED)
            self._busy.add(instance)
            self.became_ready.append(instance)
        return instance.finished
