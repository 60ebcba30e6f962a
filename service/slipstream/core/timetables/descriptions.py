"""Describes schedules, and changes of schedule, in English."""

from datetime import UTC, datetime, timedelta

from slipstream.common.words import listed
from slipstream.core.timetables.cron import PRESETS
from slipstream.core.timetables.cron_descriptions import WEEKDAYS, cron_in_words, ordinal
from slipstream.core.timetables.deltas import span_of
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

_UNITS = ("year", "month", "week", "day", "hour", "minute", "second", "microsecond")


def summary(schedule: Schedule) -> str | None:
    """Airflow's `timetable_summary`."""
    match schedule:
        case Never():
            return None
        case Once():
            return "@once"
        case Continuous():
            return "@continuous"
        case Cron():
            return ", ".join(PRESETS.get(expression, expression) for expression in schedule.expressions)
        case Every():
            return str(span_of(schedule.delta))
        case Events():
            return schedule.description or f"{len(schedule.dates)} events"
        case Custom():
            return schedule.summary


def in_words(schedule: Schedule) -> str:
    match schedule:
        case Never():
            return "Never, only when triggered"
        case Once():
            return "Once, as soon as possible"
        case Continuous():
            return "Continuously, one run at a time"
        case Cron():
            text = "; and ".join(map(cron_in_words, schedule.expressions))
            return f"{text[:1].upper()}{text[1:]} ({schedule.timezone})"
        case Every():
            return _delta_in_words(schedule.delta)
        case Events():
            return schedule.description or _events_in_words(sorted(set(schedule.dates)))
        case Custom():
            return schedule.description or schedule.summary


def describe_gap_or_overlap(last: Tick, first: Tick) -> str | None:
    """Describes any gap or overlap between an old schedule's last run and a new schedule's first run."""
    if first.start < last.end and first.start < first.end and last.start < last.end:
        twice = f"{_moment(max(first.start, last.start))} to {_moment(min(first.end, last.end))}"
        return f"The schedule changed, and two runs cover the time from {twice}."
    # Runs with intervals of zero width cover no time, so there is no gap between two of them.
    if first.start > last.end and (last.start < last.end or first.start < first.end):
        gap = f"{_moment(last.end)} to {_moment(first.start)}"
        return f"The schedule changed, and no run covers the time from {gap}."
    return None


def _moment(moment: datetime) -> str:
    precision = "seconds" if moment.second else "minutes"
    return f"{moment.astimezone(UTC).replace(tzinfo=None).isoformat(' ', precision)} UTC"


def _events_in_words(dates: list[datetime]) -> str:
    if len(dates) > 1:
        return f"At {len(dates)} listed times from {_moment(dates[0])} to {_moment(dates[-1])}"
    return f"At {_moment(dates[0])}" if dates else "Never, as no events are listed"


def _delta_in_words(delta: Delta) -> str:
    fields = delta.calendar
    if fields is None:
        span = timedelta(seconds=delta.seconds)
        hours, rest = divmod(span.seconds, 3600)
        fields = {"days": span.days, "hours": hours, "minutes": rest // 60}
        fields["seconds"] = rest % 60 + span.microseconds / 1e6
    amounts = [(fields[f"{unit}s"], unit) for unit in _UNITS if fields.get(f"{unit}s")]
    text = listed([f"{amount:g} {unit}{'' if amount == 1 else 's'}" for amount, unit in amounts])
    text = f"Every {text.removeprefix('1 ') if len(amounts) == 1 else text}"
    if fixed := [f"{unit} {fields[unit]:g}" for unit in _UNITS if unit in fields]:
        text += f", at {listed(fixed)}"
    if delta.weekday:
        day, nth = delta.weekday[0], delta.weekday[1] or 1
        side = "after" if nth > 0 else "before"
        text += f", moved to the {ordinal(abs(nth))} {WEEKDAYS[(day + 1) % 7]} on or {side} that day"
    return text
