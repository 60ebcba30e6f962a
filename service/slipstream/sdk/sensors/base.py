"""The base of all sensors."""

import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, TypeVar

from slipstream.sdk.authoring import checks
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    TaskDeferralTimeout,
)
from slipstream.sdk.runtime import waiting
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.runtime.reporting import report
from slipstream.sdk.unsupported import refuses

DEFAULT_TIMEOUT = timedelta(days=7)
_Sensor = TypeVar("_Sensor", bound=type)


class PokeReturnValue:
    """What `poke` returns when the sensor is to have a return value."""

    def __init__(self, is_done: bool, xcom_value: Any = None) -> None:
        self.is_done = is_done
        self.xcom_value = xcom_value

    def __bool__(self) -> bool:
        return bool(self.is_done)


def _seconds(value: object, name: str) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise ValueError(f"{name} must be a timedelta or a number of seconds from 0 up, not {value!r:.100}")
    return float(min(seconds, checks.MAX_DURATION.total_seconds()))  # sys.maxsize often stands for never


@refuses("skip skip_all_except")
class BaseSensorOperator(BaseOperator):
    """Calls `poke` until it returns a true value. With mode="reschedule" it frees its slot between pokes."""

    ui_color = "#e6f1f2"
    valid_modes: Iterable[str] = ("poke", "reschedule")

    def __init__(
        self,
        *,
        poke_interval: timedelta | float = 60,
        timeout: timedelta | float | None = None,
        soft_fail: bool = False,
        mode: str = "poke",
        exponential_backoff: bool = False,
        max_wait: timedelta | float | None = None,
        silent_fail: bool = False,
        never_fail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if soft_fail and never_fail:
            raise ValueError("a sensor takes soft_fail or never_fail, not both")
        if mode not in self.valid_modes:
            raise ValueError(f"mode must be one of {', '.join(self.valid_modes)}, not {mode!r}")
        self.poke_interval = _seconds(poke_interval, "poke_interval")
        self.timeout = _seconds(DEFAULT_TIMEOUT if timeout is None else timeout, "timeout")
        self.soft_fail = soft_fail
        self.mode = mode
        self.exponential_backoff = exponential_backoff
        self.max_wait = None if max_wait is None else timedelta(seconds=_seconds(max_wait, "max_wait"))
        self.silent_fail = silent_fail
        self.never_fail = never_fail

    @property
    def reschedule(self) -> bool:
        return self.mode == "reschedule"

    def poke(self, context: Context) -> bool | PokeReturnValue:
        raise NotImplementedError(f"{type(self).__name__} has no poke method")

    def execute(self, context: Context) -> Any:
        suspends = self._sdk_suspends_between_pokes(context)
        progress = waiting.progress_of(context["ti"]) if suspends else waiting.Progress(began=waiting.now())
        pokes = progress.reschedules + 1

        def run_duration() -> float:
            return (waiting.now() - progress.began).total_seconds()

        while not (found := self._sdk_guarded_poke(context)):
            if run_duration() >= self.timeout:
                message = (
                    f"the sensor timed out after {run_duration():.1f} s; its timeout is {self.timeout:g} s"
                )
                raise AirflowSkipException(message) if self.soft_fail else AirflowSensorTimeout(message)
            self._sdk_pause(context, self._get_next_poke_interval(progress.began, run_duration, pokes))
            pokes += 1
        return found.xcom_value if isinstance(found, PokeReturnValue) else None

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except (AirflowSkipException, AirflowRescheduleException):
            raise
        except AirflowException as error:
            self._sdk_skip_if(self.soft_fail or self.never_fail, error)
            if (
                isinstance(error, TaskDeferralTimeout)
                and context["dag_run"].dialect_defaults.deferred_sensors_time_out
            ):
                raise AirflowSensorTimeout(*error.args) from None
            raise

    def _sdk_suspends_between_pokes(self, context: Context) -> bool:
        return self.reschedule

    def _sdk_pause(self, context: Context, seconds: float) -> None:
        if self.reschedule:
            raise AirflowRescheduleException(waiting.now() + timedelta(seconds=seconds))
        time.sleep(seconds)

    def _sdk_guarded_poke(self, context: Context) -> bool | PokeReturnValue:
        try:
            return self.poke(context)
        except (AirflowSkipException, AirflowRescheduleException):
            raise
        except (AirflowSensorTimeout, AirflowTaskTimeout, AirflowFailException) as error:
            self._sdk_skip_if(self.soft_fail or self.never_fail, error)
            raise
        except Exception as error:
            if self.silent_fail:
                report(error)
                return False
            self._sdk_skip_if(self.never_fail, error)
            raise

    def _sdk_skip_if(self, wanted: bool, error: BaseException) -> None:
        if wanted:
            setting = "soft_fail" if self.soft_fail else "never_fail"
            raise AirflowSkipException(f"{setting} is set, and the sensor met {report(error)}") from error

    def _get_next_poke_interval(
        self, started_at: object, run_duration: Callable[[], float], poke_count: int
    ) -> float:
        if not self.exponential_backoff:
            return self.poke_interval
        from random import Random

        least = max(int(self.poke_interval * 2.0 ** min(poke_count - 2, 64)), 1)
        seconds = least + Random(f"{self.dag_id} {self.task_id} {started_at} {poke_count}").randrange(least)
        longest = self.max_wait.total_seconds() if self.max_wait else seconds
        return max(min(seconds, longest, self.timeout - run_duration()), 0)


def poke_mode_only(cls: _Sensor) -> _Sensor:
    """Marks a sensor class that keeps state between pokes, and so cannot be rescheduled."""
    if not issubclass(cls, BaseSensorOperator):
        raise ValueError(f"poke_mode_only is for subclasses of BaseSensorOperator, not for {cls.__name__}")

    def refuse_others(sensor: object, mode: str) -> None:
        if mode != "poke":
            raise ValueError(f"{type(sensor).__name__} works only with mode='poke', not {mode!r}")

    cls.mode = property(lambda _: "poke", refuse_others)  # type: ignore[assignment]
    return cls
