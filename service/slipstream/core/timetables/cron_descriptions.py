"""Describes a cron expression in English.

The words come from what croniter parsed and not from the text, so they cannot disagree with when it fires.
cron-descriptor can: it takes a sixth field to mean that seconds come first, and calls `*/25` "every 25
minutes".
"""

from collections.abc import Callable
from itertools import groupby, pairwise
from typing import Any

from slipstream.common.dates import MONTHS
from slipstream.common.words import listed
from slipstream.core.timetables.cron import parsed

WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
_MOST_TIMES_LISTED = 6

Field = list[int] | None  # None matches everything


def ordinal(number: int) -> str:
    suffix = "th" if 11 <= number % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def cron_in_words(expression: str) -> str:
    cron: Any = parsed(expression)  # its stubs leave out what it expands an expression into
    fields = [None if "*" in field else [n for n in field if n != "l"] for field in cron.expanded]
    minutes, hours, days, months, weekdays = fields[:5]
    seconds = fields[5] if len(fields) > 5 else [0]
    years = fields[6] if len(fields) > 6 else None

    by_date = _dates(days, last="l" in cron.expanded[2], nearest_weekday=bool(cron.nearest_weekday))
    by_weekday = _weekdays(weekdays, cron.nth_weekday_of_month)
    if not (by_date and by_weekday):
        on = by_date or by_weekday
    elif cron.nearest_weekday or cron.nth_weekday_of_month:
        on = f"{by_date}, but only {by_weekday}"
    else:
        on = f"{by_date} or {by_weekday}, either being enough"

    times = _clock_times(hours, minutes, seconds)
    words = [f"{times} {on or 'every day'}"] if times else [_repeats(hours, minutes, seconds), on]
    if months:
        words.append(f"in {_ranges(months, lambda month: MONTHS[month - 1])}")
    if years:
        words.append(f"in {_ranges(years)}")
    return ", ".join(filter(None, words))


def _ranges(values: list[int], name: Callable[[int], str] = str) -> str:
    """Lists values with consecutive ones joined into ranges, as in "1 to 5, 7 and 8"."""
    parts: list[str] = []
    for _, group in groupby(enumerate(sorted(values)), key=lambda pair: pair[1] - pair[0]):
        names = [name(value) for _, value in group]
        parts += [f"{names[0]} to {names[-1]}"] if len(names) > 2 else names
    return listed(parts)


def _dates(days: Field, *, last: bool, nearest_weekday: bool) -> str:
    if days is None:
        return ""
    if nearest_weekday:
        return f"on the weekday nearest the {ordinal(days[0])} of the month"
    parts = ([f"the {_ranges(days, ordinal)}"] if days else []) + (["the last day"] if last else [])
    return f"on {listed(parts)} of the month"


def _weekdays(weekdays: Field, nth: dict[int, set[int | str]]) -> str:
    if nth:
        parts = [
            f"the {ordinal(place) if isinstance(place, int) else 'last'} {WEEKDAYS[day]}"
            for day, places in sorted(nth.items())
            for place in sorted(places, key=str)
        ]
        return f"on {listed(parts)} of the month"
    return f"on {_ranges(weekdays, WEEKDAYS.__getitem__)}" if weekdays else ""


def _clock_times(hours: Field, minutes: Field, seconds: Field) -> str | None:
    if not (hours and minutes and seconds) or len(hours) * len(minutes) * len(seconds) > _MOST_TIMES_LISTED:
        return None
    endings = [""] if seconds == [0] else [f":{second:02}" for second in seconds]
    return "at " + listed(
        [f"{hour:02}:{minute:02}{end}" for hour in hours for minute in minutes for end in endings]
    )


def _repeats(hours: Field, minutes: Field, seconds: Field) -> str:
    units = [("second", seconds, 60), ("minute", minutes, 60), ("hour", hours, 24)]
    while len(units) > 1 and units[0][1] == [0]:
        del units[0]
    words: list[str] = []
    for unit, values, size in units:
        step = 1 if values is None else _even_step(values, size)
        if values and not step:
            named = f"{unit}{'s' if len(values) > 1 else ''} {_ranges(values)}"
            lead = "of" if words else "at the start of" if unit == "hour" else "at"
            words.append(f"{lead} {named}")
        elif not words:
            words.append(f"every {unit}" if step == 1 else f"every {step} {unit}s")
        elif step != 1:
            words.append(f"of every {ordinal(step)} {unit}")
        elif "every" not in words[-1]:
            words.append(f"of every {unit}")
    return " ".join(words)


def _even_step(values: list[int], size: int) -> int:
    """The step, if the values go evenly round the clock from 0. `*/25` does not, and gives 0."""
    steps = {later - value for value, later in pairwise([*values, size])}
    return steps.pop() if len(values) > 1 and values[0] == 0 and len(steps) == 1 else 0
