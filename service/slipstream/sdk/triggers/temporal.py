"""Triggers that fire at a time."""

from datetime import datetime, timedelta
from typing import ClassVar

from slipstream.core.waits import ForTime, Wait
from slipstream.sdk.dates import aware, in_utc, to_pendulum
from slipstream.sdk.runtime.waiting import now
from slipstream.sdk.triggers.base import StandardTrigger, TaskSuccessEvent, TriggerEvent


class DateTimeTrigger(StandardTrigger):
    """Its event is the moment."""

    _sdk_arguments: ClassVar[tuple[str, ...]] = ("moment", "end_from_trigger")

    def __init__(
        self,
        moment: datetime | None = None,
        *,
        target_time: datetime | str | None = None,
        end_from_trigger: bool = False,
    ) -> None:
        super().__init__()
        if (moment is None) == (target_time is None):
            raise TypeError("DateTimeTrigger takes either moment or target_time")
        if moment is None:
            moment = aware(target_time, "target_time")
        if not isinstance(moment, datetime):
            raise TypeError(f"moment must be a datetime, not {moment!r:.100}")
        if moment.utcoffset() is None:
            raise ValueError(f"the moment {moment} needs a time zone")
        self.moment = in_utc(moment)
        self.end_from_trigger = end_from_trigger

    def _sdk_pending_wait(self) -> Wait | None:
        if now() >= self.moment:
            return None
        return ForTime(until=self.moment, about=f"the time {self.moment.isoformat(timespec='seconds')}")

    def _sdk_event(self) -> TriggerEvent:
        return TaskSuccessEvent() if self.end_from_trigger else TriggerEvent(to_pendulum(self.moment))


class TimeDeltaTrigger(DateTimeTrigger):
    """Fires `delta` after it was created."""

    def __init__(self, delta: timedelta, *, end_from_trigger: bool = False) -> None:
        super().__init__(now() + delta, end_from_trigger=end_from_trigger)
