"""Trigger rules: what the states of a task's upstream tasks mean for it.

A verdict other than WAIT is given only once no further outcome could change it, so the order in
which upstream tasks end never matters.
"""

from dataclasses import dataclass
from enum import Enum, auto

from slipstream.core.states import TaskState, TriggerRule


class Verdict(Enum):
    WAIT = auto()
    RUN = auto()
    SKIP = auto()
    UPSTREAM_FAILED = auto()


@dataclass(slots=True)
class Tally:
    """How one task's upstream tasks have ended so far."""

    total: int = 0
    success: int = 0
    skipped: int = 0
    failed: int = 0
    upstream_failed: int = 0

    def count(self, state: TaskState | None) -> None:
        match state:
            case TaskState.SUCCESS:
                self.success += 1
            case TaskState.SKIPPED:
                self.skipped += 1
            case TaskState.FAILED:
                self.failed += 1
            case TaskState.UPSTREAM_FAILED:
                self.upstream_failed += 1


def judge(rule: TriggerRule, tally: Tally) -> Verdict:
    if not tally.total:
        return Verdict.RUN
    success, skipped, failures = tally.success, tally.skipped, tally.failed + tally.upstream_failed
    run, skip, fail = Verdict.RUN, Verdict.SKIP, Verdict.UPSTREAM_FAILED

    def at_the_end(verdict: Verdict) -> Verdict:
        return verdict if success + skipped + failures == tally.total else Verdict.WAIT

    match rule:
        case TriggerRule.ALL_SUCCESS:
            return fail if failures else at_the_end(skip if skipped else run)
        case TriggerRule.ALL_FAILED:
            return skip if success or skipped else at_the_end(run)
        case TriggerRule.ALL_DONE | TriggerRule.ALL_DONE_SETUP_SUCCESS:
            return at_the_end(run)
        case TriggerRule.ALL_DONE_MIN_ONE_SUCCESS:
            return skip if skipped else at_the_end(run if success else fail)
        case TriggerRule.ALL_SKIPPED:
            return skip if success or failures else at_the_end(run)
        case TriggerRule.ONE_SUCCESS:
            return run if success else at_the_end(fail if failures else skip)
        case TriggerRule.ONE_FAILED:
            return run if failures else at_the_end(skip)
        case TriggerRule.ONE_DONE:
            return run if success or tally.failed else at_the_end(skip)
        case TriggerRule.NONE_FAILED:
            return fail if failures else at_the_end(run)
        case TriggerRule.NONE_SKIPPED:
            return skip if skipped else at_the_end(run)
        case TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS:
            return fail if failures else at_the_end(run if success else skip)
        case _:  # always
            return run
