"""The leader's housekeeping: it prunes history as the settings say, and limits logs and stored code."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import NoReturn

import structlog

from slipstream.actions.cleaning import Place, clean_some, pause_afterwards
from slipstream.actions.deleting import remove_discarded_logs
from slipstream.core.access import Role, User
from slipstream.core.retention import Cleaning, Item, Kind
from slipstream.core.settings import Settings
from slipstream.protocol.events import SCHEDULER
from slipstream.protocol.wire import RUNNER_FOLDER
from slipstream.scheduler.secret_pruning import prune_secrets
from slipstream.services import home_files
from slipstream.services.context import Context
from slipstream.store.maintenance import retention, sizes, unused_code
from slipstream.store.postgres.db import retry_on_outage
from slipstream.store.tables import deliveries

log = structlog.get_logger()

FIRST_AFTER_SECONDS = 5
_SCHEDULER = User(SCHEDULER, Role.ADMIN)
PAUSE_FACTOR = 3  # after each batch, pause for this many times as long as the batch took
VERSION_DAYS = 30
DELIVERIES_KEPT = timedelta(days=30)
HOMES_KEPT = timedelta(days=30)
CACHED_CODE_KEPT = timedelta(days=7)
UNUSED_CODE_KEPT = timedelta(hours=12)
_LOGS_SETTLE = timedelta(days=2)
_PROCESS_LOGS = (f"{RUNNER_FOLDER}/supervisor.log", "postgres/postgres.log")


def days_kept(settings: Settings) -> dict[Kind, int | None]:
    """How many days each kind of history is kept. None means for ever."""
    return {
        "logs": settings.keep_logs_days,
        "runs": settings.keep_runs_days,
        "events": settings.keep_events_days,
        "versions": VERSION_DAYS,
    }


class Housekeeping:
    def __init__(self, context: Context) -> None:
        self._context, self._pool, self._home = context, context.database.api, context.settings.home
        self._began_at, self._began = context.now(), time.monotonic()

    def _now(self) -> datetime:
        """The current time, limited by the monotonic clock so that a jump ahead deletes nothing early."""
        return min(self._context.now(), self._began_at + timedelta(seconds=time.monotonic() - self._began))

    async def run(self) -> None:
        await asyncio.sleep(FIRST_AFTER_SECONDS)
        await self._repeat(
            (timedelta(hours=1), self.prune),
            (timedelta(minutes=5), self.tidy),
            (timedelta(days=1), self.collect_code),
            (timedelta(days=1), partial(prune_secrets, self._context, PAUSE_FACTOR)),
        )

    async def _repeat(self, *jobs: tuple[timedelta, Callable[[], Awaitable[None]]]) -> NoReturn:
        """Runs each job at its period, one at a time, so that they never use more than one connection."""
        due = dict.fromkeys(jobs, 0.0)
        while True:
            period, job = first = min(due, key=due.__getitem__)
            await asyncio.sleep(due[first] - time.monotonic())
            await retry_on_outage("do housekeeping", job)
            due[first] = time.monotonic() + period.total_seconds()

    async def prune(self) -> None:
        counts = Counter[Item]()
        for kind, days in days_kept(self._context.settings).items():
            if days is None:
                continue
            cleaning = Cleaning(before=self._now() - timedelta(days=days), kinds=frozenset([kind]))
            place: Place | None = Place()
            while place:
                async with pause_afterwards(PAUSE_FACTOR):
                    place = await clean_some(self._context, _SCHEDULER, cleaning, place, counts)
        await retention.forget_homes(self._pool, HOMES_KEPT)
        await self._prune_deliveries()
        if deleted := {str(item): count for item, count in counts.items() if count}:
            log.info("pruned old history", **deleted)

    async def _prune_deliveries(self) -> None:
        while True:
            async with pause_afterwards(PAUSE_FACTOR), retention.batch(self._pool) as db:
                if not await deliveries.prune(db, self._now() - DELIVERIES_KEPT):
                    return

    async def tidy(self) -> None:
        await remove_discarded_logs(self._context)
        for name in _PROCESS_LOGS:
            await asyncio.to_thread(home_files.shorten_process_log, self._home / name)
        await self._measure_logs()

    async def _measure_logs(self) -> None:
        """Measures the log folders that have changed, and removes empty folders."""
        known, today = await sizes.log_days(self._pool), self._now().astimezone(UTC).date()
        present = await asyncio.to_thread(home_files.log_days, self._home)
        await sizes.forget_log_days(self._pool, known.keys() - present.keys())
        for day, stamp in present.items():
            last, folder = known.get(day), home_files.day_folder(self._home, day)
            is_settled = today - day >= _LOGS_SETTLE
            if last and last.stamp == stamp and last.bytes and is_settled:
                continue
            total, each = 0, home_files.log_sizes(folder)
            take = partial(lambda found: list(islice(found, home_files.FILES_AT_ONCE)), each)
            while True:
                async with pause_afterwards(PAUSE_FACTOR):
                    if not (batch := await asyncio.to_thread(take)):
                        break
                total += sum(batch)
            await sizes.save_log_day(self._pool, sizes.LogDay(day, stamp, total))
            if is_settled:
                await asyncio.to_thread(home_files.remove_if_empty, folder)

    async def collect_code(self) -> None:
        cipher = self._context.cipher
        used, batches = set[str](), unused_code.used_files(self._pool, cipher)
        while True:
            async with pause_afterwards(PAUSE_FACTOR):
                if (digests := await anext(batches, None)) is None:
                    break
            used.update(digests)
        after: str | None = ""
        while after is not None:
            async with pause_afterwards(PAUSE_FACTOR):
                after = await unused_code.sweep(self._pool, cipher, used, UNUSED_CODE_KEPT, after)
        current = set(await unused_code.current_files(self._pool, cipher))
        await asyncio.to_thread(
            home_files.prune_code_cache, self._home, self._now() - CACHED_CODE_KEPT, current
        )
