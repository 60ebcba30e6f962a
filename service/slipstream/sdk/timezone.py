"""`airflow.utils.timezone`, and `days_ago`."""

import datetime as dt
from typing import TYPE_CHECKING, Any

from slipstream.sdk.dates import aware, default_zone, pendulum_zone, to_pendulum

if TYPE_CHECKING:
    from pendulum import DateTime

utc = dt.UTC
parse_timezone = pendulum_zone


def utcnow() -> dt.datetime:
    return dt.datetime.now(utc)


def utc_epoch() -> dt.datetime:
    return dt.datetime(1970, 1, 1, tzinfo=utc)


def days_ago(n: float, hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0) -> dt.datetime:
    today = utcnow().replace(hour=hour, minute=minute, second=second, microsecond=microsecond)
    return today - dt.timedelta(days=n)


def datetime(*args: Any, tzinfo: dt.tzinfo | None = None, **kwargs: Any) -> dt.datetime:
    """A datetime in the default time zone, unless another is given."""
    return dt.datetime(*args, **kwargs).replace(tzinfo=tzinfo or default_zone())


def is_localized(value: dt.datetime) -> bool:
    return value.utcoffset() is not None


def is_naive(value: dt.datetime) -> bool:
    return value.utcoffset() is None


def make_aware(value: dt.datetime | None, timezone: dt.tzinfo | None = None) -> dt.datetime | None:
    if value is None:
        return None
    if is_localized(value):
        raise ValueError(f"make_aware expects a naive datetime, not {value}")
    return aware(value, "value", timezone and pendulum_zone(timezone))


def make_naive(value: dt.datetime, timezone: dt.tzinfo | None = None) -> dt.datetime:
    if is_naive(value):
        raise ValueError(f"make_naive expects an aware datetime, not {value}")
    local = value.astimezone(timezone or default_zone())
    return dt.datetime.combine(local.date(), local.time())


def convert_to_utc(value: dt.datetime | None) -> "DateTime | None":
    return None if value is None else to_pendulum(aware(value, "value"))


def coerce_datetime(v: dt.datetime | None, tz: dt.tzinfo | None = None) -> "DateTime | None":
    import pendulum

    return None if v is None else pendulum.instance(aware(v, "v", tz and pendulum_zone(tz)))


def parse(string: str, timezone: str | dt.tzinfo | None = None, *, strict: bool = False) -> Any:
    import pendulum

    return pendulum.parse(string, tz=pendulum_zone(timezone or default_zone()), strict=strict)


def from_timestamp(timestamp: float, tz: str | dt.tzinfo = utc) -> "DateTime":
    return to_pendulum(dt.datetime.fromtimestamp(timestamp, utc)).in_tz(
        pendulum_zone("system" if tz == "local" else tz)
    )


def local_timezone() -> dt.tzinfo:
    return pendulum_zone("system")
