"""The state machine, with no database and no clock."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slipstream.core.dag.dialects import Dialect
from slipstream.core.dag.graph import Graph
from slipstream.core.dag.mapping import Expansion
from slipstream.core.scheduling import trigger_rules
from slipstream.core.scheduling.admission import Candidate, admit
from slipstream.core.states import RunState, TaskState, TriggerRule, WeightRule
from slipstream.core.waits import ForTime
from slipstream.protocol.events import AttemptResult
from tests.core.engine_kit import NOON, EngineHarness, make_run, states, task

SUCCESS, FAILED, SKIPPED = TaskState.SUCCESS, TaskState.FAILED, TaskState.SKIPPED
UPSTREAM_FAILED = TaskState.UPSTREAM_FAILED

# What Airflow does, for upstream tasks that (o)succeeded, (f)ailed, were (s)kipped or (u)pstream_failed.
MIXES = ["o", "f", "s", "u", "of", "os", "fs", "ofs"]
AIRFLOW = {
    "all_success": "run fail skip fail fail skip fail fail",
    "all_failed": "skip run skip run skip skip skip skip",
    "all_done": "run run run run run run run run",
    "all_skipped": "skip skip run skip skip skip skip skip",
    "all_done_min_one_success": "run fail skip fail run skip skip skip",
    "one_success": "run fail skip fail run run fail run",
    "one_failed": "skip run skip run run skip run run",
    "one_done": "run run skip skip run run run run",
    "none_failed": "run fail run fail fail run fail fail",
    "none_skipped": "run run skip run run skip skip skip",
    "none_failed_min_one_success": "run fail skip fail fail run fail fail",
    "always": "run run run run run run run run",
}


@pytest.mark.parametrize("rule", AIRFLOW)
def test_each_trigger_rule_ends_as_in_airflow(rule):
    letters = {"o": SUCCESS, "f": FAILED, "s": SKIPPED, "u": UPSTREAM_FAILED}
    ends = {"run": SUCCESS, "skip": SKIPPED, "fail": UPSTREAM_FAILED}
    for mix, expected in zip(MIXES, AIRFLOW[rule].split(), strict=True):
        judged = task("judged", trigger_rule=TriggerRule(rule), empty=True)
        run = make_run(
            *(task(name, "judged") for name in mix), judged, states={name: letters[name] for name in mix}
        )
        EngineHarness(run).step()
        assert states(run)["judged"] is ends[expected], mix


@st.composite
def graphs(draw):
    size = draw(st.integers(1, 12))
    return [
        task(
            f"t{n}",
            *(f"t{later}" for later in range(n + 1, size) if draw(st.integers(0, 2)) == 0),
            trigger_rule=draw(st.sampled_from(list(TriggerRule))),
            empty=draw(st.integers(0, 3)) == 0,
            priority_weight=draw(st.integers(-3, 9)),
            weight_rule=draw(st.sampled_from(list(WeightRule))),
        )
        for n in range(size)
    ]


@given(graphs())
def test_a_total_weight_counts_each_relative_once(tasks):
    graph = Graph(tasks)
    for spec in tasks:
        rule = spec.weight_rule
        counted = graph.around([spec.task_id], upstream=rule == "upstream", downstream=rule == "downstream")
        assert graph.priorities[spec.task_id].weight == sum(graph.tasks[t].priority_weight for t in counted)


def test_a_run_costs_one_rule_evaluation_per_edge_and_task(monkeypatch):
    judged = []
    monkeypatch.setattr(
        "slipstream.core.scheduling.run.evaluate_trigger_rule",
        lambda *args: judged.append(1) or trigger_rules.evaluate_trigger_rule(*args),
    )
    middle = [f"m{n}" for n in range(2000)]
    harness = EngineHarness(
        make_run(task("first", *middle), *(task(name, "last") for name in middle), task("last")), slots=8
    )
    while harness.step() or harness.live:
        harness.end(0, SUCCESS)
    assert 2002 <= len(judged) <= 4000 + 2002


def test_a_long_chain_of_empty_tasks_ends_in_one_step():
    run = make_run(*(task(f"t{n}", f"t{n + 1}", empty=True) for n in range(5000)), task("t5000", empty=True))
    harness = EngineHarness(run)
    assert harness.step() == []
    (decision,) = harness.decisions
    assert (decision.write.started, decision.write.state, len(decision.write.moves)) == (
        True,
        "success",
        5001,
    )


def test_a_task_that_keeps_its_pool_while_deferred_frees_its_slot_and_goes_first_when_it_wakes():
    waiter = make_run(task("trigger", pool="one", limited_while_deferred=True), dag_id="a", backfill=1)
    harness, later = EngineHarness(waiter, slots=1), NOON + timedelta(minutes=1)
    harness.engine.dispatcher.set_pools({"one": 1, "default_pool": -1})
    assert harness.step() == ["trigger"]
    harness.engine.start(
        make_run(task("rival", pool="one", priority_weight=9), task("other"), dag_id="b"), NOON
    )
    harness.end("trigger", TaskState.DEFERRED, wait=ForTime(), retry_at=later)
    assert harness.step() == ["other"]
    assert harness.step(later) == []
    harness.end("other", SUCCESS)
    assert harness.step(later) == ["trigger"]
    harness.end("trigger", SUCCESS)
    assert harness.step(later) == ["rival"]


def test_a_retry_waits_for_its_time():
    harness, later = (
        EngineHarness(make_run(task("load", retries=1, retry_delay=60))),
        NOON + timedelta(minutes=1),
    )
    harness.step()
    harness.end("load", TaskState.UP_FOR_RETRY, retry_at=later)
    assert harness.step() == [] and harness.engine.next_alarm() == later
    assert harness.step(later) == ["load"]
    (move,) = harness.decisions[0].write.moves
    assert (move.was, move.try_number) == ("up_for_retry", 2)


def test_an_outcome_that_is_reported_twice_counts_once():
    run = make_run(task("a", "join"), task("b", "join"), task("join"))
    harness = EngineHarness(run)
    harness.step()
    job = harness.end("a", SUCCESS)
    harness.engine.attempt_ended(job.id, AttemptResult(SUCCESS))
    assert harness.step() == [] and harness.engine.dispatcher.used == 1


def test_a_chosen_skip_beats_the_trigger_rule():
    run = make_run(
        task("pick", "no", "yes", may_skip="children"),
        task("no", trigger_rule=TriggerRule.ALL_DONE),
        task("yes"),
    )
    harness = EngineHarness(run)
    harness.step()
    harness.end("pick", SUCCESS, skips=["no"])
    assert harness.step() == ["yes"] and states(run)["no"] is SKIPPED


def test_the_last_tasks_decide_how_a_run_ends():
    tidy = task("tidy", trigger_rule=TriggerRule.ALL_DONE, empty=True)
    hidden = make_run(task("broken", "tidy"), tidy, states={"broken": FAILED})
    plain = make_run(task("broken"), tidy, states={"broken": FAILED}, callbacks=("failure",))
    harness = EngineHarness(hidden, plain)
    harness.step()
    assert [(d.write.state, d.write.callback) for d in harness.decisions] == [
        ("success", None),
        ("failed", "failure"),
    ]


def test_a_task_that_was_ready_waits_again_when_its_upstream_is_cleared():
    run = make_run(task("a", "b"), task("b"), states={"b": TaskState.SCHEDULED})
    assert EngineHarness(run).step() == ["a"] and states(run)["b"] is None


def one_at_a_time(harness):
    while harness.step():
        job = harness.end(0, SUCCESS)
        yield job.run.dag_id, job.run.run_id, job.task.task_id


def test_heavier_tasks_start_first_also_across_dags():
    light = make_run(task("l1", "l2"), task("l2"), dag_id="light")
    heavy = make_run(
        task("low", priority_weight=2), task("feeds", "top"), task("top", priority_weight=9), dag_id="heavy"
    )
    order = [task_id for _, _, task_id in one_at_a_time(EngineHarness(light, heavy, slots=1))]
    assert order == ["feeds", "top", "low", "l1", "l2"]


def test_a_backlog_takes_turns_with_other_dags_and_a_backfill_goes_last():
    filling = make_run(task("t", priority_weight=99), dag_id="filling", day=-9000, backfill=1)
    backlog = [make_run(task("t", "u"), task("u"), dag_id="backlog", day=day) for day in range(-900, -890)]
    harness = EngineHarness(filling, *backlog, make_run(task("t"), dag_id="other"), slots=1)
    order = [dag_id for dag_id, _, _ in one_at_a_time(harness)]
    assert order.index("other") == 1 and order[-1] == "filling"


@pytest.mark.parametrize(("dialect", "expected"), [(Dialect.AIRFLOW2, 2), (Dialect.AIRFLOW3, 4)])
def test_max_active_tasks_spans_runs_only_in_airflow_2(dialect, expected):
    harness = EngineHarness(
        *(make_run(task("a"), task("b"), task("c"), day=day, dialect=dialect) for day in (0, 1))
    )
    harness.engine.dispatcher.configure("dag", paused=False, max_active_tasks=2)
    assert len(harness.step()) == expected


def test_a_task_at_its_own_limit_holds_back_no_other():
    tasks = (task("single", max_active_tis_per_dag=1, priority_weight=9), task("free"))
    harness = EngineHarness(make_run(*tasks, day=0), make_run(*tasks, day=1))
    assert sorted(harness.step()) == ["free", "free", "single"]
    harness.end("single", SUCCESS)
    assert harness.step() == ["single"]


def test_a_pause_holds_back_all_but_backfills():
    harness = EngineHarness(make_run(task("live")), make_run(task("filled"), day=-1, backfill=1))
    harness.engine.dispatcher.configure("dag", paused=True, max_active_tasks=16)
    assert harness.step() == ["filled"]
    harness.engine.dispatcher.configure("dag", paused=False, max_active_tasks=16)
    assert harness.step() == ["live"]


def test_a_run_that_waits_for_the_past_yields_only_to_an_earlier_one():
    waiting = make_run(task("t", depends_on_past=True), day=1)
    harness = EngineHarness(waiting)
    earlier, later = Candidate(101, NOON), Candidate(102, NOON + timedelta(days=2))
    assert admit([earlier], [waiting], 1) == ([], [])  # its past has not been looked up yet
    harness.engine.past_looked_up(waiting, waiting.nodes["t"].instances[-1], met=False)
    assert admit([later], [waiting], 1) == ([], [])
    assert admit([earlier, later], [waiting], 1) == ([earlier], [waiting])
    harness.step()
    harness.engine.requeue(waiting)
    harness.step()
    assert harness.decisions[0].write.state is RunState.QUEUED and not harness.engine.runs


def test_a_run_keeps_its_place_while_a_mapped_task_is_yet_to_be_expanded():
    mapped = task("mapped", expansion=Expansion("mapped", "source"))
    waiting = make_run(task("t", depends_on_past=True), task("source", "mapped"), mapped, day=1)
    harness, earlier = EngineHarness(waiting), Candidate(101, NOON)
    harness.engine.past_looked_up(waiting, waiting.nodes["t"].instances[-1], met=False)
    assert harness.step() == ["source"]
    harness.end("source", SUCCESS, length=1)
    assert admit([earlier], [waiting], 1) == ([], [])
    assert harness.step() == ["mapped[0]"]
    harness.end("mapped[0]", SUCCESS)
    assert admit([earlier], [waiting], 1) == ([earlier], [waiting])
