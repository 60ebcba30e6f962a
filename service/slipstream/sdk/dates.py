"""Date helpers. Dates are stored as standard `datetime`s, and become pendulum's only when users read them."""

import os
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import TYPE_CHECKING, Any, cast, overload

if TYPE_CHECKING:
    from pendulum import DateTime, FixedTimezone, Timezone


def default_zone() -> tzinfo:
    name = os.environ.get("AIRFLOW__CORE__DEFAULT_TIMEZONE") or "UTC"
    return UTC if name.upper() == "UTC" else pendulum_zone(name)


def pendulum_zone(zone: str | int | tzinfo) -> "Timezone | FixedTimezone":
    """`zone` is a name, an offset in seconds or any library's time zone."""
    import pendulum

    if isinstance(zone, tzinfo):
        zone = zone_name(zone)
    if zone == "system":
        from pendulum.tz.local_timezone import get_local_timezone

        return get_local_timezone()
    if isinstance(zone, str) and zone.startswith(("+", "-")):
        zone = int(cast(timedelta, datetime.strptime(zone, "%z").utcoffset()).total_seconds())
    try:
        return pendulum.timezone(zone)
    except ValueError:
        raise ValueError(f"there is no time zone named {zone!r}") from None


def zone_name(zone: tzinfo, at: datetime = datetime(2000, 1, 1)) -> str:
    """The IANA name; for a zone that has none, its offset at that time, such as +09:00."""
    name: str | None = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name or timezone(zone.utcoffset(at) or timedelta()).tzname(None).removeprefix("UTC") or "UTC"


def aware(value: object, name: str, zone: tzinfo | None = None) -> datetime:
    """Read the argument `name`. A date without a zone is in `zone`, or else in the default zone."""
    if isinstance(value, str):
        import pendulum

        try:
            value = pendulum.parse(value, tz=pendulum_zone(zone or default_zone()), strict=False)
        except ValueError:
            raise ValueError(f"{name} is not a date: {value!r}") from None
    if not isinstance(value, datetime):
        raise TypeError(f"{name} must be a datetime, not {value!r}")
    if value.utcoffset() is not None:
        return value
    # As in Airflow, a time that occurs twice means the second one.
    return datetime.combine(value.date(), value.time().replace(fold=1), zone or default_zone())


def in_utc(moment: datetime) -> datetime:
    """An aware datetime of any class as a plain one in UTC."""
    wall = datetime(*moment.timetuple()[:6], moment.microsecond, UTC)
    return wall - cast(timedelta, moment.utcoffset())


@overload
def to_pendulum(moment: datetime) -> "DateTime": ...
@overload
def to_pendulum(moment: None) -> None: ...
def to_pendulum(moment: datetime | None) -> "DateTime | None":
    """Convert an aware datetime to a pendulum DateTime in UTC."""
    if moment is None:
        return None
    import pendulum

    moment = in_utc(moment)
    return pendulum.DateTime(*moment.timetuple()[:6], moment.microsecond, pendulum.UTC)


class DateAttribute:
    """The descriptor for `start_date` and `end_date`, stored in `_sdk_start_utc` and `_sdk_end_utc`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        self._plain = f"_sdk_{name.removesuffix('_date')}_utc"

    def __get__(self, instance: Any, owner: type | None = None) -> "DateTime | None":
        return to_pendulum(getattr(instance, self._plain, None))

    def __set__(self, instance: Any, value: datetime | str | None) -> None:
        instance.__dict__[self._plain] = in_utc(aware(value, self._name)) if value else None
