"""The order in which queued runs start, and in which their tasks get slots."""

import itertools
import random
from collections import Counter
from datetime import timedelta

import pytest

from slipstream.core.dag.dialects import Dialect
from slipstream.core.dag.spec import RateLimit
from slipstream.core.scheduling.admission import Candidate, RunQueue, admit, next_start, starts_allowed
from slipstream.core.states import TaskState
from tests.core.engine_kit import NOON, EngineHarness, make_run, task

_keys = itertools.count(10**9)
SECOND = timedelta(seconds=1)


def add(queue, concurrency_key, priority=0, second=None):
    key = next(_keys)
    date = NOON + (key - 10**9 if second is None else second) * SECOND
    queue.add(candidate := Candidate(key, date, concurrency_key, priority), NOON, NOON)
    return candidate


def keys_taken(queue, most):
    return [candidate.concurrency_key for candidate in queue.take(most, Counter(), None)]


def run_of(concurrency_key, *tasks, priority=0, **settings):
    run = make_run(*tasks or [task("t")], **settings)
    run.concurrency_key, run.priority = concurrency_key, priority
    return run


@pytest.mark.parametrize("seed", range(100))
def test_no_run_is_lost_no_limit_is_passed_and_no_key_is_starved(seed):
    rng, queue, now = random.Random(seed), RunQueue(), NOON
    names, per_key = [None, *"abcd"[: rng.randint(0, 4)]], rng.choice([None, 1, 2])
    waiting, gone, active = {}, [], Counter()
    passed = {name: Counter() for name in names}  # who has started since this key could have

    def startable():
        return [
            run
            for run, not_before in waiting.items()
            if not_before <= now
            and not (run.concurrency_key and per_key and active[run.concurrency_key] >= per_key)
        ]

    for number in range(400):
        choice = rng.random()
        if choice < 0.4:
            date = now + rng.randint(-20, 5) * SECOND
            run = Candidate(number, date, rng.choice(names), rng.choice([0, 0, 0, -1, 1, 9]))
            if gone and choice < 0.05:  # a clear brings a run back
                old = gone.pop()
                run = Candidate(old.key, old.date, old.concurrency_key, old.priority)
            waiting[run] = run.date
            queue.add(run, run.date, now)
        elif choice < 0.45 and waiting:
            gone.append(run := rng.choice(list(waiting)))
            del waiting[run]
            queue.discard(run.key)
        elif choice < 0.65 and +active:
            active[rng.choice(list(+active))] -= 1
        elif choice < 0.7:
            queue.advance(now := now + SECOND)
        else:
            could = startable()
            taken = queue.take(1, active, per_key)
            assert bool(taken) == bool(could)
            for run in taken:
                own = [one for one in could if one.concurrency_key == run.concurrency_key]
                assert run == min(own, key=lambda one: (-one.priority, one.date, one.key))
                del waiting[run]
                gone.append(run)
                passed[run.concurrency_key].clear()
                for name in {one.concurrency_key for one in could} - {run.concurrency_key}:
                    passed[name][run.concurrency_key] += 1
                    assert passed[name][run.concurrency_key] <= 2  # once in this round, and once in the next
        for name in set(names) - {one.concurrency_key for one in startable()}:
            passed[name].clear()
        assert len(queue) == len(waiting)


def test_keys_take_turns_and_a_new_key_goes_before_a_burst():
    queue = RunQueue()
    for key in ["a"] * 9 + [None] * 2 + ["b"] * 2:
        add(queue, key)
    assert keys_taken(queue, 8) == ["a", None, "b", "a", None, "b", "a", "a"]
    add(queue, "c")
    assert keys_taken(queue, 2) == ["c", "a"]


def test_priority_orders_a_round_but_buys_no_second_turn():
    queue = RunQueue()
    for key, priority in [("low", -1), ("usual", 0), ("high", 5)] * 2:
        add(queue, key, priority)
    assert keys_taken(queue, 4) == ["high", "usual", "low", "high"]
    add(queue, "late")
    add(queue, "urgent", 1)
    assert keys_taken(queue, 9) == ["urgent", "usual", "low", "late"]


