"""Random DAGs are cut short and taken up again in every way. None may succeed with work undone."""

import itertools
import random
from dataclasses import replace
from datetime import timedelta

import pytest
from msgspec.structs import replace as with_fields

from slipstream.core.dag.mapping import Expansion
from slipstream.core.scheduling import run_endings
from slipstream.core.scheduling.clearing import Clearing, clear_instances, mark_instances
from slipstream.core.scheduling.edits import InstanceRow, RunRow, Selection
from slipstream.core.scheduling.instances import Instance
from slipstream.core.states import RunState, TaskState, TriggerRule
from tests.core.engine_kit import NOON, EngineHarness, make_run, task

NEED_ALL_UPSTREAM = ["all_success", "all_success", "none_failed", "none_failed_min_one_success"]
OTHER_RULES = ["all_done", "one_success", "one_failed"]


def random_dag(rng, *, fail_fast):
    """Tasks t0 to tN. Those in `guarded` lie between a setup and its teardown."""
    names = [f"t{number}" for number in range(rng.randint(2, 7))]
    below = {name: [n for n in names[at + 1 :] if rng.random() < 0.35] for at, name in enumerate(names)}
    guarded = rng.sample(names, rng.randint(1, 2)) if rng.random() < 0.4 else []
    group = names[1:3] if rng.random() < 0.25 else []
    tasks = [task("setup", *sorted(guarded), "teardown", role="setup")] if guarded else []
    for name in names:
        sources = [n for n in names if name in below[n] and n not in group]
        expansion = None
        if name in group:
            expansion = Expansion("group", 2, of_group=True)
        elif rng.random() < 0.25:
            expansion = Expansion(name, rng.choice([2, *sources]))
        is_plain = fail_fast or name in guarded
        rule = TriggerRule("all_success" if is_plain else rng.choice(NEED_ALL_UPSTREAM + OTHER_RULES))
        after = below[name] + ["teardown"] * (name in guarded)
        tasks.append(task(name, *after, trigger_rule=rule, expansion=expansion))
    if guarded:
        tasks.append(task("teardown", role="teardown", trigger_rule=TriggerRule.ALL_DONE_SETUP_SUCCESS))
    return tasks, guarded


