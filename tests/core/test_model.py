"""Random DAGs under random outcomes, clears, marks, cancels, timeouts and restarts keep promises 3, 5 and 8.

The checks here keep their own account of what ran, and their own reading of the trigger rules.
"""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from slipstream.core.dag.mapping import Expansion
from slipstream.core.scheduling import run_endings, transitions
from slipstream.core.scheduling.blockers import Capacity, blocker_of, unfinished
from slipstream.core.scheduling.clearing import Clearing, clear_instances, mark_instances
from slipstream.core.scheduling.edits import Selection
from slipstream.core.scheduling.outcomes import lost_outcome
from slipstream.core.scheduling.transitions import Cause
from slipstream.core.states import ENDED, FAILURES, FINISHED, RunState, TaskState, TriggerRule
from slipstream.core.waits import ForTime, ForTrigger
from slipstream.protocol.jobs import Outcome
from tests.core.engine_kit import make_run, task
from tests.core.model import LOCAL_SLOTS, REMOTE_SLOTS, Model

RULES = {
    "all_success": lambda above: all(state == "success" for state in above),
    "all_done": lambda above: all(state in FINISHED for state in above),
    "none_failed": lambda above: all(state in ("success", "skipped") for state in above),
    "one_failed": lambda above: not above or any(state in FAILURES for state in above),
    "one_success": lambda above: not above or "success" in above,
}


def random_runs(rng):
    names = [f"t{number}" for number in range(rng.randint(2, 6))]
    fail_fast = rng.random() < 0.15
    tasks = [
        task(
            name,
            *(other for other in names[at + 1 :] if rng.random() < 0.4),
            trigger_rule=TriggerRule("all_success" if fail_fast else rng.choice([*RULES, "all_success"])),
            retries=rng.choice([0, 0, 1, 2]),
            retry_delay=rng.choice([0, 30]),
            executor=rng.choice(["local", "local", "celery"]),
            expansion=Expansion(name, 2) if rng.random() < 0.15 else None,
            empty=rng.random() < 0.1,
        )
        for at, name in enumerate(names)
    ]
    settings = {"fail_fast": fail_fast, "run_timeout": rng.choice([None, None, 100])}
    return [make_run(*tasks, day=day, **settings) for day in range(rng.randint(1, 2))]


def may_run(stored, instance):
    above = [
        "upstream_failed" if other.cut_short and other.state == "skipped" else other.state
        for other in stored.instances.values()
        if instance.task.task_id in other.task.downstream
    ]
    return RULES[instance.task.trigger_rule](above)


def is_remote(instance):
    return instance.task.executor == "celery"


class Promises:
    def __init__(self):
        self.executing = set()
        self.succeeded = set()  # by an attempt, and not cleared since
        self.accepted = set()  # a person's mark stands for its outcome
        self.interrupted = (
            set()
        )  # its run was ended before it finished, and it has not been cleared or marked
        self.failures = Counter()  # since the last clear
        self.marked_successful = set()

    def launched(self, stored, instance):
        assert instance.key not in self.executing, "promise 3: two attempts overlap"
        assert instance.key not in self.succeeded, "promise 3: a success runs again"
        assert self.failures[instance.key] <= instance.task.retries, "it has more tries than its DAG gives it"
        is_watching = instance.state is TaskState.DEFERRED
        assert is_watching or may_run(stored, instance), "promise 8: its trigger rule is not met"
        self.executing.add(instance.key)

    def ended(self, stored, instance, result):
        self.executing.remove(instance.key)
        if instance.key in stored.overruled:
            return
        if result.state is TaskState.SUCCESS:
            self.succeeded.add(instance.key)
        self.failures[instance.key] += result.state in ("failed", "up_for_retry")

    def edited(self, stored, edit):
        is_ended_early = edit.cause is not Cause.PERSON or RunState.FAILED in (edit.state, edit.ends_as)
        for change in edit.instances:
            for account in (self.accepted, self.succeeded) if change.is_clear else (self.accepted,):
                account.discard(change.instance)
            if is_ended_early:
                self.interrupted.add(change.instance)
            elif change.state is not TaskState.FAILED:
                self.interrupted.discard(change.instance)
            if change.is_clear:
                del self.failures[change.instance]
            elif not is_ended_early:
                self.accepted.add(change.instance)

    def concluded(self, stored, state):
        if state not in ENDED:
            return
        instances = stored.instances.values()
        assert all(i.finished for i in instances), "a run has ended before its tasks"
        if state is RunState.SUCCESS:
            assert not self.interrupted & stored.instances.keys(), "promise 8: work was left undone"
            assert not any(i.state in FAILURES for i in instances if not i.task.downstream), "promise 8"
            for i in instances:
                has_run = i.key in self.succeeded | self.accepted or i.task.empty or i.task.expansion
                assert i.state is not TaskState.SUCCESS or has_run, "promise 8: a success that never ran"


