"""Which task a run's ending names."""

import pytest

from slipstream.common.limits import LISTED_FAILURES
from slipstream.core.scheduling.failures import ending_by, ending_of
from slipstream.core.states import TaskState, TriggerRule
from tests.core.engine_kit import EngineHarness, make_run, task

ON_FAILURE, ALWAYS = {"trigger_rule": TriggerRule.ONE_FAILED}, {"trigger_rule": TriggerRule.ALL_DONE}


def failure(task_id, map_index=-1):
    return {"task_id": task_id, "map_index": map_index, "error": f"{task_id} broke"}


@pytest.mark.parametrize(
    ("tasks", "outcomes", "cause", "root"),
    [
        ([task("a", "b"), task("b", "c"), task("c")], "-a", "failed", "a"),
        ([task("a", "c"), task("b", "c"), task("c")], "-b -a", "failed", "b"),
        ([task("a", "watcher"), task("watcher", **ON_FAILURE)], "-a -watcher", "failed", "a"),
        ([task("a", "handler"), task("handler", **ON_FAILURE)], "-a +handler", "succeeded", None),
        ([task("a", "tidy"), task("tidy", "b", **ALWAYS), task("b")], "-a +tidy -b", "failed", "b"),
        ([task("a", "tidy"), task("tidy", **ALWAYS), task("b")], "-a -b +tidy", "failed", "b"),
    ],
)
def test_the_root_is_the_first_failure_that_was_not_handled(tasks, outcomes, cause, root):
    harness, failures = EngineHarness(run := make_run(*tasks)), []
    for outcome in outcomes.split():
        harness.step()
        harness.end(outcome[1:], TaskState.FAILED if outcome[0] == "-" else TaskState.SUCCESS)
        failures += [failure(outcome[1:])] * (outcome[0] == "-")
    harness.step()
    ending = ending_of(run, failures)
    assert (ending["cause"], ending["task_id"], ending["failed_task_count"]) == (cause, root, len(failures))


def test_the_root_is_listed_however_many_failures_were_handled_before_it():
    failures = [*(failure("many", index) for index in range(100)), failure("root")]
    assert ending_by("failed", failures, {"root"})["failed_tasks"] == [
        failure("root"),
        *failures[: LISTED_FAILURES - 1],
    ]
