"""Parses dates and time zones in the formats that people type."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
INSTANT = timedelta(microseconds=1)  # the smallest step of a datetime, and of a Postgres timestamp
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)

_LONGEST_TEXT = 100
_HOW = "Write it like 2024-03-01, 2024-03-01 14:30 or 2024-03-01T14:30+09:00"

# These patterns are not compiled until first use, because every task process imports this module.
_OFFSET = r"(?i)(?:UTC|GMT)? ?([+-])([01]?\d|2[0-3])(?::?([0-5]\d)(?::([0-5]\d))?)?"
_SEPARATOR = r" ?[-/.] ?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH_NAME = r"(?P<month>[a-z]{3,9})\.?"
_DATES = (
    rf"(?P<year>\d{{4}}){_SEPARATOR}(?P<month>\d\d?|[a-z]{{3,9}}){_SEPARATOR}(?P<day>\d\d?)\.?",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    r"(?P<year>\d{4})[년年] ?(?P<month>\d\d?)[월月] ?(?P<day>\d\d?)[일日]",
    rf"{_DAY}[-/. ]*{_MONTH_NAME}[-/, ]*(?P<year>\d{{4}}|\d\d)",
    rf"{_MONTH_NAME}[-/ ]*{_DAY}[-/, ]+(?P<year>\d{{4}}|\d\d)",
    rf"(?P<one>\d\d?){_SEPARATOR}(?P<other>\d\d?){_SEPARATOR}(?P<year>\d{{4}}|\d\d?)",
)
_TIME = (
    r"(?:T|,? (?:at )?)(?P<hour>\d\d?(?![0-9])|\d\d)"
    r"(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?(?: ?(?P<half>[ap])\.?m\b\.?)?"
)
_ZONE = r" ?(?P<zone>[a-z+-][^ ]*(?: [+-][\d:]+)?)"


def zone_named(name: str) -> tzinfo:
    """The zone with this IANA name, such as Asia/Seoul, or this fixed offset, such as +09:00."""
    if name.upper() in ("UTC", "GMT", "Z"):
        return UTC
    if offset := re.fullmatch(_OFFSET, name):
        hours, minutes, seconds = (int(part or 0) for part in offset.groups()[1:])
        size = timedelta(hours=hours, minutes=minutes, seconds=seconds)
        return timezone(size if offset[1] == "+" else -size)
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(
            f"unknown time zone {name!r}; use a name such as Asia/Seoul or an offset such as +09:00"
        ) from None


def parse_when(text: str, zone: str, *, end: bool = False) -> datetime:
    """Read a date, with or without a time, as a moment in UTC. It is in `zone` unless it names another.

    A bare date means the first instant of that day, or with `end` the last.
    """
    typed = " ".join(text.split())
    if len(typed) > _LONGEST_TEXT:
        raise ValueError(f"{len(typed)} characters are too many for a date. {_HOW}")
    try:
        parts = _split(typed)
        day = _day(parts)
        local = _typed_zone(parts["zone"]) if "zone" in parts else zone_named(zone)
        if "hour" in parts:
            return _only_moment(datetime.combine(day, _time(parts), local))
        # Where a clock change skips or repeats midnight, fold 0 is still the day's first instant.
        if end:
            return datetime.combine(day + timedelta(days=1), time(), local).astimezone(UTC) - INSTANT
        return datetime.combine(day, time(), local).astimezone(UTC)
    except (ValueError, OverflowError) as problem:
        raise ValueError(f"cannot read {typed!r} as a date: {problem}") from None


def _split(typed: str) -> dict[str, str]:
    for form in _DATES:
        if found := re.fullmatch(f"{form}(?:{_TIME})?(?:{_ZONE})?", typed, re.IGNORECASE):
            return {name: part for name, part in found.groupdict().items() if part}
    raise ValueError(f"it needs a year, a month and a day. {_HOW}")


def _day(parts: dict[str, str]) -> date:
    if len(parts["year"]) < 4:
        raise ValueError(f"a two-digit year is ambiguous. {_HOW}")
    year = int(parts["year"])
    if "month" in parts:
        return date(year, _month(parts["month"]), int(parts["day"]))
    low, high = sorted((int(parts["one"]), int(parts["other"])))
    if low != high and high <= 12:
        raise ValueError(
            "the order of day and month is ambiguous. "
            f"Write {date(year, low, high)} for {high} {MONTHS[low - 1]}, "
            f"or {date(year, high, low)} for {low} {MONTHS[high - 1]}"
        )
    return date(year, low, high)


def _month(typed: str) -> int:
    if typed.isdigit():
        return int(typed)
    for number, name in enumerate(MONTHS, 1):
        if name.startswith(typed.capitalize()):
            return number
    raise ValueError(f"{typed!r} is not a month. {_HOW}")


def _time(parts: dict[str, str]) -> time:
    hour, minute, second = (int(parts.get(name, 0)) for name in ("hour", "minute", "second"))
    if half := parts.get("half"):
        if not 1 <= hour <= 12:
            raise ValueError("with am or pm the hour must be from 1 to 12")
        hour = hour % 12 + (12 if half in "pP" else 0)
    return time(hour, minute, second, int(parts.get("fraction", "")[:6].ljust(6, "0")))


def _typed_zone(name: str) -> tzinfo:
    # The zone database knows a few of these, but its EST, say, has no summer time: rarely what is meant.
    if re.fullmatch(r"(?i)(?!GMT)[a-z]{1,4}T", name) and name != "Egypt":
        raise ValueError(
            f"a zone abbreviation such as {name} is ambiguous. "
            "Use a name such as America/Chicago or an offset such as -06:00"
        )
    return zone_named(name)


def _only_moment(wall: datetime) -> datetime:
    first, second = (wall.replace(fold=fold) for fold in (0, 1))
    moment, other = first.astimezone(UTC), second.astimezone(UTC)
    if moment < other:
        raise ValueError(
            f"that time comes twice in {wall.tzinfo}, as the clocks go back. "
            f"Write {first.isoformat()} for the first or {second.isoformat()} for the second"
        )
    if moment > other:
        raise ValueError(
            f"that time does not exist in {wall.tzinfo}, as the clocks go forward. "
            f"Write a time that does, such as {moment.astimezone(wall.tzinfo).isoformat()}"
        )
    return moment
