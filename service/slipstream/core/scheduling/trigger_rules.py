"""Trigger rules: what the states of a task's upstream tasks mean for it.

A verdict other than WAIT is given only once no further outcome could change it, so the order in
which upstream tasks end never matters.
"""

from dataclasses import dataclass
from enum import Enum, auto

from slipstream.core.dag.graph import Link
from slipstream.core.states import FAILURES, FINISHED, TaskState, TriggerRule


class Verdict(Enum):
    WAIT = auto()
    RUN = auto()
    SKIP = auto()
    UPSTREAM_FAILED = auto()


Ruling = tuple[Verdict, Link]  # a verdict, and the kind of dependency that decided it


@dataclass(slots=True)
class Tally:
    """The states in which some upstream tasks have ended so far, and how many tasks are still pending.

    No trigger rule needs to know how many ended in each state.
    """

    pending: int = 0
    seen: frozenset[TaskState | None] = frozenset()

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.pending + other.pending, self.seen | other.seen)

    def record(self, state: TaskState | None, *, last: bool) -> bool:
        """Records that an upstream instance has ended, and returns True if that could change a verdict.

        `last` says that it was the last unfinished instance of its task.
        """
        is_new = state not in self.seen
        if is_new:
            self.seen |= {state}
        self.pending -= last
        return is_new or (last and not self.pending)


def evaluate_trigger_rule(rule: TriggerRule, upstream: Tally, setups: Tally) -> Ruling:
    """Evaluates a trigger rule.

    For a teardown, `setups` tallies its own setups. For any other task, it tallies the setups further
    upstream that the task relies on.
    """
    if rule is TriggerRule.ALWAYS:
        return Verdict.RUN, Link.UPSTREAM
    if rule is TriggerRule.ALL_DONE_SETUP_SUCCESS:
        if upstream.pending:
            return Verdict.WAIT, Link.UPSTREAM
        return _by_rule(TriggerRule.ONE_SUCCESS, setups), Link.SETUP
    if setups.pending:
        return Verdict.WAIT, Link.SETUP
    if setups.seen and (by_setups := _by_rule(TriggerRule.ALL_SUCCESS, setups)) is not Verdict.RUN:
        return by_setups, Link.SETUP
    return _by_rule(rule, upstream), Link.UPSTREAM


def decisive_states(rule: TriggerRule, ruling: Ruling) -> set[TaskState]:
    """The upstream states of which each would lead to this ruling on its own."""

    def alone(state: TaskState) -> Ruling:
        tally = Tally(seen=frozenset({state}))
        return (
            evaluate_trigger_rule(rule, Tally(), tally)
            if ruling[1] is Link.SETUP
            else evaluate_trigger_rule(rule, tally, Tally())
        )

    return {state for state in FINISHED if alone(state) == ruling}


def _by_rule(rule: TriggerRule, tally: Tally) -> Verdict:
    seen = tally.seen
    if not seen and not tally.pending:
        return Verdict.RUN
    success, skipped, failures = TaskState.SUCCESS in seen, TaskState.SKIPPED in seen, bool(seen & FAILURES)
    run, skip, fail = Verdict.RUN, Verdict.SKIP, Verdict.UPSTREAM_FAILED

    def at_the_end(verdict: Verdict) -> Verdict:
        return Verdict.WAIT if tally.pending else verdict

    match rule:
        case TriggerRule.ALL_SUCCESS:
            return fail if failures else at_the_end(skip if skipped else run)
        case TriggerRule.ALL_FAILED:
            return skip if success or skipped else at_the_end(run)
        case TriggerRule.ALL_DONE_MIN_ONE_SUCCESS:
            return skip if skipped else at_the_end(run if success else fail)
        case TriggerRule.ALL_SKIPPED:
            return skip if success or failures else at_the_end(run)
        case TriggerRule.ONE_SUCCESS:
            return run if success else at_the_end(fail if failures else skip)
        case TriggerRule.ONE_FAILED:
            return run if failures else at_the_end(skip)
        case TriggerRule.ONE_DONE:
            return run if success or TaskState.FAILED in seen else at_the_end(skip)
        case TriggerRule.NONE_FAILED:
            return fail if failures else at_the_end(run)
        case TriggerRule.NONE_SKIPPED:
            return skip if skipped else at_the_end(run)
        case TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS:
            return fail if failures else at_the_end(run if success else skip)
        case _:  # all_done
            return at_the_end(run)
