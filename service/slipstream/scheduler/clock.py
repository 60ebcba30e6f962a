"""APScheduler wakes the loop at due times and runs the chores. What is due follows from the database."""

import contextlib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.date import DateTrigger
from apscheduler.triggers.interval import IntervalTrigger


async def _ring(bell: Callable[[], None]) -> None:
    """A coroutine, since APScheduler would run a plain function in a thread."""
    bell()


class Clock:
    def __init__(self, now: Callable[[], datetime]) -> None:
        self._now = now
        # By default a job that is a second late is dropped.
        self._scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
        self._alarm: tuple[datetime, Callable[[], None]] | None = None

    def __enter__(self) -> "Clock":
        self._scheduler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._scheduler.shutdown(wait=False)

    def set_alarm(self, when: datetime | None, bell: Callable[[], None]) -> None:
        """Replaces the alarm that was set before."""
        if when is None or self._alarm == (when, bell):
            return
        self._alarm = (when, bell)
        trigger = DateTrigger(datetime.now(UTC) + (when - self._now()), timezone=UTC)
        self._scheduler.add_job(_ring, trigger, args=[self._alarm_rang], id="alarm", replace_existing=True)

    def _alarm_rang(self) -> None:
        if self._alarm:
            (_, bell), self._alarm = self._alarm, None
            bell()

    @contextlib.contextmanager
    def every(self, seconds: float, bell: Callable[[], None]) -> Iterator[None]:
        job = self._scheduler.add_job(_ring, IntervalTrigger(seconds=seconds, timezone=UTC), args=[bell])
        try:
            yield
        finally:
            job.remove()
