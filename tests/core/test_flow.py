"""Mapping, skips, teardowns, waits and pools in the state machine."""

import itertools
import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from slipstream.common.limits import MAP_LENGTH
from slipstream.core.dag.mapping import Combined, Expansion
from slipstream.core.scheduling import trigger_rules
from slipstream.core.scheduling.engine import TRIGGERS_PER_DAG
from slipstream.core.states import TaskState, TriggerRule
from slipstream.core.waits import ForTime, ForTrigger
from tests.core.engine_kit import NOON, EngineHarness, make_run, name_of, reloaded, states, task

SUCCESS, FAILED, SKIPPED = TaskState.SUCCESS, TaskState.FAILED, TaskState.SKIPPED
TEARDOWN = {"role": "teardown", "trigger_rule": TriggerRule.ALL_DONE_SETUP_SUCCESS}


def over(task_id, length):
    return {"expansion": Expansion(task_id, length)}


def random_tasks(chance):
    """With every rule, branches, short circuits, mapped tasks, a mapped group, a setup and a teardown."""
    names = [f"t{n}" for n in range(chance.randint(2, 12))]
    edges = {
        name: {later for later in names[n + 1 :] if chance.random() < 0.3} for n, name in enumerate(names)
    }
    settings = {name: {"trigger_rule": chance.choice(list(TriggerRule))} for name in names}
    first = chance.randrange(len(names))
    group = names[first : first + chance.randint(0, 4)]
    for n, name in enumerate(names):
        if (name in group and name == group[0]) or (name not in group and chance.random() < 0.25):
            length = chance.choice([chance.randint(0, 3), *names[:n]])
            if isinstance(length, str):
                edges[length].add(name)
            for member in group if name in group else [name]:
                settings[member]["expansion"] = Expansion(name, length, of_group=name in group)
        settings[name] |= chance.choice(
            [{}, {}, {}, {"may_skip": "children"}, {"may_skip": "descendants"}, {"role": "setup"}, TEARDOWN]
        )
    return [task(name, *sorted(edges[name]), **settings[name]) for name in names]


def play(run, seed, order, slots, reload_after=None):
    """Each instance's outcome follows from the seed and its name alone."""
    harness, started = EngineHarness(run, slots=slots), []
    while (started := started + harness.step()) and harness.live:
        place = order.randrange(len(harness.live))
        info = harness.live[place][1].task
        fate, spec = (
            random.Random(f"{seed} {name_of(info.task_id, info.map_index)}"),
            run.graph.tasks[info.task_id],
        )
        state = fate.choice([SUCCESS] * 5 + [FAILED, SKIPPED])
        below = run.graph.around([spec.task_id], upstream=False, downstream=True) - {spec.task_id}
        reach = {"children": spec.downstream, "descendants": sorted(below), None: ()}[spec.may_skip]
        facts = {"skips": [name for name in reach if fate.random() < 0.4], "length": fate.randint(0, 3)}
        harness.end(place, state, **(facts if state is SUCCESS else {}))
        if len(started) == reload_after and not harness.live:
            harness.engine.adopt(run := reloaded(run))
    assert len(started) == len(set(started))
    assert not harness.engine.runs and harness.engine.dispatcher.used == 0
    return run


@pytest.mark.parametrize("first_seed", range(0, 1500, 300))
def test_outcomes_depend_neither_on_the_order_of_ending_nor_on_a_restart_or_a_clear(first_seed):
    for seed in range(first_seed, first_seed + 300):
        chance = random.Random(seed)
        tasks = random_tasks(chance)
        first = play(make_run(*tasks), seed, chance, slots=1, reload_after=chance.randint(1, 6))
        again = [play(make_run(*tasks), seed, chance, slots) for slots in (2, 99, 99)]
        again.append(play(reloaded(first, clear=states(first)), seed, chance, 99))
        for run in again:
            assert (run.info.state, states(run)) == (first.info.state, states(first)), seed


def test_a_wide_map_after_another_costs_a_few_rule_evaluations_an_instance(monkeypatch):
    judged = []
    monkeypatch.setattr(
        "slipstream.core.scheduling.run.evaluate_trigger_rule",
        lambda *args: judged.append(1) or trigger_rules.evaluate_trigger_rule(*args),
    )
    run = make_run(task("a", "b", **over("a", 2000)), task("b", "c", **over("b", 2000)), task("c"))
    harness = EngineHarness(run, slots=8)
    while harness.step() or harness.live:
        harness.end(0, SUCCESS)
    assert len(states(run)) == 4001 <= len(judged) <= 4 * 4001


