"""The manual's table of trigger rules is whole, and names the states that each rule can give."""

import re
from itertools import combinations

from slipstream.core.scheduling.trigger_rules import Tally, Verdict, evaluate_trigger_rule
from slipstream.core.states import TaskState, TriggerRule
from tests.docs.manual import page

ENDS = (TaskState.SUCCESS, TaskState.FAILED, TaskState.UPSTREAM_FAILED, TaskState.SKIPPED)
STATES = {Verdict.SKIP: "skipped", Verdict.UPSTREAM_FAILED: "upstream_failed"}


def states_instead_of_running(rule):
    tallies = [Tally(seen=frozenset(seen)) for size in (1, 2) for seen in combinations(ENDS, size)]
    is_teardown = rule is TriggerRule.ALL_DONE_SETUP_SUCCESS
    verdicts = {evaluate_trigger_rule(rule, each, each if is_teardown else Tally())[0] for each in tallies}
    return {STATES[verdict] for verdict in verdicts - {Verdict.RUN}}


def test_the_table_matches_the_rules():
    section = page("writing-dags.md").section("Trigger rules")
    rows = re.findall(r"^\| `(\w+)`.*\|(.*)\|$", section, re.MULTILINE)
    assert {rule: set(re.findall(r"`(\w+)`", otherwise)) for rule, otherwise in rows} == {
        rule: states_instead_of_running(rule) for rule in TriggerRule
    }