def check_nothing_waits_in_vain(model):
    """Promise 5, once the leader has caught up."""
    live = [i for _, i in model.processes.values() if i.state is not TaskState.DEFERRED]
    used = Counter(map(is_remote, live))
    has_room = {False: used[False] < LOCAL_SLOTS, True: used[True] < REMOTE_SLOTS}
    # A trigger takes no slot, but counts as a task while it is being stopped.
    working = Counter(is_remote(i) for i in live if i.state in ("queued", "running"))
    assert working[False] <= LOCAL_SLOTS and working[True] <= REMOTE_SLOTS
    capacity = Capacity(model.engine.dispatcher, model.engine.watching)
    for key, stored in model.stored.items():
        if stored.state is not RunState.RUNNING:
            assert stored.state in ENDED or any(i.attempt for i in stored.instances.values())
            continue
        is_settled = not any(i.attempt and i.key in stored.overruled for i in stored.instances.values())
        for instance in stored.instances.values():
            is_due = instance.state in (None, "scheduled") or (
                instance.retry_at and instance.retry_at <= model.now
            )
            if is_due and is_settled and not instance.attempt and may_run(stored, instance):
                assert not has_room[is_remote(instance)], "promise 5: it may run, and there is room"
        run = model.engine.runs[key]
        assert all(blocker_of(run, instance, capacity) for instance in unfinished(run)), (
            "promise 5: no reason"
        )


def random_outcome(rng, now):
    return rng.choice(
        [
            *[Outcome(state="success", callbacks_done=True, ended_at=now)] * 7,
            *[Outcome(state="failed")] * 3,
            Outcome(state="failed", final=True),
            Outcome(state="skipped"),
            Outcome(state="waiting", wait=ForTime(until=now, deferred=rng.random() < 0.5)),
            Outcome(state="waiting", wait=ForTrigger()),
        ]
    )


def act_as_person(rng, model):
    stored = rng.choice(list(model.stored.values()))
    graph, one = stored.blank.graph, rng.choice(list(stored.instances.values()))
    selection = Selection(dag_id="dag", task_ids=[one.task.task_id], downstream=rng.random() < 0.6)
    action = rng.choice(["clear", "clear", "mark", "mark run"])
    if action == "clear":
        selection = replace(selection, task_ids=None) if rng.random() < 0.3 else selection
        how = Clearing(only_failed=rng.random() < 0.4)
        edit = clear_instances(*stored.rows(), graph, selection.pick(graph), how)
    elif action == "mark":
        state = rng.choice([TaskState.SUCCESS, TaskState.FAILED, TaskState.SKIPPED])
        edit = mark_instances(*stored.rows(), graph, selection, state)
    else:  # A cancel is the marking of an unfinished run as failed.
        state = rng.choice([RunState.FAILED, RunState.FAILED, RunState.SUCCESS, RunState.QUEUED])
        edit = run_endings.mark_run(*stored.rows(), graph, state)
    model.edit(stored, edit)


def end_an_attempt(rng, model, *, before_write=lambda: None):
    attempt, (_, instance) = rng.choice(list(model.processes.items()))
    if rng.random() < 0.1:
        model.end(attempt, lost_outcome(instance.state, "lost"))
        return
    model.claim(attempt)
    outcome = random_outcome(rng, model.now)
    if outcome.state == "success" and rng.random() < 0.7:
        model.step(success=(attempt, outcome), before_write=before_write)
    else:
        model.end(attempt, outcome)


def catch_up(model):
    model.step()
    while not model.is_idle:
        model.step()
    check_nothing_waits_in_vain(model)


def play(seed):
    rng = random.Random(seed)
    model = Model(random_runs(rng), Promises())

    def interfere():
        if rng.random() < 0.15:
            act_as_person(rng, model)

    for _ in range(60):
        interfere()
        if (chance := rng.random()) < 0.45 and model.processes:
            end_an_attempt(rng, model, before_write=interfere)
        elif chance < 0.7:
            model.step(before_write=interfere)
        elif chance < 0.85:
            catch_up(model)
        elif chance < 0.9:
            model.restart_leader()
        else:
            model.wait(40)
    for _ in range(1000):  # Left alone, every run comes to an end.
        catch_up(model)
        if model.processes:
            end_an_attempt(rng, model)
        elif all(stored.state in ENDED for stored in model.stored.values()):
            assert not model.engine.runs and not model.engine.dispatcher.used
            return
        else:
            model.wait(40)
    raise AssertionError("promise 5: a run never ends")


@pytest.mark.parametrize("first_seed", range(0, 1000, 250))
def test_the_promises_hold_whatever_happens(first_seed):
    for seed in range(first_seed, first_seed + 250):
        try:
            play(seed)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise


def test_the_model_makes_the_moves_of_the_table(monkeypatch):
    made = set()

    class Recording(frozenset):
        def __contains__(self, move):
            made.add(move)
            return super().__contains__(move)

    monkeypatch.setattr(transitions, "TASK_MOVES", Recording(transitions.TASK_MOVES))
    monkeypatch.setattr(transitions, "RUN_MOVES", Recording(transitions.RUN_MOVES))
    for seed in range(150):
        play(seed)
    never_made = [
        row.when
        for row in (*transitions.TASK_TRANSITIONS, *transitions.RUN_TRANSITIONS)
        if not any((row.cause, was, state) in made for was in row.sources for state in row.targets)
    ]
    assert never_made == [
        # The model has one version of each DAG, maps of one length, and no depends_on_past.
        "it maps over too many values",
        "its map has become shorter",
        "its map has become longer",
        "the map of a finished task has become longer",
        "a worker takes it",  # This move and the next are the store's, and need no decision.
        "its processes are gone",
        "clear onto code without it",
        "it makes way for a run that it depends on",
    ]
