"""Timetable classes. The scheduler gets the built-in ones as data, and calls only those that users define."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from slipstream.core.dag.dialects import DIALECT_DEFAULTS, Dialect
from slipstream.core.timetables import schedules
from slipstream.core.timetables.schedules import Delta, Interval, Schedule, Tick
from slipstream.sdk.dates import aware, in_utc, pendulum_zone, to_pendulum, zone_name
from slipstream.sdk.runtime.instances import active_dialect_defaults
from slipstream.sdk.unsupported import UnsupportedError

if TYPE_CHECKING:
    from pendulum import DateTime

    from slipstream.core.timetables import Timetable as CoreTimetable
    from slipstream.sdk.authoring.dag import DAG


class DataInterval(NamedTuple):
    start: "DateTime"
    end: "DateTime"

    @classmethod
    def exact(cls, at: "DateTime") -> Self:
        return cls(at, at)


class TimeRestriction(NamedTuple):
    earliest: "DateTime | None"
    latest: "DateTime | None"
    catchup: bool


class DagRunInfo(NamedTuple):
    run_after: "DateTime"
    data_interval: DataInterval

    @classmethod
    def exact(cls, at: "DateTime") -> Self:
        return cls(at, DataInterval(at, at))

    @classmethod
    def interval(cls, start: "DateTime", end: "DateTime") -> Self:
        return cls(end, DataInterval(start, end))

    @property
    def logical_date(self) -> "DateTime":
        return self.data_interval.start


class Timetable:
    """A subclass implements `next_dagrun_info` and `infer_manual_data_interval`."""

    description = ""
    periodic = True
    can_be_scheduled = True
    active_runs_limit: int | None = None

    @property
    def summary(self) -> str:
        return type(self).__name__

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        raise NotImplementedError(f"{type(self).__name__} has no next_dagrun_info method")

    def infer_manual_data_interval(self, *, run_after: "DateTime") -> DataInterval:
        raise NotImplementedError(f"{type(self).__name__} has no infer_manual_data_interval method")

    def validate(self) -> None:
        """Raise to refuse the DAG."""

    def serialize(self) -> dict[str, Any]:
        """For subclasses that extend it. A timetable is always taken from its DAG file, never stored."""
        return {}


class _BuiltIn(Timetable):
    """A built-in timetable. Its methods use the scheduler's own rules, for subclasses that call `super()`."""

    def __init__(self, schedule: Schedule, *, intervals: bool = True) -> None:
        self._sdk_schedule_data = schedule
        self._intervals = intervals  # for a schedule that has no style of its own

    @property
    def summary(self) -> str:
        from slipstream.core.timetables import summary

        return str(summary(self._sdk_schedule_data))

    def _core(self) -> "CoreTimetable":
        from slipstream.core.timetables import build

        return build(self._sdk_schedule_data, intervals=self._intervals)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        last = last_automated_data_interval
        earliest, latest, catchup = restriction
        tick = self._core().next_tick(
            Tick(in_utc(last.start), in_utc(last.end), in_utc(last.end)) if last else None,
            earliest=earliest and in_utc(earliest),
            latest=latest and in_utc(latest),
            catchup=catchup,
            now=datetime.now(UTC),
        )
        if tick is None:
            return None
        return DagRunInfo(
            to_pendulum(tick.run_after), DataInterval(to_pendulum(tick.start), to_pendulum(tick.end))
        )

    def infer_manual_data_interval(self, *, run_after: "DateTime") -> DataInterval:
        interval = self._core().manual_interval(in_utc(run_after))
        return DataInterval(to_pendulum(interval.start), to_pendulum(interval.end))

    def _get_prev(self, current: datetime) -> Any:
        return to_pendulum(neighbours(self._sdk_schedule_data, current)[0])

    def _get_next(self, current: datetime) -> Any:
        return to_pendulum(neighbours(self._sdk_schedule_data, current)[1])

    def _align_to_next(self, current: datetime) -> Any:
        return self._get_next(self._get_prev(current))

    def _align_to_prev(self, current: datetime) -> Any:
        return self._get_prev(self._get_next(current))


class NullTimetable(_BuiltIn):
    periodic = can_be_scheduled = False

    def __init__(self) -> None:
        super().__init__(schedules.Never())


