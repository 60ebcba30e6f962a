"""Durations, dates and long text as the commands show them."""

from collections.abc import Mapping
from datetime import datetime

from slipstream.common.dates import zone_named


def shortened(text: str, length: int = 60) -> str:
    """Puts the text on one line, and cuts it to `length`."""
    line = " ".join(text.split())
    return line if len(line) <= length else f"{line[: length - 3]}..."


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 9.95:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
    return f"{minutes // 60}h {minutes % 60:02}m"


def local(stamp: str, zone: str) -> datetime:
    return datetime.fromisoformat(stamp).astimezone(zone_named(zone))


def when(stamp: str | None, zone: str) -> str:
    """The local time in the zone.

    It has a UTC offset only in an hour that occurs twice, when clocks go back.
    """
    if stamp is None:
        return ""
    moment = local(stamp, zone)
    comes_twice = moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset()
    shown = moment if comes_twice else moment.replace(tzinfo=None)
    return shown.isoformat(" ", "seconds" if moment.second else "minutes")


def tick_headings(zone: str) -> list[str]:
    return [f"Starts at ({zone})", "Covers from", "To", "ds"]


def tick_cells(tick: Mapping[str, str], zone: str) -> list[str]:
    """`ds` is in UTC, so it may be another day than the one that the run covers."""
    times = [when(tick[field], zone) for field in ("starts_at", "covers_from", "covers_to")]
    return [*times, tick["logical_date"][:10]]
