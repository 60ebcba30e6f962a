"""What lets the built-in sensors wait with no process, whatever their mode."""

from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from slipstream.core.waits import ForTime, Wait
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.runtime import waiting
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.sensors.base import BaseSensorOperator
from slipstream.sdk.triggers import deferral
from slipstream.sdk.triggers.base import StandardTrigger

if TYPE_CHECKING:
    from jinja2 import Environment


class WaitsUnasked(BaseOperator):
    """An operator that ends its process to wait, where Airflow's would have kept it."""

    deferrable = False

    def render_template_fields(
        self, context: Mapping[str, Any], jinja_env: "Environment | None" = None
    ) -> None:
        super().render_template_fields(context, jinja_env)
        asked = self.deferrable or getattr(self, "reschedule", False)
        if not asked and waiting.may_leave(self, context) and context["ti"].info.resumed:
            self.on_execute_callback = None  # this try has announced its start


class StandardSensor(WaitsUnasked, BaseSensorOperator):
    """A poke that fails leaves a wait behind, and the server wakes the sensor when that is over."""

    _wait: Wait | None = None
    _kept: StandardTrigger | None = None
    _has_templates = False

    def render_template_fields(
        self, context: Mapping[str, Any], jinja_env: "Environment | None" = None
    ) -> None:
        written = [repr(getattr(self, name)) for name in self.template_fields]
        super().render_template_fields(context, jinja_env)
        self._has_templates = written != [repr(getattr(self, name)) for name in self.template_fields]

    def _trigger(self, context: Context) -> StandardTrigger:
        raise NotImplementedError

    def _look(self, context: Context) -> Wait | None:
        # A later process would render the fields anew, and a target such as "in five minutes" would recede.
        # Only in reschedule mode is that meant to happen.
        is_fixed = waiting.may_leave(self, context) and not (self.reschedule and self.template_fields)
        saved = waiting.progress_of(context["ti"]).trigger if is_fixed else None
        trigger: StandardTrigger = deferral.restore(saved) if saved else self._trigger(context)
        self._kept = trigger
        return trigger.look()

    def _deferral_timeout(self, context: Context) -> float | None:
        return self.timeout

    def poke(self, context: Context) -> bool:
        self._wait = self._look(context)
        return self._wait is None

    def execute(self, context: Context) -> Any:
        if self.deferrable:
            timeout = self._deferral_timeout(context)
            self.defer(trigger=self._trigger(context), method_name="execute_complete", timeout=timeout)
        return super().execute(context)

    def execute_complete(self, context: Context, event: Any = None) -> None:
        pass

    def _leaves_between_pokes(self, context: Context) -> bool:
        return self.reschedule or waiting.may_leave(self, context)

    def _pause(self, context: Context, seconds: float) -> None:
        if not waiting.may_leave(self, context):
            super()._pause(context, seconds)
            return
        before = waiting.progress_of(context["ti"])
        # There is no wait after an error that silent_fail has passed over.
        wait = self._wait or ForTime(until=waiting.now() + timedelta(seconds=seconds), about="its next poke")
        until = waiting.earliest(wait.until, before.began + timedelta(seconds=self.timeout))
        if self.reschedule and self._has_templates:  # they may give something else at the next poke
            until = waiting.earliest(until, waiting.now() + timedelta(seconds=max(seconds, 1)))
        progress = waiting.Progress(
            began=before.began,
            reschedules=before.reschedules + 1,
            timed=not self.reschedule,
            trigger=deferral.save(self._kept) if self._kept else None,
        )
        raise waiting.Suspended(replace(wait, until=until), progress)
