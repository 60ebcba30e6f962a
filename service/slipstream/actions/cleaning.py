"""Deletes old history in small batches. Each batch is complete in itself, so it can stop at any point."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, date, datetime
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from slipstream.actions.deleting import remove_discarded_logs
from slipstream.core.access import Action, User, authorize
from slipstream.core.retention import Cleaning, Item, Kind
from slipstream.services import home_files
from slipstream.services.context import Context
from slipstream.store.maintenance import deletions, pruned_ticks, retention
from slipstream.store.tables import dags

INSTANCES_AT_ONCE = 1_000


class Place(Struct, frozen=True, omit_defaults=True):
    """How far a cleaning has come."""

    step: int = 0
    dag_id: str | None = None
    day: date | None = None
    file: str = ""
    at: datetime | None = None
    key: int = 0


# The counts of what was deleted, and where the step continues, or None if it is done.
_Batch = tuple[dict[Item, int], Place | None]


@contextlib.asynccontextmanager
async def pause_afterwards(times_as_long: float) -> AsyncIterator[None]:
    """Runs the block, then sleeps in proportion to the time that it took.

    So the slower the disk or the database is, the more time is left for other work.
    """
    began = time.monotonic()
    yield
    await asyncio.sleep(times_as_long * (time.monotonic() - began))


async def clean_some(
    context: Context, user: User, cleaning: Cleaning, place: Place, counts: Counter[Item]
) -> Place | None:
    """Deletes one batch and adds it to `counts`. Returns where to continue, or None at the end."""
    for dag_id in cleaning.dag_ids or (None,):
        authorize(user, Action.CLEAN_HISTORY, dag_id)
    step, next_place = STEPS[place.step], None
    if step.kind in cleaning.kinds and (step.is_by_dag or cleaning.is_of_all_dags):
        found, next_place = await step.take(context, cleaning, place)
        counts.update(found)
    return next_place or (Place(place.step + 1) if place.step + 1 < len(STEPS) else None)


async def _logs(context: Context, cleaning: Cleaning, place: Place) -> _Batch:
    home, last_day = context.settings.home, cleaning.before.astimezone(UTC).date()
    days = [day for day in await asyncio.to_thread(home_files.log_days, home) if day <= last_day]
    if not (days := [day for day in days if day >= (place.day or day)]):
        return {}, None
    sizes, file = await asyncio.to_thread(
        home_files.prune_logs,
        home_files.day_folder(home, days[0]),
        place.file if days[0] == place.day else "",
        cleaning.before,
        await retention.unfinished_logs(context.database.api),
        dry_run=cleaning.dry_run,
    )
    left = days if file else days[1:]
    next_place = Place(place.step, day=left[0], file=file or "") if left else None
    return {"log_files": len(sizes), "log_bytes": sum(sizes)}, next_place


async def _runs(context: Context, cleaning: Cleaning, place: Place) -> _Batch:
    dag_id, before = place.dag_id, cleaning.before
    async with retention.batch(context.database.api) as db:
        page = await retention.old_runs(db, dag_id, before, place.at, place.key) if dag_id else []
        if not (dag_id and page):
            dag_id = await retention.next_dag(db, cleaning, dag_id or "")
            return {}, Place(place.step, dag_id) if dag_id else None
        fitting = sum(total <= INSTANCES_AT_ONCE for total in accumulate(run.instances for run in page))
        page, expired = page[: max(1, fitting)], {}
        for dag in await dags.dags_named(db, [dag_id]):
            expired = await retention.expired_runs(db, dag, [run.key for run in page], before)
    if expired and not cleaning.dry_run:
        expired = await _delete_runs(context, dag_id, list(expired), before)
    next_place = replace(place, at=page[-1].date, key=page[-1].key)
    return {"runs": len(expired), "task_instances": sum(expired.values())}, next_place


async def _delete_runs(context: Context, dag_id: str, runs: list[int], before: datetime) -> dict[int, int]:
    """Deletes those of the runs that are still expired once they are locked."""
    expired = {}
    async with retention.batch(context.database.api) as connection:
        # A backfill that is being created relies on the runs that it has seen.
        await dags.lock_ticks(connection, dag_id)
        await retention.lock_dag_against_deletion(connection, dag_id)
        free = await retention.lock_free_runs(connection, runs)
        for dag in await dags.dags_named(connection, [dag_id]):
            expired = await retention.expired_runs(connection, dag, free, before)
        await pruned_ticks.remember_ticks(connection, dag_id, list(expired))
        await deletions.delete_runs(connection, list(expired))
    await remove_discarded_logs(context)
    return expired


async def _leftovers(context: Context, cleaning: Cleaning, _: Place) -> _Batch:
    """Removes the log files that an interrupted cleaning left behind."""
    if not cleaning.dry_run:
        await remove_discarded_logs(context)
    return {}, None


async def _rows(
    item: Item, table: retention.Table, context: Context, cleaning: Cleaning, place: Place
) -> _Batch:
    async with retention.batch(context.database.api) as db:
        count, last = await retention.prune_rows(db, table, cleaning, place.key)
    return {item: count}, replace(place, key=last) if last else None


async def _events(context: Context, cleaning: Cleaning, place: Place) -> _Batch:
    async with retention.batch(context.database.api) as db:
        count, last = await retention.prune_events(db, cleaning, place.key, context.feed.position)
    return {"events": count}, replace(place, key=last) if last else None


class Step(NamedTuple):
    kind: Kind
    take: Callable[[Context, Cleaning, Place], Awaitable[_Batch]]
    is_by_dag: bool = True


# Runs are deleted before the rows that they refer to.
STEPS = (
    Step("logs", _logs, is_by_dag=False),
    Step("runs", _leftovers),
    Step("runs", _runs),
    Step("runs", partial(_rows, "backfills", retention.BACKFILLS)),
    Step("runs", partial(_rows, "dropped_ticks", retention.DROPPED_TICKS)),
    Step("runs", partial(_rows, "asset_events", retention.ASSET_EVENTS), is_by_dag=False),
    Step("versions", partial(_rows, "versions", retention.VERSIONS)),
    Step("events", _events, is_by_dag=False),
)
