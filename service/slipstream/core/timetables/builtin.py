"""Implements the timetables that are built into Airflow."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from slipstream.common.dates import INSTANT
from slipstream.core.timetables.base import Occurrences
from slipstream.core.timetables.deltas import DeltaOccurrences, span_of
from slipstream.core.timetables.schedules import Delta, Interval, Tick

_LEAST_GRACE = timedelta(minutes=5)


class Periodic(ABC):
    """A timetable with one tick for each occurrence. The start and end dates bound the occurrences."""

    def __init__(self, occurrences: Occurrences) -> None:
        self.occurrences = occurrences

    def next_tick(
        self,
        last: Tick | None,
        *,
        earliest: datetime | None,
        latest: datetime | None,
        catchup: bool,
        now: datetime,
    ) -> Tick | None:
        occurrence = self._occurrence_after(last) if last else self._first_occurrence(earliest, catchup, now)
        if earliest and (occurrence < earliest if occurrence else not last):
            occurrence = self.occurrences.at_or_after(earliest)
        if occurrence is None or (latest and occurrence > latest):
            return None
        tick = self.tick_at(occurrence)
        return self.newest(tick, now, latest) if tick and last and not catchup else tick

    def newest(self, tick: Tick, by: datetime, latest: datetime | None) -> Tick:
        """The last tick from `tick` on that is due at the time `by`, or else `tick` itself."""
        following = self.tick_at(self._occurrence_after(tick)) if tick.run_after < by else None
        if (
            following is None
            or following.run_after > by
            or (latest and self._occurrence_of(following) > latest)
        ):
            return tick
        origin = self._occurrence_of(following)
        occurrence = self.occurrences.at_or_before(min(by, latest or by), origin)
        found = self.tick_at(occurrence)
        if occurrence and (found is None or found.run_after > by):
            found = self.tick_at(self.occurrences.at_or_before(occurrence - INSTANT, origin))
        return found if found and found.start > following.start else following

    def outdated(self, last: Tick) -> Tick | None:
        """The first tick to fire after `last`, if it cannot run because its logical date is no later."""
        tick = self.tick_at(self._occurrence_firing_after(last))
        return tick if tick and tick.start <= last.start else None

    def _occurrence_after(self, last: Tick) -> datetime | None:
        occurrence = self._occurrence_firing_after(last)
        while occurrence and (tick := self.tick_at(occurrence)) and tick.start <= last.start:
            passed = self.occurrences.at_or_before(
                max(occurrence, self.occurrence_dated(last.start)), occurrence
            )
            occurrence = self.occurrences.after(passed or occurrence)
        return occurrence

    def _occurrence_of(self, tick: Tick) -> datetime:
        return tick.start

    def occurrence_dated(self, logical_date: datetime) -> datetime:
        return logical_date

    @abstractmethod
    def tick_at(self, occurrence: datetime | None) -> Tick | None: ...

    @abstractmethod
    def manual_interval(self, at: datetime) -> Interval: ...

    @abstractmethod
    def _first_occurrence(self, earliest: datetime | None, catchup: bool, now: datetime) -> datetime | None:
        """Where a DAG that has never run begins. None, or anything earlier, stands for its start date."""

    @abstractmethod
    def _occurrence_firing_after(self, last: Tick) -> datetime | None: ...


class Intervals(Periodic):
    """Each run covers the time from one occurrence to the next, and starts when that is over."""

    def tick_at(self, occurrence: datetime | None) -> Tick | None:
        end = self.occurrences.after(occurrence) if occurrence else None
        return Tick(occurrence, end, end) if occurrence and end else None

    def manual_interval(self, at: datetime) -> Interval:
        end = self.occurrences.at_or_before(at) or at
        return Interval(self.occurrences.before(end) or end, end)

    def _first_occurrence(self, earliest: datetime | None, catchup: bool, now: datetime) -> datetime | None:
        if catchup:
            return None
        if isinstance(self.occurrences, DeltaOccurrences):
            return self.occurrences.newest_whole_period(now, earliest)
        end = self.occurrences.at_or_before(now)
        return (self.occurrences.before(end) or end) if end else self.occurrences.after(now)

    def _occurrence_firing_after(self, last: Tick) -> datetime | None:
        reached = max(last.end, last.run_after)
        return self.occurrences.at_or_before(reached, last.end) or self.occurrences.after(reached)


class Triggers(Periodic):
    """Each run starts at an occurrence, and covers a given time before it, which by default is zero."""

    def __init__(
        self, occurrences: Occurrences, covers: Delta | None = None, run_immediately: bool | float = True
    ) -> None:
        super().__init__(occurrences)
        self._covers = span_of(covers or Delta())
        self._run_immediately = run_immediately

    def tick_at(self, occurrence: datetime | None) -> Tick | None:
        return Tick(occurrence - self._covers, occurrence, occurrence) if occurrence else None

    def manual_interval(self, at: datetime) -> Interval:
        return Interval(at - self._covers, at)

    def occurrence_dated(self, logical_date: datetime) -> datetime:
        return logical_date + self._covers

    def _occurrence_of(self, tick: Tick) -> datetime:
        return tick.end

    def _first_occurrence(self, earliest: datetime | None, catchup: bool, now: datetime) -> datetime | None:
        if earliest and catchup:
            return None
        past, coming = self.occurrences.at_or_before(now), self.occurrences.at_or_after(now)
        if past is None or earliest or self._run_immediately is True:
            return past or coming
        if self._run_immediately is False:
            grace = max(((coming or past) - past) / 10, _LEAST_GRACE)
        else:
            grace = timedelta(seconds=self._run_immediately)
        return past if now - past <= grace else coming

    def _occurrence_firing_after(self, last: Tick) -> datetime | None:
        return self.occurrences.after(last.run_after)


class _ListedOccurrences:
    def __init__(self, dates: Iterable[datetime]) -> None:
        self._dates = sorted({moment.astimezone(UTC) for moment in dates})

    def after(self, moment: datetime) -> datetime | None:
        return self.numbered(bisect_right(self._dates, moment))

    def before(self, moment: datetime) -> datetime | None:
        return self.numbered(bisect_left(self._dates, moment) - 1)

    def at_or_after(self, moment: datetime) -> datetime | None:
        return self.numbered(bisect_left(self._dates, moment))

    def at_or_before(self, moment: datetime, origin: datetime | None = None) -> datetime | None:
        return self.numbered(bisect_right(self._dates, moment) - 1)

    def numbered(self, index: int) -> datetime | None:
        return self._dates[index] if 0 <= index < len(self._dates) else None


class AtEvents(Triggers):
    def __init__(self, dates: Iterable[datetime], restrict_to_events: bool) -> None:
        occurrences = _ListedOccurrences(dates)
        super().__init__(occurrences)
        self._first_event = occurrences.numbered(0)
        self._restrict_to_events = restrict_to_events

    def manual_interval(self, at: datetime) -> Interval:
        if self._restrict_to_events:
            at = self.occurrences.at_or_before(at) or self._first_event or at
        return Interval(at, at)

    def next_tick(
        self,
        last: Tick | None,
        *,
        earliest: datetime | None,
        latest: datetime | None,
        catchup: bool,
        now: datetime,
    ) -> Tick | None:
        if not last and not catchup:
            earliest = max(earliest or now, now)
        return super().next_tick(last, earliest=earliest, latest=latest, catchup=catchup, now=now)

    def _first_occurrence(self, earliest: datetime | None, catchup: bool, now: datetime) -> datetime | None:
        return self._first_event


class Unscheduled:
    def next_tick(
        self,
        last: Tick | None,
        *,
        earliest: datetime | None,
        latest: datetime | None,
        catchup: bool,
        now: datetime,
    ) -> Tick | None:
        tick = self._propose(last, earliest, now)
        return None if tick and latest and tick.end > latest else tick

    def manual_interval(self, at: datetime) -> Interval:
        return Interval(at, at)

    def _propose(self, last: Tick | None, earliest: datetime | None, now: datetime) -> Tick | None:
        return None


class OneRun(Unscheduled):
    """`@once`: one run at the start date, with or without catch-up, if the DAG never had a scheduled run."""

    def _propose(self, last: Tick | None, earliest: datetime | None, now: datetime) -> Tick | None:
        at = earliest or now
        return None if last else Tick(at, at, at)


class BackToBack(Unscheduled):
    """`@continuous`: each run covers the time since the previous one, and is due at once."""

    def _propose(self, last: Tick | None, earliest: datetime | None, now: datetime) -> Tick | None:
        start, end = earliest or now, now
        if last:
            start = max(last.end, last.start + INSTANT, earliest or last.end)
            end = max(now, last.run_after + INSTANT)
        end = max(start, end)
        return Tick(start, end, end)
