"""All active runs together: facts go in, and what to write and to start comes out."""

import heapq
import itertools
from collections.abc import Callable, Collection, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from slipstream.core.dispatch import Dispatcher
from slipstream.core.jobs import TaskJob, TryInfo
from slipstream.core.retries import retry_delay
from slipstream.core.run import Instance, Run
from slipstream.core.spec import CallbackKind
from slipstream.core.states import RunState, TaskState


class Move(Struct, omit_defaults=True):
    instance: int
    was: TaskState | None
    state: TaskState | None
    try_number: int
    attempt: str | None = None
    retry_delay: float | None = None  # should this attempt fail; None on the last try
    callbacks: tuple[CallbackKind, ...] = ()


class RunWrite(Struct, omit_defaults=True):
    """One run's changes. They land together, and only if nobody has acted on the run meanwhile."""

    run: int
    revision: int
    moves: list[Move]
    started: bool = False
    state: RunState | None = None
    callback: CallbackKind | None = None


class Decision(Struct):
    run: Run
    write: RunWrite
    jobs: list[TaskJob]  # to start once the write has landed


class Engine:
    def __init__(self, slots: int, new_attempt_id: Callable[[], str]) -> None:
        self.dispatcher = Dispatcher(slots)
        self.runs: dict[int, Run] = {}
        self._by_dag: dict[str, set[Run]] = {}
        self._touched: dict[Run, None] = {}
        self._retries: list[tuple[datetime, int, Run, Instance]] = []
        self._deadlines: dict[Run, datetime] = {}
        self._order = itertools.count()
        self._new_attempt_id = new_attempt_id

    def runs_of(self, dag_id: str) -> Collection[Run]:
        return self._by_dag.get(dag_id, ())

    def adopt(self, run: Run) -> None:
        """Take a run as it is stored. One that is not running is kept only for its live attempts."""
        self.forget(run.key)
        self.runs[run.key] = run
        self._by_dag.setdefault(run.info.dag_id, set()).add(run)
        self._touched[run] = None
        for task_id in run.attempts.values():
            self.dispatcher.hold(run, task_id)
        if run.deadline:
            self._deadlines[run] = run.deadline
        if run.info.state is RunState.RUNNING:
            run.begin()

    def start(self, run: Run, now: datetime) -> None:
        run.info = replace(run.info, state=RunState.RUNNING, start_date=now, end_date=None)
        self.adopt(run)

    def requeue(self, run: Run) -> None:
        run.info = replace(run.info, state=RunState.QUEUED)
        self._touched[run] = None

    def forget(self, key: int) -> None:
        if run := self.runs.pop(key, None):
            run.forgotten = True
            self._by_dag[run.info.dag_id].remove(run)
            self._touched.pop(run, None)
            self._deadlines.pop(run, None)
            for task_id in run.attempts.values():
                self.dispatcher.release(run, task_id)

    def attempt_ended(
        self,
        key: int,
        attempt: str,
        state: TaskState | None,
        retry_at: datetime | None = None,
        skips: Sequence[str] = (),
    ) -> None:
        """Harmless if the run was loaded after this was committed."""
        run = self.runs.get(key)
        if run and attempt in run.attempts:
            self.dispatcher.release(run, run.attempts[attempt])
            run.attempt_ended(attempt, state, retry_at, skips)
            self._touched[run] = None

    def past_looked_up(self, run: Run, instance: Instance, *, met: bool) -> None:
        run.past_looked_up(instance, met=met)
        self._touched[run] = None

    def overdue(self, now: datetime) -> list[Run]:
        return [run for run, deadline in self._deadlines.items() if deadline <= now]

    def next_alarm(self) -> datetime | None:
        return min([*self._deadlines.values(), *(retry[0] for retry in self._retries[:1])], default=None)

    def decide(self, now: datetime, *, may_launch: bool = True) -> list[Decision]:
        """A decision for each run that something has happened to. Runs that are over are forgotten."""
        for run in self._touched:
            for instance in run.will_retry:
                heapq.heappush(self._retries, (instance.retry_at or now, next(self._order), run, instance))
            run.will_retry.clear()
        while self._retries and self._retries[0][0] <= now:
            _, _, run, instance = heapq.heappop(self._retries)
            if not run.forgotten:
                run.retry(instance)
                self._touched[run] = None
        for run in self._touched:
            for instance in run.became_ready:
                self.dispatcher.offer(run, instance)
            run.became_ready.clear()
        while may_launch and (taken := self.dispatcher.take()):
            run, instance = taken
            run.launch(instance, self._new_attempt_id())
            self._touched[run] = None
        touched, self._touched = self._touched, {}
        return [self._decision(run, now) for run in touched]

    def _decision(self, run: Run, now: datetime) -> Decision:
        write, jobs = RunWrite(run.key, run.revision, []), []
        for instance, was in run.moved.items():
            if instance.state is was:
                continue
            move = Move(instance.key, was, instance.state, instance.try_number)
            write.moves.append(move)
            if instance.attempt:
                move.attempt, move.callbacks = instance.attempt, instance.task.callbacks
                if instance.try_number <= instance.max_tries:
                    move.retry_delay = retry_delay(instance.task, instance.try_number, instance.attempt)
                jobs.append(task_job(run, instance, instance.attempt, now))
        run.moved.clear()

        write.started = run.info.state is RunState.RUNNING and run.stored_state is RunState.QUEUED
        if run.info.state is RunState.RUNNING and (state := run.conclusion()):
            run.info = replace(run.info, state=state, end_date=now)
            kind: CallbackKind = "success" if state is RunState.SUCCESS else "failure"
            write.callback = kind if kind in run.spec.callbacks else None
        if run.info.state is not run.stored_state:
            write.state = run.stored_state = run.info.state
        if run.info.state is not RunState.RUNNING and not run.attempts:
            self.forget(run.key)
        return Decision(run, write, jobs)


def task_job(run: Run, instance: Instance, attempt: str, now: datetime) -> TaskJob:
    task = TryInfo(
        task_id=instance.task.task_id,
        map_index=instance.map_index,
        try_number=instance.try_number,
        max_tries=instance.max_tries,
        start_date=now,
    )
    return TaskJob(id=attempt, code=run.code, run=run.info, task=task)
