"""What the end of an attempt makes of its task instance."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slipstream.core.scheduling.outcomes import (
    LONGEST_BACKOFF,
    Attempt,
    callback_due,
    lost_outcome,
    result_of,
    retry_delay,
)
from slipstream.core.scheduling.transitions import IllegalMoveError
from slipstream.core.states import TaskState
from slipstream.core.waits import ForTime, ForTrigger
from slipstream.protocol.jobs import Outcome
from tests.core.engine_kit import NOON, task

LOAD = task("load", retries=1, retry_delay=60, callbacks=("failure", "retry", "skipped"))
IN_A_MINUTE, TOMORROW = NOON + timedelta(minutes=1), NOON + timedelta(days=1)


def attempt(try_number=1, state=TaskState.RUNNING, of=LOAD):
    return Attempt("id", of, state, try_number, max_tries=1)


@pytest.mark.parametrize(
    ("try_number", "outcome", "expected"),
    [
        (1, Outcome(state="success"), ("success", None, None)),
        (1, Outcome(state="skipped"), ("skipped", None, "skipped")),
        (1, Outcome(state="failed"), ("up_for_retry", IN_A_MINUTE, "retry")),
        (1, Outcome(state="failed", callbacks_done=True), ("up_for_retry", IN_A_MINUTE, None)),
        (1, Outcome(state="failed", final=True), ("failed", None, "failure")),
        (2, Outcome(state="failed"), ("failed", None, "failure")),
        (2, Outcome(state="waiting", wait=ForTime(until=TOMORROW)), ("up_for_reschedule", TOMORROW, None)),
        (2, Outcome(state="waiting", wait=ForTime(deferred=True)), ("deferred", None, None)),
        (2, Outcome(state="waiting", wait=ForTrigger()), ("deferred", None, None)),
    ],
)
def test_an_outcome_gives_the_next_state_the_time_to_wake_and_the_callback(try_number, outcome, expected):
    result = result_of(attempt(try_number), outcome, NOON)
    assert (result.state, result.retry_at, callback_due(LOAD, outcome, result)) == expected


@pytest.mark.parametrize(
    ("state", "expected"),
    [("queued", "up_for_retry"), ("running", "up_for_retry"), ("deferred", "deferred")],
)
def test_a_lost_attempt_costs_a_try_unless_it_only_ran_a_trigger(state, expected):
    lost = attempt(state=TaskState(state))
    assert result_of(lost, lost_outcome(lost.state, "lost"), NOON).state == expected


def test_an_attempt_that_no_worker_claimed_cannot_succeed():
    with pytest.raises(IllegalMoveError, match="from queued to success"):
        result_of(attempt(state=TaskState.QUEUED), Outcome(state="success"), NOON)


@given(st.floats(0, 600), st.integers(1, 5000), st.none() | st.floats(1, 3600), st.text(max_size=8))
def test_a_back_off_doubles_within_its_bounds(delay, try_number, most, seed):
    waited = retry_delay(
        task("t", retry_delay=delay, retry_backoff=2, max_retry_delay=most), try_number, seed
    )
    ceiling = min(most or LONGEST_BACKOFF, LONGEST_BACKOFF)
    grown = delay * 2.0 ** (try_number - 1) if try_number < 900 else None
    assert waited <= ceiling
    if grown is not None:
        assert min(grown, ceiling) <= waited <= 2 * grown + 2