@pytest.mark.parametrize("rule", ["all_success", "all_done", "none_failed"])
@pytest.mark.parametrize(
    ("state", "length", "expected"),
    [(SKIPPED, None, "skipped"), (SUCCESS, 0, "skipped"), (FAILED, None, "upstream_failed")],
)
def test_with_nothing_to_map_over_a_task_ends_as_its_source_did(rule, state, length, expected):
    run = make_run(
        task("source", "each"), task("each", trigger_rule=TriggerRule(rule), **over("each", "source"))
    )
    harness = EngineHarness(run)
    harness.step()
    harness.end("source", state, length=length)
    assert harness.step() == [] and states(run)["each"] == expected


def test_a_map_follows_its_source_when_both_are_cleared():
    run = make_run(task("source", "each"), task("each", **over("each", Combined("product", ("source", 2)))))
    for length in (2, 1, 3):
        harness = EngineHarness(run := reloaded(run, clear=states(run)))
        harness.step()
        harness.end("source", SUCCESS, length=length)
        assert harness.step() == [f"each[{n}]" for n in range(2 * length)]
        assert (harness.live[0][1].task.lengths, harness.live[0][1].task.count) == (
            {"source": length},
            2 * length,
        )
        while harness.live:
            harness.end(0, SUCCESS)


def test_a_map_over_the_limit_fails_and_says_so():
    harness = EngineHarness(make_run(task("each", **over("each", Combined("product", (MAP_LENGTH, 2))))))
    harness.step()
    (move,) = harness.decisions[0].write.moves
    assert move.state is FAILED and "200,000 instances" in move.error


def test_each_index_of_a_mapped_group_follows_its_own_branch():
    group = {"expansion": Expansion("group", 3, of_group=True)}
    harness = EngineHarness(
        make_run(task("pick", "a", "b", may_skip="children", **group), task("a", **group), task("b", **group))
    )
    harness.step()
    for index, unchosen, chosen in [(2, "b", "a"), (1, "a", "b"), (0, "b", "a")]:
        harness.end(f"pick[{index}]", SUCCESS, skips=[unchosen])
        assert harness.step() == [f"{chosen}[{index}]"]


@pytest.mark.parametrize(
    ("rule", "verdicts"),
    [
        ("all_success", [SUCCESS, TaskState.UPSTREAM_FAILED, SKIPPED]),
        ("all_failed", [SKIPPED, SUCCESS, SKIPPED]),
        ("all_done", [SUCCESS, SUCCESS, SUCCESS]),
        ("all_skipped", [SKIPPED, SKIPPED, SUCCESS]),
        ("one_success", [SUCCESS, TaskState.UPSTREAM_FAILED, SKIPPED]),
        ("one_failed", [SKIPPED, SUCCESS, SKIPPED]),
        ("one_done", [SUCCESS, SUCCESS, SKIPPED]),
        ("none_failed", [SUCCESS, TaskState.UPSTREAM_FAILED, SUCCESS]),
        ("none_skipped", [SUCCESS, SUCCESS, SKIPPED]),
        ("none_failed_min_one_success", [SUCCESS, TaskState.UPSTREAM_FAILED, SKIPPED]),
    ],
)
def test_a_rule_in_a_mapped_group_sees_only_its_own_index_in_any_order(rule, verdicts):
    group = {"expansion": Expansion("group", 3, of_group=True)}
    for order in itertools.permutations(enumerate([SUCCESS, FAILED, SKIPPED])):
        run = make_run(task("act", "next", **group), task("next", trigger_rule=TriggerRule(rule), **group))
        harness = EngineHarness(run)
        harness.step()
        for index, state in order:
            harness.end(f"act[{index}]", state)
            for started in harness.step():
                harness.end(started, SUCCESS)
            assert states(run)[f"next[{index}]"] == verdicts[index]
        assert [states(run)[f"next[{index}]"] for index in range(3)] == verdicts


def test_a_teardown_waits_for_all_the_work_and_does_not_hide_its_failure():
    work = [task("slow", "join"), task("broken", "join"), task("join", "drop")]
    run = make_run(task("create", "broken", "drop", "slow", role="setup"), *work, task("drop", **TEARDOWN))
    harness = EngineHarness(run)
    harness.step()
    harness.end("create", SUCCESS)
    harness.step()
    harness.end("broken", FAILED)
    assert harness.step() == []
    harness.end("slow", SUCCESS)
    assert harness.step() == ["drop"]
    harness.end("drop", SUCCESS)
    harness.step()
    assert run.info.state == "failed"
    assert run.graph.with_setups_and_teardowns({"slow"}) == {"create", "slow", "drop"}


