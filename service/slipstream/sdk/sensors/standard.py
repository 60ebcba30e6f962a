"""Base classes that let the built-in sensors wait without a process, whatever their mode."""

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


class SuspendingOperator(BaseOperator):
    """An operator that, unlike Airflow's, ends its process to wait even when it is not deferrable."""

    deferrable = False

    def render_template_fields(
        self, context: Mapping[str, Any], jinja_env: "Environment | None" = None
    ) -> None:
        super().render_template_fields(context, jinja_env)
        asked = self.deferrable or getattr(self, "reschedule", False)
        if not asked and waiting.may_suspend(self, context) and context["ti"].info.resumed:
            self.on_execute_callback = None  # it was already called when this try first started


class StandardSensor(SuspendingOperator, BaseSensorOperator):
    """A built-in sensor.

    After an unsuccessful poke it hands a wait to the server, which resumes the sensor when the wait is over.
    """

    _sdk_wait: Wait | None = None
    _sdk_last_trigger: StandardTrigger | None = None
    _sdk_has_templates = False

    def render_template_fields(
        self, context: Mapping[str, Any], jinja_env: "Environment | None" = None
    ) -> None:
        written = [repr(getattr(self, name)) for name in self.template_fields]
        super().render_template_fields(context, jinja_env)
        self._sdk_has_templates = written != [repr(getattr(self, name)) for name in self.template_fields]

    def _sdk_trigger(self, context: Context) -> StandardTrigger:
        raise NotImplementedError

    def _sdk_pending_wait(self, context: Context) -> Wait | None:
        # A later process would render the fields again, so a target such as "in five minutes" would keep
        # moving. That is intended only in reschedule mode, so otherwise the saved trigger is used.
        is_fixed = waiting.may_suspend(self, context) and not (self.reschedule and self.template_fields)
        saved = waiting.progress_of(context["ti"]).trigger if is_fixed else None
        trigger: StandardTrigger = deferral.restore(saved) if saved else self._sdk_trigger(context)
        self._sdk_last_trigger = trigger
        return trigger._sdk_pending_wait()

    def _sdk_deferral_timeout(self, context: Context) -> float | None:
        return self.timeout

    def poke(self, context: Context, session: object = None) -> bool:
        self._sdk_wait = self._sdk_pending_wait(context)
        return self._sdk_wait is None

    def execute(self, context: Context) -> Any:
        if self.deferrable:
            timeout = self._sdk_deferral_timeout(context)
            self.defer(trigger=self._sdk_trigger(context), method_name="execute_complete", timeout=timeout)
        return super().execute(context)

    def execute_complete(self, context: Context, event: Any = None) -> None:
        pass

    def _sdk_suspends_between_pokes(self, context: Context) -> bool:
        return self.reschedule or waiting.may_suspend(self, context)

    def _sdk_pause(self, context: Context, seconds: float) -> None:
        if not waiting.may_suspend(self, context):
            super()._sdk_pause(context, seconds)
            return
        before = waiting.progress_of(context["ti"])
        # `_wait` is None after an error that silent_fail has ignored.
        wait = self._sdk_wait or ForTime(
            until=waiting.now() + timedelta(seconds=seconds), about="its next poke"
        )
        until = waiting.earliest(wait.until, before.began + timedelta(seconds=self.timeout))
        if (
            self.reschedule and self._sdk_has_templates
        ):  # the templates may render differently at the next poke
            until = waiting.earliest(until, waiting.now() + timedelta(seconds=max(seconds, 1)))
        progress = waiting.Progress(
            began=before.began,
            reschedules=before.reschedules + 1,
            timed=not self.reschedule,
            trigger=deferral.save(self._sdk_last_trigger) if self._sdk_last_trigger else None,
        )
        raise waiting.Suspended(replace(wait, until=until), progress)
