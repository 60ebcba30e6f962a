"""Steps through any timetable and checks each of its answers, since a user may have written it."""

from datetime import datetime, timedelta
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from slipstream.common.dates import INSTANT
from slipstream.core.timetables.base import Timetable
from slipstream.core.timetables.builtin import Periodic
from slipstream.core.timetables.schedules import Interval, Tick

_SINGLE_STEPS_AT_MOST = 1000  # how many single steps are taken before a binary search or an error


def require_forward(interval: Interval | Tick) -> None:
    if interval.end < interval.start:
        raise ValueError(
            f"the timetable gave an interval that ends ({interval.end}) before it starts ({interval.start})"
        )


class Walk(Struct, frozen=True):
    timetable: Timetable
    earliest: datetime | None
    latest: datetime | None
    now: datetime

    def after(self, last: Tick | None, *, catchup: bool = True) -> Tick | None:
        """The next tick. Both its logical date and its `run_after` are later than those of `last`."""
        tick = self._ask(last, self.earliest, catchup)
        if tick is None or last is None:
            return tick
        if self.earliest and last.start < tick.start < self.earliest:
            # Many timetables look at the start date only for their first tick.
            first = self._ask(None, self.earliest, True)
            if first is None or first.start > tick.start:
                tick = first
        return self._beyond(last, tick, catchup)

    def newest(self, tick: Tick, by: datetime) -> Tick:
        """The last tick from `tick` on that is due at the time `by`, or else `tick` itself."""
        if isinstance(self.timetable, Periodic):
            return self.timetable.newest(tick, by, self.latest)
        for steps in count():
            following = self.after(tick) if tick.run_after < by else None
            if following is None or following.run_after > by:
                break
            tick = (
                self._search(following, following.start - tick.start, by)
                if steps == _SINGLE_STEPS_AT_MOST
                else following
            )
        return tick

    def _search(self, tick: Tick, stride: timedelta, by: datetime) -> Tick:
        """Finds the newest due tick by binary search, asking for the first tick after a start date.

        It moves in whole strides, which keeps the phase of a timetable that counts from whatever start date
        it is given.
        """
        low, high = tick.start, by
        while half := (high - low) // stride // 2:
            middle = low + half * stride
            found = self._ask(None, middle, True)
            if found and found.run_after <= by:
                low = middle
                if found.start > tick.start and found.run_after > tick.run_after:
                    tick = found
            else:
                high = middle
        return tick

    def _beyond(self, last: Tick, tick: Tick | None, catchup: bool) -> Tick | None:
        # If `last` came from another schedule, a sound timetable may need some steps to get past it.
        for _ in range(_SINGLE_STEPS_AT_MOST):
            if tick is None or (tick.start > last.start and tick.run_after > last.run_after):
                return tick
            if tick.start > last.start and tick.end <= last.run_after:
                # Several finished periods can be due at the same time, as a weekend's are on Monday, but
                # their run ids must differ.
                return replace(tick, run_after=last.run_after + INSTANT)
            behind, tick = tick, self._ask(tick, self.earliest, catchup)
            if tick and (tick.start <= behind.start or tick.run_after <= behind.run_after):
                break
        raise ValueError(
            f"the timetable does not move forward: after the run dated {last.start}, "
            f"due at {last.run_after}, it must give one with a later date that is due later"
        )

    def _ask(self, last: Tick | None, earliest: datetime | None, catchup: bool) -> Tick | None:
        tick = self.timetable.next_tick(
            last, earliest=earliest, latest=self.latest, catchup=catchup, now=self.now
        )
        if tick:
            require_forward(tick)
        return tick
