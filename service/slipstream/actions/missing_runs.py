"""Finds the ticks of a DAG's schedule that have no run: those that were missed, and those to come."""

import asyncio
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from slipstream.actions.backfill import first_on_grid
from slipstream.common.dates import INSTANT
from slipstream.core.access import Action, User, authorize
from slipstream.core.dag.dag import Dag
from slipstream.core.timetables.planning import CATCHUP_OFF
from slipstream.core.timetables.schedules import Between, Continuous, Never, Once, Tick
from slipstream.services import timetables
from slipstream.services.context import Context
from slipstream.store.maintenance import pruned_ticks
from slipstream.store.reads import grid
from slipstream.store.reads.why import dropped_between

TICKS_AT_MOST = 10_000  # a year of hours, or a week of minutes
_SAMPLE = 200
_WALKS_KEPT = 8


class _Walk(NamedTuple):
    ticks: list[Tick]
    since: datetime
    until: datetime


class Gaps(NamedTuple):
    missing: list[tuple[datetime, str | None]]  # with the reason, if it is known
    planned: list[datetime]
    # Only ticks from `since` and before `until` were looked at.
    since: datetime
    until: datetime
    pruned: Sequence[datetime] = ()  # these had runs, which retention has deleted


# The calendar is requested again whenever a run changes, and computing the ticks is the costly part, so they
# are cached.
_walks = OrderedDict[object, _Walk]()


async def find_gaps(context: Context, user: User, dag: Dag, since: datetime, until: datetime) -> Gaps:
    """Finds the gaps in a range of logical dates. With too many ticks, only those nearest to now count."""
    authorize(user, Action.READ_DAGS, dag.dag_id)
    db, now, coming = context.database.api, context.now(), dag.next_tick
    if isinstance(dag.schedule, Never | Once | Continuous):
        is_coming = coming and not dag.is_stale and since <= coming.start < until
        return Gaps([], [coming.start] if coming and is_coming else [], since, until)
    firsts = await grid.first_scheduled(db, dag.dag_id), await pruned_ticks.first_scheduled(db, dag.dag_id)
    first_run = min(filter(None, firsts), default=None)
    first = max(since, dag.spec.start_date or first_run or (coming.start if coming else until))
    end = min(until, dag.spec.end_date + INSTANT) if dag.spec.end_date else until
    if first >= end:
        return Gaps([], [], since, until)
    walk = await _cached_walk(context, dag, first, end)
    spans = [(row[0], row[1]) for row in await grid.scheduled_spans(db, dag.dag_id, walk.since, walk.until)]
    gone = await pruned_ticks.pruned_between(db, dag.dag_id, walk.since, walk.until)
    dropped = await dropped_between(db, dag.dag_id, walk.since, walk.until, TICKS_AT_MOST)
    is_blocked = dag.blocker(context.settings) is not None

    def reason_for(date: datetime) -> str | None:
        if (at := bisect_right(dropped, date, key=lambda one: one.first)) and date <= dropped[at - 1].last:
            return dropped[at - 1].reason
        if dag.is_paused and (dag.last_tick is None or date > dag.last_tick.start):
            return "the DAG is paused"
        is_before_any = first_run is None or date < first_run
        return CATCHUP_OFF if is_before_any and not dag.catchup(context.settings) else None

    gaps = Gaps(
        [], [], walk.since if walk.since > first else since, walk.until if walk.until < end else until
    )
    lacking = await asyncio.to_thread(uncovered, walk.ticks, spans)
    never_run = await asyncio.to_thread(uncovered, walk.ticks, [(one.date, one.end) for one in gone])
    never_run_dates, pruned_dates = {tick.start for tick in never_run}, []
    for tick in lacking:
        if tick.start not in never_run_dates:
            pruned_dates.append(tick.start)
        elif tick.run_after <= now and (is_blocked or not coming or tick.start < coming.start):
            gaps.missing.append((tick.start, reason_for(tick.start)))
        elif not dag.is_stale:
            gaps.planned.append(tick.start)
    return gaps._replace(pruned=pruned_dates)


def uncovered(ticks: Sequence[Tick], spans: Sequence[tuple[datetime, datetime]]) -> list[Tick]:
    """The ticks that no run's data interval covers.

    A run of an earlier schedule covers the ticks within its interval. Where the ticks' own intervals overlap,
    that rule would hide a gap, so only a run of the same date counts.
    """
    overlap = any(tick.end > following.start for tick, following in pairwise(ticks))

    def is_covered(date: datetime) -> bool:
        at = bisect_right(spans, date, key=lambda span: span[0])
        return at > 0 and (spans[at - 1][0] == date or (date < spans[at - 1][1] and not overlap))

    return [tick for tick in ticks if not is_covered(tick.start)]


async def _cached_walk(context: Context, dag: Dag, since: datetime, until: datetime) -> _Walk:
    today = context.now().replace(hour=0, minute=0, second=0, microsecond=0)
    phase = await first_on_grid(context.database.api, dag, since)
    key = (dag.version, dag.plan_key(context.settings), phase, since, until, today)
    if key not in _walks:
        _walks[key] = await _bounded_walk(context, dag, since, until)
    walk = _walks[key] = _walks.pop(key)
    if len(_walks) > _WALKS_KEPT:
        _walks.popitem(last=False)
    return walk


async def _bounded_walk(context: Context, dag: Dag, since: datetime, until: datetime) -> _Walk:
    sample = await _walk(context, dag, since, until, _SAMPLE)
    if sample.until == until:
        return sample
    share = (sample.until - since) / (until - since) * TICKS_AT_MOST / _SAMPLE
    reach = (until - since) * min(share, 1)
    start = max(since, min(max(context.now(), since) + reach / 4, until) - reach)
    return await _walk(context, dag, start, until, TICKS_AT_MOST)


async def _walk(context: Context, dag: Dag, since: datetime, until: datetime, most: int) -> _Walk:
    earliest, ticks = await first_on_grid(context.database.api, dag, since), list[Tick]()
    while True:
        question = Between(
            earliest=earliest,
            latest=until - INSTANT,
            limit=most if timetables.is_custom(dag) else _SAMPLE,
            after=ticks[-1] if ticks else None,
        )
        plan = await timetables.ask(context, dag, question)
        ticks += plan.ticks
        if plan.next is None or len(ticks) >= most:
            reached = max(since, plan.next.start) if plan.next else until
            return _Walk([tick for tick in ticks if tick.start >= since], since, reached)
        await asyncio.sleep(0)
