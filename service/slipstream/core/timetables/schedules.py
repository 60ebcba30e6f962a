"""Schedules as data: what a DAG declares, and the questions that can be put to its timetable."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

# An "interval" run starts when its period ends, a "trigger" run at the tick. None: the dialect decides.
Style = Literal["interval", "trigger"] | None


class Delta(Struct, frozen=True, omit_defaults=True):
    """A timedelta (`seconds`), or a relativedelta (its keyword arguments)."""

    seconds: float = 0
    calendar: dict[str, int | float] | None = None
    weekday: tuple[int, int | None] | None = None


class _Schedule(Struct, frozen=True, omit_defaults=True, tag_field="kind", tag=str.lower):
    pass


class Never(_Schedule, frozen=True):
    pass


class Once(_Schedule, frozen=True):
    pass


class Continuous(_Schedule, frozen=True):
    pass


class Cron(_Schedule, frozen=True):
    expressions: tuple[str, ...]  # presets such as @daily stay as written
    timezone: str  # an IANA name, or a fixed offset such as +09:00
    style: Style = None
    covers: Delta | None = None  # a trigger timetable's `interval`
    run_immediately: bool | float = False  # or a grace period, in seconds


class Every(_Schedule, frozen=True):
    delta: Delta
    style: Style = None
    covers: Delta | None = None


class Events(_Schedule, frozen=True):
    dates: tuple[datetime, ...]
    restrict_to_events: bool = False
    description: str | None = None


class Custom(_Schedule, frozen=True):
    """A user's Timetable class, which only a runner process may call."""

    summary: str
    description: str = ""


Schedule = Never | Once | Continuous | Cron | Every | Events | Custom


class Interval(Struct, frozen=True):
    start: datetime
    end: datetime


class Tick(Struct, frozen=True):
    """One run of a schedule. Its logical date is `start`. All times are in UTC."""

    start: datetime
    end: datetime
    run_after: datetime


class Dropped(Struct, frozen=True):
    """A range of ticks that get no run, by their logical dates."""

    first: datetime
    last: datetime
    reason: str


class Advance(Struct, frozen=True, kw_only=True, tag=True):
    """Which runs are due now, and which comes next?"""

    last: Tick | None  # the newest tick that got a run or was dropped
    earliest: datetime | None
    latest: datetime | None
    catchup: bool
    now: datetime
    room: int  # at most this many may be due; 0 asks only for the next
    # The last answer's `next`, while the schedule, its dates and `catchup` are unchanged. Some ticks follow
    # from the clock and not from `last`: without this they would be gone by the time that they are due.
    expected: Tick | None = None
    skip_due: bool = False  # drop all that is due, whatever the room, and wait for the next tick


class Between(Struct, frozen=True, kw_only=True, tag=True):
    """Which ticks have a logical date from `earliest` to `latest`, both included?"""

    earliest: datetime
    latest: datetime | None
    limit: int
    after: Tick | None = None  # continue from here


class Manual(Struct, frozen=True, tag=True):
    """What does a run cover that is triggered by hand for this time?"""

    at: datetime


Question = Advance | Between | Manual


class Plan(Struct, frozen=True, tag=True):
    """The answer to any question."""

    ticks: tuple[Tick, ...] = ()
    next: Tick | None = None  # the one after `ticks`; it is in the past when room ran out
    dropped: tuple[Dropped, ...] = ()
    last: Tick | None = None  # what to pass as `Advance.last` next time
