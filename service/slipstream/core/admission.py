"""Which queued runs may start. A DAG's live runs share one limit, and each backfill has its own."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from slipstream.core.run import Run


class Candidate(NamedTuple):
    key: int
    date: datetime


def admit(
    queued: Sequence[Candidate], active: Collection[Run], limit: int
) -> tuple[list[Candidate], list[Run]]:
    """The candidates to start, and the runs that go back into the queue to make room for them.

    A run that can only wait for an earlier one gives way to it: holding on would deadlock both.
    """
    room = max(0, limit - len(active))
    starting, yielding = list(queued[:room]), []
    stalled = sorted((run for run in active if run.stalled), key=lambda run: run.date)
    for candidate in queued[room:]:
        if not stalled or stalled[-1].date <= candidate.date:
            break
        starting.append(candidate)
        yielding.append(stalled.pop())
    return starting, yielding
