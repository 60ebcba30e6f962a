"""Which queued runs may start. A DAG's live runs share one limit, and each backfill has its own."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from slipstream.core.reasons import Reason
from slipstream.core.scheduling.run import Run


class Candidate(NamedTuple):
    key: int
    date: datetime


def free_places(limit: int, taken: int) -> int:
    return max(0, limit - taken)


def date_hold(not_before: datetime, now: datetime) -> Reason | None:
    return Reason.FUTURE_RUN if not_before > now else None


def backfill_hold(*, is_paused: bool, places: int) -> Reason | None:
    """Why a backfill starts none of its runs, if it has so many places for them."""
    if is_paused:
        return Reason.BACKFILL_PAUSED
    return None if places else Reason.BACKFILL_FULL


def admit(
    queued: Sequence[Candidate], active: Collection[Run], limit: int
) -> tuple[list[Candidate], list[Run]]:
    """The candidates to start, and the runs that go back into the queue to make room for them.

    A run that can only wait for an earlier one gives way to it: holding on would deadlock both.
    """
    room = free_places(limit, len(active))
    starting, yielding = list(queued[:room]), []
    stalled = sorted((run for run in active if run.stalled), key=lambda run: run.date)
    for candidate in queued[room:]:
        if not stalled or stalled[-1].date <= candidate.date:
            break
        starting.append(candidate)
        yielding.append(stalled.pop())
    return starting, yielding