def test_a_task_that_waits_frees_its_slot_and_goes_on_with_the_same_try():
    harness, later = (
        EngineHarness(make_run(task("a", priority_weight=2), task("b")), slots=1),
        NOON + timedelta(hours=1),
    )
    harness.step()
    first = harness.end("a", TaskState.UP_FOR_RESCHEDULE, retry_at=later, wait=ForTime(until=later))
    assert harness.step() == ["b"]
    harness.end("b", SUCCESS)
    assert harness.step() == [] and harness.step(later) == ["a"]
    job = harness.live[0][1]
    assert (job.task, job.log) == (replace(first.task, resumed=True), first.id)


def test_triggers_run_without_a_slot_up_to_their_own_limit():
    harness = EngineHarness(make_run(task("t", **over("t", TRIGGERS_PER_DAG + 1))), slots=1)
    while harness.step() and (
        working := [n for n, (_, job) in enumerate(harness.live) if not job.task.watching]
    ):
        harness.end(working[0], TaskState.DEFERRED, wait=ForTrigger())
    assert len(harness.live) == TRIGGERS_PER_DAG and harness.engine.dispatcher.used == 0
    harness.end(0, TaskState.DEFERRED, retry_at=NOON, wait=ForTime(until=NOON))
    assert sorted(harness.step()) == ["t[0]", f"t[{TRIGGERS_PER_DAG}]"]


def test_a_full_pool_holds_back_no_task_of_another():
    crowd = [task(f"t{n}", pool="full", priority_weight=99) for n in range(1000)]
    harness = EngineHarness(make_run(*crowd, task("modest", pool="empty"), task("lost", pool="absent")))
    harness.engine.dispatcher.set_pools({"full": 1, "empty": 1})
    assert harness.step() == ["t0", "modest"]
    harness.engine.dispatcher.set_pools({"full": 2, "absent": 1})
    assert harness.step() == ["t1", "lost"]


@pytest.mark.parametrize("seed", range(20))
def test_a_wide_task_starts_amid_a_stream_of_small_ones_and_no_pool_overflows(seed):
    chance = random.Random(seed)
    streams = [make_run(*(task(f"s{n}", pool="p") for n in range(200)), dag_id=f"small{d}") for d in range(3)]
    harness = EngineHarness(*streams)
    harness.engine.dispatcher.set_pools({"p": 10})
    started = harness.step()
    harness.engine.start(make_run(task("wide", pool="p", pool_slots=10), dag_id="wide"), NOON)
    while harness.live:
        assert sum(10 if job.task.task_id == "wide" else 1 for _, job in harness.live) <= 10
        harness.end(chance.randrange(len(harness.live)), SUCCESS)
        started += harness.step()
    assert len(started) == 601 and started.index("wide") < 15


def test_a_reservation_ends_with_the_run_that_made_it():
    wide = make_run(task("wide", pool="p", pool_slots=2), dag_id="wide")
    harness = EngineHarness(make_run(task("holder", pool="p"), dag_id="holder"))
    harness.engine.dispatcher.set_pools({"p": 2})
    harness.step()
    harness.engine.start(wide, NOON)
    harness.step()
    harness.engine.start(make_run(task("small", pool="p"), dag_id="small"), NOON)
    assert harness.step() == []
    harness.engine.forget(wide.key)
    assert harness.step() == ["small"]


@pytest.mark.parametrize("of_group", [False, True])
def test_an_empty_map_passes_on_a_failure_above_it(of_group):
    empty = task("each", "publish", expansion=Expansion("scope", 0, of_group))
    run = make_run(task("slow", "each"), empty, task("publish", trigger_rule=TriggerRule.NONE_FAILED))
    harness = EngineHarness(run)
    assert harness.step() == ["slow"]
    harness.end("slow", FAILED)
    assert harness.step() == [] and run.info.state == "failed"


def test_a_mapped_guard_skips_the_same_index_of_a_mapped_task():
    harness = EngineHarness(
        make_run(
            task("guard", "work", may_skip="descendants", **over("guard", 2)), task("work", **over("work", 2))
        )
    )
    harness.step()
    harness.end("guard[0]", SUCCESS, skips=["work"])
    harness.end("guard[1]", SUCCESS)
    assert harness.step() == ["work[1]"]


def test_a_crowd_of_heavy_tasks_does_not_starve_a_light_dag():
    crowd = make_run(task("heavy", priority_weight=9, **over("heavy", 200)), dag_id="crowd")
    harness, started = EngineHarness(crowd, make_run(task("light"), dag_id="light"), slots=1), []
    while "light" not in (started := started + harness.step()):
        harness.end(0, SUCCESS)
    assert 10 < len(started) < 25
