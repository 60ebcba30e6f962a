"""Moments that lie a timedelta or a relativedelta apart, counted in UTC as Airflow does."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from slipstream.common.dates import EPOCH
from slipstream.core.timetables.schedules import Delta

if TYPE_CHECKING:
    from dateutil.relativedelta import relativedelta

_FIXED_UNITS = ("weeks", "days", "hours", "minutes", "seconds", "microseconds")


def span_of(delta: Delta) -> "timedelta | relativedelta":
    if delta.calendar is None and delta.weekday is None:
        return timedelta(seconds=delta.seconds)
    from dateutil.relativedelta import relativedelta, weekday

    fields: dict[str, Any] = delta.calendar or {}
    return relativedelta(**fields, weekday=weekday(*delta.weekday) if delta.weekday else None)


class DeltaOccurrences:
    def __init__(self, delta: Delta) -> None:
        self._span = span_of(delta)
        fields = delta.calendar or {}
        self._length = timedelta(seconds=delta.seconds) + timedelta(
            **{unit: fields.get(unit, 0) for unit in _FIXED_UNITS}
        )
        self._by_calendar = bool(fields.get("months") or fields.get("years")) or not self._length
        # If steps are shorter than a day, an absolute field such as minute=0 changes only the first step, and
        # the rest are evenly spaced.
        self._is_even = not (self._by_calendar or delta.weekday) and (
            fields.keys() <= set(_FIXED_UNITS) or self._length < timedelta(days=1)
        )

    def after(self, moment: datetime) -> datetime | None:
        try:
            later = moment + self._span
        except (OverflowError, ValueError):  # past the year 9999
            return None
        if later <= moment:
            raise ValueError(f"the time between runs must be positive, and {self._span} is not")
        return later

    def before(self, moment: datetime) -> datetime | None:
        try:
            return min(moment - self._span, moment)
        except (OverflowError, ValueError):
            return None

    def at_or_after(self, moment: datetime) -> datetime:
        return moment

    def at_or_before(self, moment: datetime, origin: datetime | None = None) -> datetime:
        occurrence = origin or moment
        # Months are stepped one by one, since the path matters: 31 January, 28 February, 28 March.
        while (following := self.after(occurrence)) and following <= moment:
            occurrence = following
            if self._is_even and (following := self.after(occurrence)):
                return moment - (moment - occurrence) % (following - occurrence)
        return occurrence

    def newest_whole_period(self, now: datetime, earliest: datetime | None) -> datetime | None:
        """The start of the first interval when catch-up is off.

        That is a whole number of periods after 1970 or, for a delta of months or years, after `earliest`.
        """
        if not self._by_calendar:
            return self.before(now - (now - EPOCH) % self._length)
        if earliest is None:
            return self.before(now)
        start = earliest
        while (end := self.after(start)) and (next_end := self.after(end)) and next_end <= now:
            start = end
        return start
