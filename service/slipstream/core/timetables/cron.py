"""The moments at which cron expressions fire in a time zone.

croniter only ever sees wall-clock time. Where the clocks change, the rules are Airflow's: a missing time
moves forward by the gap, a repeated time fires at its second occurrence, and a cron for every hour follows
elapsed time. Unlike in Airflow, the moments form one fixed set, so searches in both directions agree.

Times are whole seconds since the epoch. A `direction` is 1 for later and -1 for earlier.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable
from copy import copy
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from math import ceil, floor
from typing import TYPE_CHECKING, NamedTuple

from slipstream.common.dates import EPOCH

if TYPE_CHECKING:
    from croniter import croniter

PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
}

_SECOND = timedelta(seconds=1)
_HOUR = 3600
_DAY = 24 * _HOUR
_FIRST, _LAST = (int(datetime(*day, tzinfo=UTC).timestamp()) for day in ((1, 1, 3), (9999, 12, 29)))
_YEARS_SEARCHED = 130  # the span of the year field
_LONGEST_EXPRESSION = 1000
_FIELDS = "the fields are minute, hour, day of month, month and day of week, then optionally second and year"


@lru_cache(maxsize=4096)
def parsed(expression: str) -> "croniter":
    from croniter import croniter

    if len(expression) > _LONGEST_EXPRESSION:
        raise ValueError(f"a cron expression may have {_LONGEST_EXPRESSION} characters at most")
    text = PRESETS.get(expression.strip().lower(), expression.strip())
    if text.startswith("@") and not croniter.is_valid(text):
        raise ValueError(f"unknown preset {expression!r}; use {', '.join(PRESETS)}, @once or @continuous")
    if re.search(r"(?i)(?<!\S)h(?![a-z])", text):
        raise ValueError(f"bad cron expression {expression!r}: H is not supported; write a number instead")
    # croniter draws R anew at each parse. Hashing the text gives one value in every process, at any time.
    text, draws = re.subn(r"(?i)(?<!\S)r(?![a-z])", "h", text)
    try:
        return croniter(
            text, 0, max_years_between_matches=_YEARS_SEARCHED, hash_id=expression if draws else None
        )
    except ValueError as problem:
        raise ValueError(f"bad cron expression {expression!r}: {problem} ({_FIELDS})") from None


def ever_fires(expression: str) -> bool:
    return _match(expression, -1, 1) is not None


@lru_cache(maxsize=8192)
def _match(expression: str, wall: int, direction: int) -> int | None:
    """The nearest matching wall-clock time beyond this one."""
    cron = copy(parsed(expression))  # a search moves its position, and threads may share the original
    try:
        return int((cron.get_next if direction > 0 else cron.get_prev)(float, wall))
    except ValueError:
        return None


class _Offsets(NamedTuple):
    """A zone's offset from UTC before and after some moment. They are equal if the clocks do not change."""

    old: int
    new: int
    change: int


@lru_cache(maxsize=1024)
def _offsets_around(zone: tzinfo, day: int) -> _Offsets:
    def offset(at: int) -> int:
        return (
            datetime.fromtimestamp(min(max(at, _FIRST), _LAST), zone).utcoffset() or timedelta()
        ) // _SECOND

    days = range((day - 2) * _DAY, (day + 3) * _DAY)
    old, new = offset(days[0]), offset(days[-1])
    change = days[bisect_left(days, True, key=lambda at: offset(at) != old)] if old != new else 0
    return _Offsets(old, new, change)


def _at_offset(expression: str, offset: int, at: int, direction: int) -> int | None:
    wall = _match(expression, at + offset, direction)
    return None if wall is None else wall - offset


def _handover(expression: str, offsets: _Offsets) -> tuple[int, int]:
    """The cron follows the old offset before the first of these moments, and the new from the second on."""
    old, new, change = offsets
    if parsed(expression).expanded[1] != ["*"]:
        return change + new - old, change
    previous = _at_offset(expression, old, change, -1)
    crossing = _at_offset(expression, old, change - 1, 1)
    if previous is not None and crossing is not None and crossing - previous <= _HOUR:
        return crossing + 1, crossing + 1
    return change, change


def _nearest(moments: Iterable[int | None], direction: int) -> int | None:
    return (min if direction > 0 else max)((at for at in moments if at is not None), default=None)


def _across_change(expression: str, offsets: _Offsets, at: int, direction: int) -> int | None:
    old_until, new_from = _handover(expression, offsets)
    old = _at_offset(expression, offsets.old, at if direction > 0 else min(at, old_until), direction)
    new = _at_offset(expression, offsets.new, max(at, new_from - 1) if direction > 0 else at, direction)
    return _nearest(
        (
            old if old is not None and old < old_until else None,
            new if new is not None and new >= new_from else None,
        ),
        direction,
    )


def _fires(expression: str, zone: tzinfo, at: int, direction: int) -> int | None:
    """The nearest moment beyond `at` at which the cron fires."""
    while True:
        offsets = _offsets_around(zone, at // _DAY)
        if offsets.old == offsets.new:
            found = _at_offset(expression, offsets.old, at, direction)
        else:
            found = _across_change(expression, offsets, at, direction)
        if found is None or zone is UTC or abs(found - at) <= 1.5 * _DAY:
            return found
        # The offset may differ that far away, by a day at most: look again from nearby.
        at = found - direction * (_DAY + _HOUR)


class CronOccurrences:
    def __init__(self, expressions: tuple[str, ...], zone: tzinfo) -> None:
        self._expressions = expressions
        self._zone = zone

    def after(self, moment: datetime) -> datetime | None:
        return self._beyond(floor(moment.timestamp()), 1)

    def before(self, moment: datetime) -> datetime | None:
        return self._beyond(ceil(moment.timestamp()), -1)

    def at_or_after(self, moment: datetime) -> datetime | None:
        return self._beyond(ceil(moment.timestamp()) - 1, 1)

    def at_or_before(self, moment: datetime, origin: datetime | None = None) -> datetime | None:
        return self._beyond(floor(moment.timestamp()) + 1, -1)

    def _beyond(self, at: int, direction: int) -> datetime | None:
        at = min(max(at, _FIRST), _LAST)
        found = _nearest((_fires(text, self._zone, at, direction) for text in self._expressions), direction)
        return EPOCH + found * _SECOND if found is not None and _FIRST < found < _LAST else None
