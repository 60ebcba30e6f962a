"""Decides which queued runs may start.

A DAG's runs outside backfills share its `max_active_runs`, and each backfill has a limit of its own.
"""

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


def date_blocker(not_before: datetime, now: datetime) -> Reason | None:
    return Reason.FUTURE_RUN if not_before > now else None


def backfill_blocker(*, is_paused: bool, places: int) -> Reason | None:
    """Why a backfill that has room for `places` more runs starts none, or None if it may start some."""
    if is_paused:
        return Reason.BACKFILL_PAUSED
    return None if places else Reason.BACKFILL_FULL


def admit(
    queued: Sequence[Candidate], active: Collection[Run], limit: int
) -> tuple[list[Candidate], list[Run]]:
    """Returns the candidates to start, and the active runs that go back into the queue to make room for them.

    A run that can only wait for an earlier run (`depends_on_past`) gives its place to that run. If it kept
    the place, the two would deadlock.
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
