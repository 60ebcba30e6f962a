"""Branching on the day of the week, or on the time."""

from collections.abc import Iterable
from datetime import UTC, datetime, time, timedelta
from enum import IntEnum
from typing import Any

from slipstream.core.dag.dialects import Dialect
from slipstream.sdk.dates import aware
from slipstream.sdk.exceptions import AirflowException
from slipstream.sdk.operators.branch import BaseBranchOperator, Branches
from slipstream.sdk.runtime.context import Context


class WeekDay(IntEnum):
    MONDAY = 1
    TUESDAY = 2
    WEDNESDAY = 3
    THURSDAY = 4
    FRIDAY = 5
    SATURDAY = 6
    SUNDAY = 7

    @classmethod
    def get_weekday_number(cls, week_day_str: str) -> "WeekDay":
        if not isinstance(week_day_str, str) or week_day_str.upper() not in cls.__members__:
            raise AttributeError(f"{week_day_str!r:.100} is not a WeekDay or its name, such as 'Monday'")
        return cls[week_day_str.upper()]

    @classmethod
    def convert(cls, day: "str | WeekDay") -> "WeekDay":
        return day if isinstance(day, WeekDay) else cls.get_weekday_number(day)

    @classmethod
    def validate_week_day(cls, week_day: "str | WeekDay | Iterable[str | WeekDay]") -> set[int]:
        several = isinstance(week_day, Iterable) and not isinstance(week_day, str)
        days: Any = week_day if several else [week_day]
        return {cls.convert(day) for day in days}


class _CalendarBranch(BaseBranchOperator):
    def __init__(
        self,
        *,
        follow_task_ids_if_true: str | Iterable[str],
        follow_task_ids_if_false: str | Iterable[str],
        use_task_logical_date: bool = False,
        **kwargs: Any,
    ) -> None:
        old_names = kwargs.keys() & {"use_task_execution_day", "use_task_execution_date"}
        by_old_name = any([kwargs.pop(name) for name in old_names])  # noqa: C419 (each must be removed)
        super().__init__(**kwargs)
        for name in old_names:
            self._sdk_shows_version(Dialect.AIRFLOW2, name)
        self.follow_task_ids_if_true = follow_task_ids_if_true
        self.follow_task_ids_if_false = follow_task_ids_if_false
        self.use_task_logical_date = use_task_logical_date or by_old_name

    def _sdk_logical_date(self, context: Context) -> datetime | None:
        run = context["dag_run"]
        return (run.logical_date or run.run_after) if self.use_task_logical_date else None

    def _sdk_follow(self, holds: bool) -> Branches:
        return self.follow_task_ids_if_true if holds else self.follow_task_ids_if_false


class BranchDayOfWeekOperator(_CalendarBranch):
    """Branches on today's weekday in the DAG's time zone, or on that of the logical date in UTC."""

    def __init__(self, *, week_day: str | WeekDay | Iterable[str | WeekDay], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.week_day = week_day
        self._week_day_num = WeekDay.validate_week_day(week_day)

    def choose_branch(self, context: Context) -> Branches:
        moment = self._sdk_logical_date(context) or datetime.now(self.dag.timezone)
        return self._sdk_follow(moment.isoweekday() in self._week_day_num)


class BranchDateTimeOperator(_CalendarBranch):
    """Whether now, or the logical date, lies within two bounds, which are in the DAG's time zone."""

    def __init__(
        self, *, target_lower: datetime | time | None, target_upper: datetime | time | None, **kwargs: Any
    ) -> None:
        if target_lower is None and target_upper is None:
            raise AirflowException("BranchDateTimeOperator needs a target_lower, a target_upper or both")
        super().__init__(**kwargs)
        self.target_lower = target_lower
        self.target_upper = target_upper

    def choose_branch(self, context: Context) -> Branches:
        moment = self._sdk_logical_date(context) or datetime.now(UTC)
        lower, upper = self._sdk_bound(self.target_lower, moment), self._sdk_bound(self.target_upper, moment)
        has_time = isinstance(self.target_lower, time) or isinstance(self.target_upper, time)
        if lower and upper and upper < lower and has_time:
            upper += timedelta(days=1)
        return self._sdk_follow((lower or moment) <= moment <= (upper or moment))

    def _sdk_bound(self, target: datetime | time | None, moment: datetime) -> datetime | None:
        """As in Airflow, a time of day is on the moment's date in UTC."""
        if isinstance(target, time):
            target = datetime.combine(moment.date(), target)
        return aware(target, "a target", self.dag.timezone) if target else None
