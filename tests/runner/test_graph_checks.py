"""What the checker says of a graph must be what the engine then does with it."""

from hypothesis import given, settings
from hypothesis import strategies as st

from slipstream.core.dag.graph import Graph
from slipstream.core.states import RunState, TaskState, TriggerRule
from slipstream.runner.inspection.graph_checks import RunSimulator
from tests.core.engine_kit import EngineHarness, make_run, states, task

RULES = [TriggerRule.ALL_SUCCESS] * 8 + [TriggerRule.ALL_DONE] * 4 + list(TriggerRule)


@st.composite
def graphs(draw):
    """t0 is a branch, with t1 and t2 among its choices."""
    size = draw(st.integers(4, 8))
    return [
        task(
            f"t{n}",
            *(f"t{m}" for m in range(n + 1, size) if (n == 0 and m < 3) or (m > 2 and draw(st.booleans()))),
            trigger_rule=draw(st.sampled_from(RULES)),
            may_skip="children" if n == 0 else None,
        )
        for n in range(size)
    ]


def played(tasks, *, failing=None, skips=()):
    harness = EngineHarness(run := make_run(*tasks))
    while harness.step() or harness.live:
        name = harness.live[0][1].task.task_id
        state = TaskState.FAILED if name == failing else TaskState.SUCCESS
        harness.end(0, state, skips=skips if name == "t0" else ())
    return run


@settings(derandomize=True, max_examples=300)
@given(graphs())
def test_a_reported_join_is_skipped_under_every_choice(tasks):
    graph, choices = Graph(tasks), [["t1"], ["t2"]]
    for join in RunSimulator(graph).skipped_joins("t0", choices):
        assert states(played(tasks))[join] is TaskState.SUCCESS
        for choice in choices:
            skips = set(graph.downstream["t0"]) - graph.around(choice, upstream=False, downstream=True)
            assert states(played(tasks, skips=tuple(skips)))[join] is TaskState.SKIPPED


@settings(derandomize=True, max_examples=300)
@given(graphs())
def test_a_reported_failure_leaves_the_run_successful(tasks):
    for _, failing_task in RunSimulator(Graph(tasks)).hiding_leaves(fail_fast=False):
        run = played(tasks, failing=failing_task)
        assert (states(run)[failing_task], run.conclusion()) == (TaskState.FAILED, RunState.SUCCESS)


def test_a_wide_join_costs_no_more_than_its_edges(monkeypatch):
    middle = [f"m{n}" for n in range(3000)]
    last = task("last", trigger_rule=TriggerRule.ALL_DONE)
    simulator = RunSimulator(Graph([*(task(name, "end", "last") for name in middle), task("end"), last]))
    sizes, end_of = [], simulator._end_of
    monkeypatch.setattr(
        simulator, "_end_of", lambda name, ends: sizes.append(len(ends)) or end_of(name, ends)
    )
    assert list(simulator.hiding_leaves(fail_fast=False)) == []
    assert sum(sizes) <= 4 * len(middle)
