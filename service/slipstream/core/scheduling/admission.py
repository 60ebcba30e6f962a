"""Decides which queued runs may start, and in which order.

A DAG's runs outside backfills share its `max_active_runs`, and each backfill has a limit of its own. All of
them share its `run_rate_limit`.
"""

import heapq
import itertools
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from slipstream.core.dag.spec import RateLimit
from slipstream.core.reasons import Reason
from slipstream.core.scheduling.run import Run

UNLIMITED = sys.maxsize
_LEAST_OPENINGS = 100


class Candidate(Struct, frozen=True, gc=False):
    """A queued run. Among the runs of one concurrency key, the smallest starts first."""

    key: int
    date: datetime
    concurrency_key: str | None = None
    priority: int = 0

    def __lt__(self, other: "Candidate") -> bool:
        return (-self.priority, self.date, self.key) < (-other.priority, other.date, other.key)


def has_no_key_or_priority(concurrency_key: str | None, priority: int) -> bool:
    """Only such runs count when a schedule or an asset asks for room to create a run.

    Otherwise a long queue of callers' runs would keep scheduled runs from ever getting into the queue.
    """
    return concurrency_key is None and priority == 0


def free_places(limit: int, taken: int) -> int:
    return max(0, limit - taken)


def date_blocker(not_before: datetime, now: datetime) -> Reason | None:
    return Reason.FUTURE_RUN if not_before > now else None


def key_blocker(concurrency_key: str | None, active: Counter[str | None], limit: int | None) -> Reason | None:
    """`active` counts the active runs by concurrency key. Runs without a key have no such limit."""
    is_full = concurrency_key is not None and limit is not None and active[concurrency_key] >= limit
    return Reason.MAX_ACTIVE_RUNS_PER_KEY if is_full else None


def starts_allowed(limit: RateLimit, starts: Sequence[datetime], now: datetime) -> int:
    """How many runs may start now. `starts` has the times of the latest starts, oldest first."""
    expired = bisect_right(starts, now - timedelta(seconds=limit.seconds))
    return free_places(limit.starts, len(starts) - expired)


def next_start(limit: RateLimit, starts: Sequence[datetime]) -> datetime:
    """When a rate limit that has been reached allows another start."""
    return starts[-limit.starts] + timedelta(seconds=limit.seconds)


def backfill_blocker(*, is_paused: bool, places: int) -> Reason | None:
    """Why a backfill that has room for `places` more runs starts none, or None if it may start some."""
    if is_paused:
        return Reason.BACKFILL_PAUSED
    return None if places else Reason.BACKFILL_FULL


class _Turn(NamedTuple):
    """A concurrency key's place in the queue. The smallest is next."""

    round: int
    negative_priority: int
    last_start: int  # counts the queue's starts, and is 0 for a key that is new to the queue
    candidate: Candidate


