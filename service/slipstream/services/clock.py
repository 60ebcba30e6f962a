"""APScheduler wakes the loop at due times and runs the chores. What is due follows from the database."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

import structlog
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.date import DateTrigger

log = structlog.get_logger()

JUMP_SECONDS = 1


class _After(BaseTrigger):  # type: ignore[misc]
    """IntervalTrigger would count through each time that a jump of the clock has passed over."""

    def __init__(self, seconds: float) -> None:
        self._pause = timedelta(seconds=seconds)

    def get_next_fire_time(self, _previous: datetime | None, now: datetime) -> datetime:
        return now + self._pause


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
        self._watching = asyncio.create_task(self._watch_for_jumps())
        return self

    def __exit__(self, *_: object) -> None:
        self._watching.cancel()
        self._scheduler.shutdown(wait=False)

    async def _watch_for_jumps(self) -> None:
        """APScheduler goes by the wall clock: if that is set back a day, every chore would wait a day."""
        while True:
            offset = time.time() - time.monotonic()
            await asyncio.sleep(JUMP_SECONDS)
            if abs(jump := time.time() - time.monotonic() - offset) > JUMP_SECONDS:
                log.warning("the clock has jumped", seconds=round(jump))
                for job in self._scheduler.get_jobs():
                    job.modify(next_run_time=datetime.now(UTC))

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
        job = self._scheduler.add_job(_ring, _After(seconds), args=[bell])
        try:
            yield
        finally:
            job.remove()