class Simulation:
    """One run on the real engine. It keeps its own account of what ran, and of what is still owed."""

    def __init__(self, rng, tasks, guarded, *, fail_fast=False):
        self.rng, self.guarded = rng, guarded
        self.run = make_run(*tasks, fail_fast=fail_fast)
        self.harness = EngineHarness(self.run, slots=3)
        self.broken, self.must_succeed = set(), set()
        self.succeeded, self.owed, self.edited = set(), set(), set()
        self.started_at, self.edited_at = {}, {}
        self.clock = (NOON + timedelta(seconds=second) for second in itertools.count())
        self.was_marked = self.is_set_up = False

    @property
    def state(self):
        return self.run.info.state

    def advance(self, steps=None):
        for _ in itertools.count() if steps is None else range(steps):
            if self.harness.live:
                self.end_one_task()
            if self.run.must_fail_fast:
                self.cut(run_endings.fail_fast(*self.rows(), self.run.graph))
            self.harness.step()
            for job in (job for decision in self.harness.decisions for job in decision.jobs):
                self.started_at[job.task.task_id, job.task.map_index] = next(self.clock)
                self.check_start(job.task.task_id)
            if not (self.harness.live or self.harness.engine.has_changes):
                break
        if self.state is RunState.SUCCESS:
            assert not self.owed & {instance.key for instance in self.run.all_instances()}
            assert self.was_marked or self.must_succeed <= self.succeeded

    def check_start(self, task_id):
        if task_id in self.guarded and not self.was_marked:
            assert self.is_set_up
        spec = self.run.graph.tasks[task_id]
        if spec.trigger_rule in NEED_ALL_UPSTREAM and not spec.expansion:
            above = [self.run.nodes[name] for name in self.run.graph.upstream[task_id]]
            assert not self.owed & {i.key for node in above for i in node.instances.values()}

    def end_one_task(self):
        place = self.rng.randrange(len(self.harness.live))
        info = self.harness.live[place][1].task
        if info.task_id in self.broken:
            self.harness.end(place, TaskState.FAILED)
            return
        self.harness.end(place, TaskState.SUCCESS, length=2)
        self.succeeded.add((info.task_id, info.map_index))
        self.is_set_up = {"setup": True, "teardown": False}.get(info.task_id, self.is_set_up)

    def rows(self):
        run = RunRow(self.run.key, "dag", "r", "scheduled", self.state, 0, 1, NOON, NOON, None)
        return run, [
            InstanceRow(
                *(i.key, run.key, i.task.task_id, i.map_index, i.state, i.attempt),
                *(i.cut_short, i.try_number, (i.key, i.state) in self.edited),
                *(self.started_at.get((i.task.task_id, i.map_index)), self.edited_at.get(i.key)),
            )
            for i in self.run.all_instances()
        ]

    def apply(self, edit):
        """Store the edit and read the run back, as the server does. Stopped tasks end at once."""
        changes = {change.instance: change for change in edit.instances}
        self.edited = {pair for pair in self.edited if pair[0] not in changes}
        self.edited |= {(key, change.state) for key, change in changes.items() if not change.is_clear}
        self.edited_at |= dict.fromkeys(changes, next(self.clock))
        instances = []
        for old in self.run.all_instances():
            new = Instance(old.key, old.task, old.map_index, try_number=old.try_number)
            if change := changes.get(old.key):
                new.state, new.cut_short = None if change.is_clear else change.state, change.cut_short
            elif not old.attempt:  # A task that was left running simply starts again.
                new.state, new.cut_short, new.length = old.state, old.cut_short, old.length
            instances.append(new)
        info = with_fields(self.run.info, state=edit.state or self.state)
        self.run = replace(
            self.run, info=info, revision=1, ends_as=edit.ends_as, instances=instances, attempts={}
        )
        is_active = self.state in (RunState.QUEUED, RunState.RUNNING)
        self.harness = EngineHarness(*[self.run] * is_active, slots=3)

    def cut(self, edit):
        self.owed |= {change.instance for change in edit.instances}
        self.apply(edit)

    def revive(self, edit):
        if edit:
            self.owed -= {c.instance for c in edit.instances if c.state is not TaskState.FAILED}
            self.apply(edit)
        return edit

    def cut_somehow(self):
        if self.state is RunState.RUNNING:
            timeout = run_endings.time_out(*self.rows(), has_failure_callback=False)
            cancel = run_endings.mark_run(*self.rows(), self.run.graph, RunState.FAILED)
            self.cut(self.rng.choice([timeout, cancel]) if cancel.instances else timeout)

    def clear(self, selection, **how):
        picked = selection.pick(self.run.graph, with_setups_and_teardowns=True)
        return self.revive(clear_instances(*self.rows(), self.run.graph, picked, Clearing(**how)))

    def revive_somehow(self, *, may_mark):
        rng = self.rng
        one = rng.choice(list(self.run.all_instances()))
        selection = Selection(
            dag_id="dag",
            task_ids=[one.task.task_id],
            indexes={one.task.task_id: {one.map_index}} if one.map_index >= 0 else {},
            upstream=rng.random() < 0.2,
            downstream=rng.random() < 0.6,
        )
        if rng.random() < 0.1:
            return self.revive(run_endings.mark_run(*self.rows(), self.run.graph, RunState.QUEUED))
        if may_mark and rng.random() < 0.5:
            self.was_marked = True
            state = rng.choice([TaskState.SUCCESS, TaskState.SKIPPED, TaskState.FAILED])
            return self.revive(mark_instances(*self.rows(), self.run.graph, selection, state))
        return self.clear(selection, only_failed=rng.random() < 0.6, with_cut_short=rng.random() < 0.2)


@pytest.mark.parametrize("may_mark", [False, True])
def test_a_run_that_was_cut_short_succeeds_only_once_all_its_work_is_done(may_mark):
    kept_from_success = 0
    for seed in range(400):
        rng = random.Random(seed)
        fail_fast = rng.random() < 0.2
        tasks, guarded = random_dag(rng, fail_fast=fail_fast)
        undisturbed = Simulation(rng, tasks, guarded)
        undisturbed.advance()
        assert undisturbed.state is RunState.SUCCESS

        simulation = Simulation(rng, tasks, guarded, fail_fast=fail_fast)
        simulation.must_succeed = undisturbed.succeeded
        simulation.broken = {"t0"} if fail_fast else set()
        for _ in range(rng.randint(1, 4)):
            simulation.advance(rng.randint(1, 4))
            simulation.cut_somehow()
            simulation.advance()
            simulation.broken = set()
            edit = simulation.revive_somehow(may_mark=may_mark)
            if edit and edit.left_cut_short:
                simulation.advance()
                kept_from_success += simulation.state is RunState.FAILED
        simulation.advance()
        simulation.clear(Selection(dag_id="dag"), only_failed=True)
        simulation.advance()
        if not may_mark:
            assert simulation.state is RunState.SUCCESS, seed
            assert not simulation.is_set_up, seed
    assert kept_from_success > 100