class RunQueue:
    """A DAG's queued runs, in which concurrency keys take turns. The runs without a key count as one key.

    In each round every waiting key starts one run, so no priority gets a key more turns than another. Within
    a round, keys go by the priority of their next run, and then by how long ago they last started one.

    A key that is new to the queue joins the next round, so that a stream of new keys cannot keep a round from
    ending. With a priority above 0 it joins the one that is under way, which takes only so many.

    Each operation takes logarithmic time: the heaps keep outdated entries until these come to the top.
    """

    def __init__(self, active_keys: Iterable[str | None] = ()) -> None:
        self._runs: dict[int, Candidate] = {}
        self._future: list[tuple[datetime, Candidate]] = []
        self._due: dict[str | None, list[Candidate]] = {}
        self._turns: list[_Turn] = []
        self._turn_of: dict[str | None, _Turn] = {}
        self._at_limit: set[str | None] = set()  # these keep their turn until they have room
        self._round, self._starts = 0, itertools.count(1)
        self._openings = 0  # how many more keys may join the round that is under way
        self._started_in_round = dict.fromkeys(active_keys, next(self._starts))

    def __len__(self) -> int:
        return len(self._runs)

    def add(self, candidate: Candidate, not_before: datetime, now: datetime) -> None:
        if candidate.key not in self._runs:
            self._runs[candidate.key] = candidate
            if date_blocker(not_before, now):
                heapq.heappush(self._future, (not_before, candidate))
            else:
                self._add_due(candidate)

    def discard(self, key: int) -> None:
        if (candidate := self._runs.pop(key, None)) and candidate.concurrency_key in self._due:
            self._update_turn(candidate.concurrency_key)

    def advance(self, now: datetime) -> datetime | None:
        """Lets in the runs whose time has come, and returns when the next one's will."""
        while self._future and not date_blocker(self._future[0][0], now):
            self._add_due(heapq.heappop(self._future)[1])
        return self._future[0][0] if self._future else None

    def take(self, most: int, active: Counter[str | None], per_key: int | None) -> list[Candidate]:
        """Removes and returns the next runs to start, and counts them in `active`."""
        for key in [key for key in self._at_limit if not key_blocker(key, active, per_key)]:
            self._at_limit.remove(key)
            if key in self._turn_of:
                heapq.heappush(self._turns, self._turn_of[key])
        taken: list[Candidate] = []
        while len(taken) < most and (turn := self._next_turn()):
            key = heapq.heappop(self._turns).candidate.concurrency_key
            if key_blocker(key, active, per_key):
                self._at_limit.add(key)
                continue
            if turn.round > self._round:
                self._round, self._started_in_round = turn.round, {}
                self._openings = max(len(self._turn_of), _LEAST_OPENINGS)
            self._started_in_round[key] = next(self._starts)
            del self._turn_of[key]
            self.discard(turn.candidate.key)
            active[key] += 1
            taken.append(turn.candidate)
        return taken

    def _next_turn(self) -> _Turn | None:
        while self._turns:
            if self._turn_of.get((turn := self._turns[0]).candidate.concurrency_key) is turn:
                return turn
            heapq.heappop(self._turns)
        return None

    def _add_due(self, candidate: Candidate) -> None:
        heapq.heappush(self._due.setdefault(candidate.concurrency_key, []), candidate)
        self._update_turn(candidate.concurrency_key)

    def _may_join_round(self, key: str | None) -> bool:
        first = self._next_turn()
        is_under_way = first is not None and first.round <= self._round
        return is_under_way and self._openings > 0 and key not in self._started_in_round

    def _update_turn(self, key: str | None) -> None:
        due, old = self._due[key], self._turn_of.get(key)
        while due and self._runs.get(due[0].key) is not due[0]:
            heapq.heappop(due)
        if not due:
            del self._due[key]
            self._turn_of.pop(key, None)
        elif not old or old.candidate is not due[0]:
            in_round = old.round if old else self._round + 1
            if due[0].priority > 0 and in_round > self._round and self._may_join_round(key):
                in_round, self._openings = self._round, self._openings - 1
            last_start = old.last_start if old else self._started_in_round.get(key, 0)
            self._turn_of[key] = turn = _Turn(in_round, -due[0].priority, last_start, due[0])
            heapq.heappush(self._turns, turn)


def admit(
    earliest: Sequence[Candidate],
    active: Collection[Run],
    limit: int,
    *,
    allowed: int = UNLIMITED,
    queue: RunQueue | None = None,
    per_key: int | None = None,
) -> tuple[list[Candidate], list[Run]]:
    """Returns at most `allowed` runs to start, and the active runs that go back into the queue to make room.

    `earliest` has the first queued runs by date. They start in that order, unless there is a `queue`.

    A run that can only wait for an earlier run (`depends_on_past`) gives its place to that run, whatever
    their keys and priorities. If it kept the place, the two would deadlock.
    """
    room = min(free_places(limit, len(active)), allowed)
    by_key = Counter(run.concurrency_key for run in active if per_key is not None)
    starting = list(earliest[:room]) if queue is None else queue.take(room, by_key, per_key)
    stalled = sorted((run for run in active if run.stalled), key=lambda run: run.date, reverse=True)
    yielding = []
    for candidate in earliest:
        if not stalled or len(starting) >= allowed:
            break
        key = candidate.concurrency_key
        is_key_full = key_blocker(key, by_key, per_key)
        latest = next((run for run in stalled if not is_key_full or run.concurrency_key == key), None)
        if latest and latest.date > candidate.date and candidate not in starting:
            stalled.remove(latest)
            by_key[latest.concurrency_key] -= 1
            by_key[key] += 1
            starting.append(candidate)
            yielding.append(latest)
            if queue is not None:
                queue.discard(candidate.key)
    return starting, yielding
