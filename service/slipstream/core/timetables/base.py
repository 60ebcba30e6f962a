"""The two protocols that the rest of the package uses: a timetable, and a series of occurrences."""

from datetime import datetime
from typing import Protocol

from slipstream.core.timetables.schedules import Interval, Tick


class Timetable(Protocol):
    def next_tick(
        self,
        last: Tick | None,
        *,
        earliest: datetime | None,
        latest: datetime | None,
        catchup: bool,
        now: datetime,
    ) -> Tick | None:
        """The tick after `last`, or the first; None if there are no more. Airflow's `next_dagrun_info`."""

    def manual_interval(self, at: datetime) -> Interval:
        """The data interval of a run that is triggered by hand for this time."""


class Occurrences(Protocol):
    """An ascending series of moments. A cron's are fixed, and a delta's count from where they begin."""

    def after(self, moment: datetime) -> datetime | None: ...

    def before(self, moment: datetime) -> datetime | None: ...

    def at_or_after(self, moment: datetime) -> datetime | None: ...

    def at_or_before(self, moment: datetime, origin: datetime | None = None) -> datetime | None:
        """A delta counts from `origin`, which is not after `moment`."""