class OnceTimetable(_BuiltIn):
    periodic = False

    def __init__(self) -> None:
        super().__init__(schedules.Once())


class ContinuousTimetable(_BuiltIn):
    def __init__(self) -> None:
        super().__init__(schedules.Continuous())


class CronTimetable(_BuiltIn):
    def __init__(self, crons: tuple[str, ...], timezone: str | tzinfo, **options: Any) -> None:
        if not crons or not all(cron and isinstance(cron, str) for cron in crons):
            raise TypeError(f"{type(self).__name__} needs cron strings, not {crons!r:.100}")
        self._expression = self.expression = ", ".join(crons)
        self._timezone = pendulum_zone(timezone)
        super().__init__(schedules.Cron(crons, zone_name(self._timezone), **options))


class CronDataIntervalTimetable(CronTimetable):
    """A run starts at each tick, and covers the time since the tick before."""

    def __init__(self, cron: str = "", timezone: str | tzinfo = "", *, expression: str = "") -> None:
        """`expression` is what `airflow.sdk` calls `cron`."""
        if not timezone:
            raise TypeError(f"{type(self).__name__} needs a timezone")
        super().__init__((cron or expression,), timezone, style="interval")


class MultipleCronTriggerTimetable(CronTimetable):
    """A run starts at each tick of any of the crons, and covers the `interval` before it."""

    def __init__(
        self,
        *crons: str,
        timezone: str | tzinfo,
        interval: Any = timedelta(),
        run_immediately: bool | timedelta = False,
    ) -> None:
        self._interval = interval
        grace = run_immediately.total_seconds() if isinstance(run_immediately, timedelta) else run_immediately
        covers = _delta(interval) if interval else None
        super().__init__(crons, timezone, style="trigger", covers=covers, run_immediately=grace)


class CronTriggerTimetable(MultipleCronTriggerTimetable):
    def __init__(self, cron: str = "", *, expression: str = "", **options: Any) -> None:
        super().__init__(cron or expression, **options)


class DeltaDataIntervalTimetable(_BuiltIn):
    def __init__(self, delta: Any) -> None:
        self._delta = delta
        super().__init__(schedules.Every(_delta(delta), "interval"))


class DeltaTriggerTimetable(_BuiltIn):
    def __init__(self, delta: Any, *, interval: Any = timedelta()) -> None:
        self._delta, self._interval = delta, interval
        super().__init__(schedules.Every(_delta(delta), "trigger", _delta(interval) if interval else None))


class EventsTimetable(_BuiltIn):
    def __init__(
        self,
        event_dates: Iterable[datetime],
        restrict_to_events: bool = False,
        presorted: bool = False,  # only saves Airflow the sorting
        description: str | None = None,
    ) -> None:
        self.event_dates = sorted(aware(date, "an event date") for date in event_dates)
        self.restrict_to_events = restrict_to_events
        self.description = description or ""
        moments = tuple(sorted({in_utc(date) for date in self.event_dates}))
        super().__init__(schedules.Events(moments, bool(restrict_to_events), description))


_RELATIVE = ("years", "months", "days", "leapdays", "hours", "minutes", "seconds", "microseconds")
_ABSOLUTE = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def _delta(value: Any) -> Delta:
    if isinstance(value, timedelta):
        return Delta(value.total_seconds())
    if not hasattr(value, "leapdays"):
        raise TypeError(f"expected a timedelta or a relativedelta, not {value!r:.100}")
    calendar = {name: amount for name in _RELATIVE if (amount := getattr(value, name))}
    calendar |= {name: amount for name in _ABSOLUTE if (amount := getattr(value, name)) is not None}
    return Delta(calendar=calendar, weekday=value.weekday and (value.weekday.weekday, value.weekday.n))


