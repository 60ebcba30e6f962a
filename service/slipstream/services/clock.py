"""Timers, built on APScheduler, that wake the leader loop and trigger housekeeping.

The database says what is due.
"""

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
    """Fires at a fixed delay from now.

    IntervalTrigger would step through every time that a clock jump has skipped.
    """

    def __init__(self, seconds: float) -> None:
        self._pause = timedelta(seconds=seconds)

    def get_next_fire_time(self, _previous: datetime | None, now: datetime) -> datetime:
        return now + self._pause


async def _call(callback: Callable[[], None]) -> None:
    """This is a coroutine because APScheduler would run an ordinary function in a thread."""
    callback()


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
        """APScheduler uses the wall clock, so if that were set back a day, every periodic job would wait a
        day.
        """
        while True:
            offset = time.time() - time.monotonic()
            await asyncio.sleep(JUMP_SECONDS)
            if abs(jump := time.time() - time.monotonic() - offset) > JUMP_SECONDS:
                log.warning("the clock has jumped", seconds=round(jump))
                for job in self._scheduler.get_jobs():
                    job.modify(next_run_time=datetime.now(UTC))

    def set_alarm(self, when: datetime | None, callback: Callable[[], None]) -> None:
        """Replaces the alarm that was set before."""
        if when is None or self._alarm == (when, callback):
            return
        self._alarm = (when, callback)
        trigger = DateTrigger(datetime.now(UTC) + (when - self._now()), timezone=UTC)
        self._scheduler.add_job(_call, trigger, args=[self._on_alarm], id="alarm", replace_existing=True)

    def _on_alarm(self) -> None:
        if self._alarm:
            (_, callback), self._alarm = self._alarm, None
            callback()

    @contextlib.contextmanager
    def every(self, seconds: float, callback: Callable[[], None]) -> Iterator[None]:
        job = self._scheduler.add_job(_call, _After(seconds), args=[callback])
        try:
            yield
        finally:
            job.remove()
