"""Waiting for a time."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, time, timedelta
from time import sleep
from typing import Any

from slipstream.core.dag.dialects import Dialect
from slipstream.core.waits import ForTime, Wait
from slipstream.sdk.dates import aware, in_utc
from slipstream.sdk.exceptions import TaskDeferred
from slipstream.sdk.operators.calendar import WeekDay
from slipstream.sdk.runtime import waiting
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.sensors.base import BaseSensorOperator
from slipstream.sdk.sensors.standard import StandardSensor, SuspendingOperator
from slipstream.sdk.triggers.temporal import DateTimeTrigger, TimeDeltaTrigger


def _duration(value: timedelta | int | str) -> timedelta:
    return value if isinstance(value, timedelta) else timedelta(minutes=int(value))


class _MomentSensor(StandardSensor):
    def __init__(
        self,
        *,
        start_from_trigger: bool = False,
        end_from_trigger: bool = False,
        trigger_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.start_from_trigger = start_from_trigger
        self.end_from_trigger = end_from_trigger

    def _sdk_target(self, context: Context) -> datetime:
        raise NotImplementedError

    def _sdk_trigger(self, context: Context) -> DateTimeTrigger:
        return DateTimeTrigger(self._sdk_target(context), end_from_trigger=self.end_from_trigger)

    def _sdk_deferral_timeout(self, context: Context) -> float | None:
        return None


class DateTimeSensor(_MomentSensor):
    template_fields: Sequence[str] = ("target_time",)

    def __init__(self, *, target_time: str | datetime, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_time = target_time

    def _sdk_target(self, context: Context) -> datetime:
        return aware(self.target_time, "target_time")


class DateTimeSensorAsync(DateTimeSensor):
    deferrable = True


class TimeSensor(_MomentSensor):
    """Waits until a time of the present day, in the DAG's time zone."""

    def __init__(self, *, target_time: time, deferrable: bool = False, **kwargs: Any) -> None:
        if not isinstance(target_time, time):
            raise TypeError(f"target_time must be a datetime.time, not {target_time!r:.100}")
        super().__init__(**kwargs)
        self.target_time = target_time
        self.deferrable = deferrable

    @property
    def target_datetime(self) -> datetime:
        zone = self.dag.timezone
        return in_utc(datetime.combine(waiting.now().astimezone(zone).date(), self.target_time, zone))

    def _sdk_target(self, context: Context) -> datetime:
        return self.target_datetime


class TimeSensorAsync(TimeSensor):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.deferrable = True


class TimeDeltaSensor(_MomentSensor):
    """Waits until `delta` after the end of the data interval. A number means minutes."""

    template_fields: Sequence[str] = ("delta",)

    def __init__(self, *, delta: timedelta | int | str, deferrable: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.delta = delta
        self.deferrable = deferrable

    def _sdk_target(self, context: Context) -> datetime:
        run = context["dag_run"]
        delta = _duration(self.delta) if isinstance(self.delta, int | float | str) else self.delta
        end: datetime = run.data_interval_end or run.run_after
        return end + delta  # which may be a relativedelta

    def _sdk_deferral_timeout(self, context: Context) -> float | None:
        return self.timeout if context["dag_run"].dialect_defaults.deferred_sensors_time_out else None

    def execute(self, context: Context) -> Any:
        if self.deferrable and waiting.now() > self._sdk_target(context):
            return True
        return super().execute(context)


class TimeDeltaSensorAsync(TimeDeltaSensor):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.deferrable = True


class WaitSensor(SuspendingOperator, BaseSensorOperator):
    """Waits for `time_to_wait` from its start. A number means minutes."""

    template_fields: Sequence[str] = ("time_to_wait",)

    def __init__(
        self, *, time_to_wait: timedelta | int | str, deferrable: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.time_to_wait = time_to_wait
        self.deferrable = deferrable

    def execute(self, context: Context) -> None:
        delta = _duration(self.time_to_wait)
        if self.deferrable or waiting.may_suspend(self, context):
            raise TaskDeferred(trigger=TimeDeltaTrigger(delta, end_from_trigger=True), method_name="execute")
        sleep(delta.total_seconds())


class DayOfWeekSensor(StandardSensor):
    """Waits for one of the days, in UTC."""

    def __init__(
        self,
        *,
        week_day: str | WeekDay | Iterable[str | WeekDay],
        use_task_logical_date: bool = False,
        use_task_execution_day: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if use_task_execution_day:
            self._sdk_shows_version(Dialect.AIRFLOW2, "use_task_execution_day")
        self.week_day = week_day
        self.use_task_logical_date = use_task_logical_date or use_task_execution_day
        self._week_day_num = WeekDay.validate_week_day(week_day)

    def _sdk_pending_wait(self, context: Context) -> Wait | None:
        if self.use_task_logical_date:
            run = context["dag_run"]
            if (run.logical_date or run.run_after).isoweekday() in self._week_day_num:
                return None
            return ForTime(about="its timeout, as the run's date is on another day of the week")
        today = waiting.now().date()
        days = min(((day - today.isoweekday()) % 7 for day in self._week_day_num), default=1)
        return DateTimeTrigger(datetime.combine(today + timedelta(days), time(), UTC))._sdk_pending_wait()
