"""A deployment in memory: the real engine and rules, with the stored rows and the processes as plain data.

The leader hears of changes late, and somebody may act between its decision and its write, as in production.
"""

import itertools
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from msgspec.structs import replace as with_fields

from slipstream.core.scheduling import run_endings
from slipstream.core.scheduling.edits import InstanceRow, RunRow
from slipstream.core.scheduling.engine import Engine
from slipstream.core.scheduling.instances import Instance, LiveAttemptState
from slipstream.core.scheduling.outcomes import Attempt, result_of
from slipstream.core.scheduling.run import Run
from slipstream.core.slot_groups import SlotGroup
from slipstream.core.states import RunState, TaskState
from slipstream.protocol.events import AttemptResult
from tests.core.engine_kit import NOON

LOCAL_SLOTS, REMOTE_SLOTS = 2, 1


@dataclass(eq=False)
class StoredRun:
    blank: Run
    state: RunState = RunState.QUEUED
    revision: int = 0
    ends_as: RunState | None = None
    started_at: datetime | None = None
    instances: dict = field(init=False)
    overruled: set = field(default_factory=set)

    def __post_init__(self):
        self.instances = {instance.key: replace(instance) for instance in self.blank.all_instances()}

    def load(self):
        instances = [replace(instance) for instance in self.instances.values()]
        return replace(
            self.blank,
            revision=self.revision,
            ends_as=self.ends_as,
            info=with_fields(self.blank.info, state=self.state, start_date=self.started_at),
            instances=instances,
            attempts={
                i.attempt: LiveAttemptState(i, i.state is TaskState.DEFERRED) for i in instances if i.attempt
            },
        )

    def rows(self):
        run = RunRow(self.blank.key, "dag", "r", "scheduled", self.state, self.revision, 1, NOON, NOON, None)
        return run, [
            InstanceRow(
                *(i.key, run.key, i.task.task_id, i.map_index, i.state, i.attempt, i.cut_short),
                *(i.try_number, i.key in self.overruled, i.started_at, None),
            )
            for i in self.instances.values()
        ]


class Model:
    """`observer` is told of each launch, accepted outcome, edit and end of a run, before it is stored."""

    def __init__(self, runs, observer):
        self.stored = {run.key: StoredRun(run) for run in runs}
        self.observer, self.now = observer, NOON
        self.processes = {}  # attempt id -> (stored run, stored instance)
        self._ids = itertools.count(10**9)
        self.restart_leader()

    def restart_leader(self):
        self.engine = Engine(LOCAL_SLOTS, lambda: f"attempt-{next(self._ids)}", ("local", "celery"))
        self.engine.dispatcher.set_slot_groups({SlotGroup("celery", "default"): REMOTE_SLOTS})
        self.events, self.stale = [], set(self.stored)

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    def edit(self, stored, edit):
        if not edit:
            return
        self.observer.edited(stored, edit)
        stored.revision, stored.state, stored.ends_as = (
            stored.revision + 1,
            edit.state or stored.state,
            edit.ends_as,
        )
        for change in edit.instances:
            instance = stored.instances[change.instance]
            instance.state, instance.cut_short = change.state, change.cut_short
            instance.retry_at, instance.wait, instance.resuming = None, None, False
            if change.is_clear:
                instance.max_tries, instance.started_at = change.max_tries, None
            stored.overruled.add(instance.key)
        self.events.append(lambda: self.stale.add(stored.blank.key))

    def claim(self, attempt):
        _, instance = self.processes[attempt]
        if instance.state is TaskState.QUEUED:
            instance.state = TaskState.RUNNING
            self.events.append(lambda: self.engine.attempt_claimed(attempt))

    def end(self, attempt, outcome):
        stored, instance = self.processes[attempt]
        if instance.key in stored.overruled:
            result = AttemptResult(None if instance.state is TaskState.RESTARTING else instance.state)
        else:
            live = Attempt(attempt, instance.task, instance.state, instance.try_number, instance.max_tries)
            result = result_of(live, outcome, self.now)
        self._store_result(attempt, result)
        self.events.append(lambda: self.engine.attempt_ended(attempt, result))

    def _store_result(self, attempt, result):
        stored, instance = self.processes.pop(attempt)
        self.observer.ended(stored, instance, result)
        instance.state, instance.retry_at, instance.skips, instance.length, instance.wait = result
        instance.attempt, instance.resuming = None, result.wait is not None

    def step(self, *, success=None, before_write=lambda: None):
        """One turn of the leader loop. `success` is an attempt and its outcome, for the fast path."""
        events, self.events = self.events, []
        for handle in events:
            handle()
        for run in self.engine.overdue(self.now):
            self._edit_unless_changed(run, run_endings.time_out, has_failure_callback=False)
        self._load_runs()
        self._prepare_runs()
        if success:
            self.engine.succeed(*success)
        decisions = self.engine.decide(self.now)
        before_write()
        for decision in decisions:
            self._write(decision.write)
        if success and success[0] in self.processes:
            self.end(*success)

    @property
    def is_idle(self):
        return not (self.events or self.stale or self.engine.has_changes or self._admissible())

    def _admissible(self):
        return [
            s for key, s in self.stored.items() if s.state is RunState.QUEUED and key not in self.engine.runs
        ]

    def _edit_unless_changed(self, run, decide, **arguments):
        stored = self.stored[run.key]
        if stored.revision == run.revision:
            self.edit(stored, decide(*stored.rows(), **arguments))
        self.engine.suspend(run)
        self.stale.add(run.key)

    def _load_runs(self):
        stale, self.stale = self.stale, set()
        for key in sorted(stale):
            self.engine.forget(key)
            if (run := self.stored[key].load()).info.state is RunState.RUNNING or run.attempts:
                self.engine.adopt(run)
        for stored in self._admissible():
            self.engine.start(stored.load(), self.now)

    def _prepare_runs(self):
        for run in self.engine.failing_fast():
            self._edit_unless_changed(run, run_endings.fail_fast, graph=run.graph)
        while needed := self.engine.next_resize():
            run, scope = needed
            stored, keys = self.stored[run.key], {}
            for node, state, indexes in scope.missing():
                placeholder = node.instances.get(-1)
                for index in indexes:
                    key, _ = keys[node.task.task_id, index] = next(self._ids), 0
                    new = stored.instances[key] = Instance(key, node.task, index, state, 0, node.task.retries)
                    new.cut_short = bool(state and placeholder.cut_short)
            for instance in scope.surplus():
                del stored.instances[instance.key]
            self.engine.resized(run, scope, keys)

    def _write(self, write):
        stored = self.stored[write.run]
        if stored.revision != write.revision:
            self.stale.add(write.run)
            return
        for success in write.successes:
            self._store_result(success.attempt, AttemptResult(TaskState.SUCCESS, length=success.told_length))
        launched = []
        for move in write.moves:
            instance = stored.instances[move.instance]
            assert (instance.state, instance.attempt) == (move.was, None), "the leader is out of step"
            stored.overruled.discard(instance.key)
            instance.state, instance.try_number, instance.cut_short = move.state, move.try_number, False
            instance.retry_at, instance.wait = (
                None,
                instance.wait if move.state is TaskState.DEFERRED else None,
            )
            if move.attempt:
                instance.attempt, instance.started_at = move.attempt, self.now
                launched.append(instance)
        for instance in launched:
            self.observer.launched(stored, instance)
            self.processes[instance.attempt] = stored, instance
        if write.started:
            stored.started_at = self.now
        if write.state:
            self.observer.concluded(stored, write.state)
            stored.state = write.state
