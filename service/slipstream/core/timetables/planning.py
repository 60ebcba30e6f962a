"""Answers questions to a timetable: which ticks get a run, which are dropped, and which comes next."""

from msgspec.structs import replace

from slipstream.common.dates import INSTANT
from slipstream.core.timetables.base import Timetable
from slipstream.core.timetables.builtin import BackToBack, Periodic
from slipstream.core.timetables.schedules import Advance, Between, Dropped, Manual, Plan, Question, Tick
from slipstream.core.timetables.walk import Walk, require_forward

CATCHUP_OFF = "catch-up is off"
START_MOVED = "the start date was moved later"
SKIPPED = "the DAG was unpaused to wait for the next tick"
OUTDATED = "an earlier run already has this logical date or a later one"


def answer(timetable: Timetable, question: Question) -> Plan:
    """Raises ValueError if the timetable fails to move forward, or gives a reversed interval."""
    match question:
        case Advance():
            return _Advancing(timetable, question).plan()
        case Between():
            return _between(timetable, question)
        case Manual():
            interval = timetable.manual_interval(question.at)
            require_forward(interval)
            return Plan(ticks=(Tick(interval.start, interval.end, question.at),))


def _between(timetable: Timetable, question: Between) -> Plan:
    earliest, latest = question.earliest, question.latest
    if latest and latest < earliest:
        raise ValueError(f"the range ends ({latest}) before it starts ({earliest})")
    if isinstance(timetable, BackToBack):  # its ticks depend on how long its runs take
        return Plan(last=question.after)
    # A trigger timetable bounds the times at which it fires, and its logical dates may lie before those.
    walk = Walk(timetable, earliest, None, now=earliest)
    tick = walk.after(question.after)
    while tick and tick.start < earliest:
        tick = walk.after(walk.newest(tick, tick.run_after + (earliest - tick.start) / 2))
    ticks: list[Tick] = []
    last = question.after
    while tick and (latest is None or tick.start <= latest):
        if len(ticks) >= question.limit:
            return Plan(ticks=tuple(ticks), next=tick, last=last)
        ticks.append(tick)
        last, tick = tick, walk.after(tick)
    return Plan(ticks=tuple(ticks), last=last)


class _Advancing:
    """Moves the cursor, `last`, over each due tick: either the tick runs, or it is dropped with a reason."""

    def __init__(self, timetable: Timetable, question: Advance) -> None:
        self._question = question
        self._now = question.now
        self._walk = Walk(timetable, question.earliest, question.latest, question.now)
        self._last = question.last
        self._ticks: list[Tick] = []
        self._dropped: list[Dropped] = []

    def plan(self) -> Plan:
        question = self._question
        oldest, chosen = self._upcoming()
        if question.room <= 0 and not question.skip_due:
            # While there is no cursor, only `next` records where the schedule began.
            return Plan(next=chosen if self._last else oldest, last=self._last)
        self._drop_before_start(oldest)
        if question.skip_due and oldest and self._is_due(oldest):
            self._drop(oldest, self._walk.newest(oldest, self._now), SKIPPED)
            oldest, chosen = self._upcoming()
        while oldest and chosen and self._is_due(chosen) and len(self._ticks) < question.room:
            if oldest.start < chosen.start:
                self._drop(oldest, self._walk.newest(oldest, chosen.run_after - INSTANT), CATCHUP_OFF)
            self._move_to(chosen)
            self._ticks.append(chosen)
            oldest, chosen = self._upcoming()
        return Plan(ticks=tuple(self._ticks), next=chosen, dropped=tuple(self._dropped), last=self._last)

    def _upcoming(self) -> tuple[Tick | None, Tick | None]:
        """The oldest tick that has been neither run nor dropped, and the tick to run next."""
        catchup = self._question.catchup
        chosen = self._walk.after(self._last, catchup=catchup)
        oldest = self._walk.after(self._last) if self._last and not catchup else chosen
        if (expected := self._expected_tick()) and self._passes_over(oldest, expected):
            oldest = expected
        if oldest and self._passes_over(chosen, oldest):
            # Some timetables skip ahead to the future, which would lose a tick that is only just late.
            chosen = oldest if catchup else self._walk.newest(oldest, self._now)
        return oldest or chosen, chosen

    def _expected_tick(self) -> Tick | None:
        question, last = self._question, self._last
        tick = question.expected
        if tick is None or not self._is_due(tick):
            return None
        if last and (tick.start <= last.start or tick.run_after <= last.run_after):
            return None
        within = (question.earliest or tick.start) <= tick.start <= (question.latest or tick.start)
        return tick if within else None

    def _passes_over(self, tick: Tick | None, other: Tick) -> bool:
        return tick is None or tick.start > other.start or (self._is_due(other) and not self._is_due(tick))

    def _is_due(self, tick: Tick) -> bool:
        return tick.run_after <= self._now

    def _drop_before_start(self, oldest: Tick | None) -> None:
        """Drops the due ticks that lie before a start date that was moved later.

        Ticks that are not due yet are not dropped, so they still run if the start date is moved back.
        """
        earliest, last = self._question.earliest, self._last
        if earliest is None or last is None or earliest <= last.start:
            return
        unmoved = replace(self._walk, earliest=last.start)
        first = unmoved.after(last)
        by = min(self._now, oldest.run_after - INSTANT) if oldest else self._now
        if first is None or first.start >= earliest or first.run_after > by:
            return
        self._drop(first, final := unmoved.newest(first, by), START_MOVED)
        if final.start < earliest < final.end and self._walk.after(final) != oldest:
            # A delta begins afresh at the start date, and not at the end of the interval that spans it.
            self._last = Tick(final.start, earliest, earliest)

    def _drop(self, first: Tick, final: Tick, reason: str) -> None:
        self._move_to(final)
        self._dropped.append(Dropped(first.start, final.start, reason))

    def _move_to(self, tick: Tick) -> None:
        timetable, last = self._walk.timetable, self._last
        if last and isinstance(timetable, Periodic) and (outdated := timetable.outdated(last)):
            self._dropped.append(Dropped(outdated.start, last.start, OUTDATED))
        self._last = tick