def as_schedule(given: Any, zone: str) -> Schedule:
    """A DAG's `schedule` argument as data."""
    if given is None or (isinstance(given, list | tuple | set) and not given):
        return schedules.Never()
    if isinstance(given, str):
        special: dict[str, Schedule] = {"@once": schedules.Once(), "@continuous": schedules.Continuous()}
        return special.get(given) or schedules.Cron((given,), zone)
    if isinstance(given, timedelta) or hasattr(given, "leapdays"):
        return schedules.Every(_delta(given))
    if not isinstance(given, Timetable):
        raise TypeError(
            "schedule must be a cron string, a timedelta, a relativedelta, a Timetable instance or None,"
            f" not {given!r:.100}"
        )
    for hook in (
        "generate_run_id",
        "_get_next",
        "_get_prev",
        "_align_to_next",
        "_align_to_prev",
        "_skip_to_latest",
    ):
        if (isinstance(given, _BuiltIn) or hook == "generate_run_id") and _overrides(given, hook):
            raise UnsupportedError(f"overriding {hook} in a timetable")
    if isinstance(given, _BuiltIn) and not any(
        _overrides(given, method) for method in ("next_dagrun_info", "infer_manual_data_interval")
    ):
        return given._sdk_schedule_data
    return schedules.Custom(str(given.summary), str(given.description))


def _overrides(timetable: Timetable, method: str) -> bool:
    return getattr(type(timetable), method, None) is not getattr(_BuiltIn, method, None)


def timetable_of(dag: "DAG") -> Timetable:
    if isinstance(dag._sdk_time_schedule, Timetable):
        return dag._sdk_time_schedule
    dialect_defaults = active_dialect_defaults() or DIALECT_DEFAULTS[dag._sdk_dialect or Dialect.NATIVE]
    omitted = (
        schedules.Every(_delta(timedelta(days=1))) if dialect_defaults.daily_by_default else schedules.Never()
    )
    schedule, intervals = dag._sdk_schedule_data() or omitted, dialect_defaults.schedules_intervals
    timetable: _BuiltIn
    match schedule:
        case schedules.Cron(expressions=[cron]):
            timetable = (CronDataIntervalTimetable if intervals else CronTriggerTimetable)(
                cron, timezone=dag.timezone
            )
        case schedules.Every():
            delta = timedelta(days=1) if schedule is omitted else dag._sdk_time_schedule
            timetable = (DeltaDataIntervalTimetable if intervals else DeltaTriggerTimetable)(delta)
        case schedules.Once():
            return OnceTimetable()
        case schedules.Continuous():
            return ContinuousTimetable()
        case _:
            return NullTimetable()
    # It has Airflow's class, and gives exactly the ticks that the scheduler makes of the bare schedule.
    timetable._sdk_schedule_data, timetable._intervals = schedule, intervals
    return timetable


def neighbours(schedule: Schedule | None, at: datetime) -> tuple[datetime | None, datetime | None]:
    """The ticks before and after a time."""
    from slipstream.core import timetables

    return timetables.neighbours(schedule, in_utc(aware(at, "the date")))


def as_core(dag: "DAG") -> "CoreTimetable":
    """The DAG's Timetable, adapted to the interface that the scheduler calls."""
    return _Adapter(dag.timetable)


class _Adapter:
    def __init__(self, timetable: Timetable) -> None:
        self._timetable = timetable

    def next_tick(
        self,
        last: Tick | None,
        *,
        earliest: datetime | None,
        latest: datetime | None,
        catchup: bool,
        now: datetime,
    ) -> Tick | None:
        if not self._timetable.can_be_scheduled:
            return None
        info = self._timetable.next_dagrun_info(
            last_automated_data_interval=DataInterval(to_pendulum(last.start), to_pendulum(last.end))
            if last
            else None,
            restriction=TimeRestriction(to_pendulum(earliest), to_pendulum(latest), catchup),
        )
        if info is None:
            return None
        if not isinstance(info, DagRunInfo):
            raise TypeError(f"next_dagrun_info must return a DagRunInfo or None, not {info!r:.100}")
        interval = _checked(info.data_interval, "next_dagrun_info")
        return Tick(interval.start, interval.end, in_utc(aware(info.run_after, "run_after")))

    def manual_interval(self, at: datetime) -> Interval:
        interval = self._timetable.infer_manual_data_interval(run_after=to_pendulum(at))
        return _checked(interval, "infer_manual_data_interval")


def _checked(interval: object, method: str) -> Interval:
    if not isinstance(interval, DataInterval):
        raise TypeError(f"{method} must give a DataInterval, not {interval!r:.100}")
    start, end = (in_utc(aware(bound, f"each end of the interval from {method}")) for bound in interval)
    if end < start:
        raise ValueError(f"{method} gave an interval that ends ({end}) before it starts ({start})")
    return Interval(start, end)