@pytest.mark.parametrize(("priority", "starts"), [(0, 30), (1, 1000)])
def test_a_stream_of_new_keys_starves_nobody(priority, starts):
    queue, started = RunQueue(), []
    for _ in range(3):
        add(queue, None)
    for number in range(starts):
        add(queue, f"{number}a", priority)
        add(queue, f"{number}b", priority)
        started += keys_taken(queue, 1)
    assert started.count(None) == 3


def test_one_start_costs_about_the_same_however_many_keys_wait(monkeypatch):
    compared, less = [], Candidate.__lt__
    monkeypatch.setattr(Candidate, "__lt__", lambda one, other: compared.append(1) or less(one, other))
    queue = RunQueue()
    for number in range(20_000):
        add(queue, str(number % 5000))
    compared.clear()
    assert len(queue.take(10, Counter(), 1)) == 10 and 0 < len(compared) < 10 * 40


@pytest.mark.parametrize("seed", range(30))
def test_a_rate_limit_holds_in_every_span_and_wastes_no_time(seed):
    rng, now, starts = random.Random(seed), NOON, []
    limit = RateLimit(rng.randint(1, 5), rng.randint(1, 9))
    for _ in range(100):
        allowed = starts_allowed(limit, starts[-limit.starts :], now)
        assert allowed == limit.starts - sum(now - start < limit.seconds * SECOND for start in starts)
        if allowed:
            starts += [now] * rng.randint(1, allowed)
            now += rng.randint(0, 3) * SECOND
        else:
            now = next_start(limit, starts)
            assert starts_allowed(limit, starts, now) and not starts_allowed(
                limit, starts, now - SECOND / 1000
            )


@pytest.mark.parametrize("seed", range(40))
def test_runs_that_depend_on_the_past_all_end_whatever_their_keys_and_priorities(seed):
    rng, queue = random.Random(seed), RunQueue()
    limit, per_key, allowed = rng.randint(1, 4), rng.choice([None, 1, 2]), rng.choice([1, 64])
    days = [add(queue, rng.choice([None, "a", "b"]), rng.randint(-1, 2), day * 86400) for day in range(8)]
    active, ended = {}, 0
    for _ in range(200):
        earliest = [run for run in days[ended:] if run not in active][:limit]
        starting, yielding = admit(
            earliest, active.values(), limit, allowed=allowed, queue=queue, per_key=per_key
        )
        for candidate in [one for one, run in active.items() if run in yielding]:
            del active[candidate]
            queue.add(candidate, NOON, NOON)
        for candidate in starting:
            run = run_of(
                candidate.concurrency_key, task("t", depends_on_past=True), day=days.index(candidate)
            )
            EngineHarness(run).engine.past_looked_up(run, run.nodes["t"].instances[-1], met=False)
            active[candidate] = run
        by_key = Counter(run.concurrency_key for run in active.values())
        assert len(starting) <= allowed and len(active) <= limit
        assert not per_key or max(by_key["a"], by_key["b"]) <= per_key
        while ended < len(days) and active.pop(days[ended], None):
            ended += 1
    assert ended == len(days)


@pytest.mark.parametrize("dialect", [Dialect.NATIVE, Dialect.AIRFLOW3])
def test_the_tasks_of_active_runs_take_turns_by_key(dialect):
    burst = [run_of("a", task(f"a{day}"), day=day, dialect=dialect) for day in range(50)]
    harness = EngineHarness(*burst, slots=1)
    started = harness.step()
    for run in (
        run_of("b", task("b0"), day=60, dialect=dialect),
        run_of("b", task("b1"), day=61, dialect=dialect, priority=1),
    ):
        harness.engine.start(run, NOON)
    for _ in range(5):
        harness.end(0, TaskState.SUCCESS)
        started += harness.step()
    assert started == ["a0", "b1", "a1", "b0", "a2", "a3"]
