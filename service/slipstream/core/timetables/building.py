"""Builds the timetable for a schedule, which is only data, and checks that a schedule is valid."""

from datetime import UTC, datetime, timedelta

from slipstream.common.dates import zone_named
from slipstream.core.timetables.base import Timetable
from slipstream.core.timetables.builtin import (
    AtEvents,
    BackToBack,
    Intervals,
    OneRun,
    Periodic,
    Triggers,
    Unscheduled,
)
from slipstream.core.timetables.cron import CronOccurrences, ever_fires
from slipstream.core.timetables.deltas import DeltaOccurrences, span_of
from slipstream.core.timetables.schedules import (
    Continuous,
    Cron,
    Custom,
    Delta,
    Events,
    Every,
    Never,
    Once,
    Schedule,
    Tick,
)

_DAILY = Every(Delta(seconds=timedelta(days=1).total_seconds()))

# A relativedelta has no sign of its own, so its direction is tested by taking this many steps from this day.
_PROBE_START = datetime(2000, 1, 1, tzinfo=UTC)
_PROBE_STEPS = 8


def build(schedule: Schedule | None, *, intervals: bool, daily_by_default: bool = False) -> Timetable:
    """A `schedule` of None was left out by the DAG. `intervals` applies unless the schedule has a style."""
    schedule = schedule or (_DAILY if daily_by_default else Never())
    if isinstance(schedule, Cron | Every) and schedule.style:
        intervals = schedule.style == "interval"
    match schedule:
        case Never():
            return Unscheduled()
        case Once():
            return OneRun()
        case Continuous():
            return BackToBack()
        case Cron():
            fires = CronOccurrences(schedule.expressions, zone_named(schedule.timezone))
            return (
                Intervals(fires) if intervals else Triggers(fires, schedule.covers, schedule.run_immediately)
            )
        case Every():
            steps = DeltaOccurrences(schedule.delta)
            return Intervals(steps) if intervals else Triggers(steps, schedule.covers)
        case Events():
            return AtEvents(schedule.dates, schedule.restrict_to_events)
        case Custom():
            raise TypeError(
                f"the timetable {schedule.summary!r} is users' code, which only a runner may call"
            )


def check(schedule: Schedule | None) -> None:
    """Raise a ValueError that says what is wrong with a schedule, if anything is."""
    match schedule:
        case Cron():
            zone_named(schedule.timezone)
            if not schedule.expressions:
                raise ValueError("a cron schedule needs at least one expression")
            for expression in schedule.expressions:
                if not ever_fires(expression):
                    raise ValueError(f"the cron expression {expression!r} never fires: no date matches it")
            _check_covers(schedule.covers)
        case Every():
            steps, moment = DeltaOccurrences(schedule.delta), _PROBE_START
            for _ in range(_PROBE_STEPS):
                moment = steps.after(moment) or moment
            _check_covers(schedule.covers)
        case Events():
            for moment in schedule.dates:
                if moment.utcoffset() is None:
                    raise ValueError(f"the event date {moment} needs a time zone")


def _check_covers(covers: Delta | None) -> None:
    if covers is None:
        return
    start = DeltaOccurrences(covers).before(_PROBE_START)
    if start is None:
        raise ValueError(f"the interval that a run covers is too long: {span_of(covers)}")
    if _PROBE_START - span_of(covers) > _PROBE_START:
        raise ValueError(f"the interval that a run covers must not be negative, and {span_of(covers)} is")


def neighbours(schedule: Schedule | None, at: datetime) -> tuple[datetime | None, datetime | None]:
    """Airflow 2's `prev_execution_date` and `next_execution_date`, for the scheduled run dated `at`.

    As there, only a schedule of intervals has the first.
    """
    if isinstance(schedule, Custom):
        return None, None
    timetable = build(schedule, intervals=True, daily_by_default=True)
    if not isinstance(timetable, Periodic):
        return None, None
    at = at.astimezone(UTC)
    if isinstance(timetable, Intervals):
        return timetable.occurrences.before(at), timetable.occurrences.after(at)
    fired = timetable.occurrence_dated(at)
    following = timetable.next_tick(Tick(at, fired, fired), earliest=None, latest=None, catchup=True, now=at)
    return None, following.start if following else None
