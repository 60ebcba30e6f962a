"""The calendar route: a DAG's runs, missed ticks and planned ticks, day by day."""

from bisect import bisect_right
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import Annotated, TypedDict

from msgspec import Meta

from slipstream.actions.missing_runs import Gaps, find_gaps
from slipstream.api.framework.paths import DAG
from slipstream.api.framework.routing import Routes
from slipstream.common.dates import zone_named
from slipstream.common.errors import ConflictError, InvalidError
from slipstream.core.access import Action, User
from slipstream.core.dag.dag import Dag
from slipstream.core.states import RunState
from slipstream.services.context import Context
from slipstream.store.reads import grid
from slipstream.store.tables import dags

routes = Routes()
DAYS_AT_MOST = 366
_YEARS = range(1000, 9000)
_AHEAD = timedelta(days=7)


class CalendarDay(TypedDict):
    date: date
    start: datetime
    end: datetime
    runs: dict[str, int]
    missing: int
    planned: int
    pruned: int
    reasons: list[str]
    is_checked: bool


class Calendar(TypedDict):
    timezone: str
    today: date
    days: list[CalendarDay]
    schedule_error: str | None


@routes.get(DAG + "/calendar", Action.READ_DAGS)
async def get_calendar(
    context: Context,
    user: User,
    dag_id: str,
    from_date: date | None = None,
    to_date: date | None = None,
    months: Annotated[int, Meta(ge=1, le=12)] = 3,
) -> Calendar:
    """Each day in the DAG's zone, by logical date: its `runs` by state, and its ticks that have no run. The
    range is by default the last `months`, and a year at most. Up to 10,000 ticks are looked at, those nearest
    to now: ask for fewer days to learn of one where `is_checked` is false."""
    dag = await dags.get_dag(context.database.api, dag_id)
    zone = zone_named(dag.spec.timezone)
    to_date = to_date or _end_of_month((await _last_of_interest(context, dag)).astimezone(zone).date())
    dates = _dates(from_date, to_date, months)
    bounds = [
        datetime.combine(day, time(), zone).astimezone(UTC) for day in (*dates, to_date + timedelta(days=1))
    ]
    try:
        gaps, error = await find_gaps(context, user, dag, bounds[0], bounds[-1]), None
    except ConflictError as fault:
        gaps, error = Gaps([], [], bounds[0], bounds[0]), context.secrets.mask(str(fault))
    days: list[CalendarDay] = [
        {
            "date": day,
            "start": start,
            "end": end,
            "runs": {},
            "missing": 0,
            "planned": 0,
            "pruned": 0,
            "reasons": [],
            "is_checked": gaps.since <= start and end <= gaps.until,
        }
        for day, (start, end) in zip(dates, pairwise(bounds), strict=True)
    ]
    for period, state, count in await grid.runs_by_period(context.database.api, dag_id, bounds):
        days[period]["runs"][state] = count
    for when, reason in gaps.missing:
        shown = days[bisect_right(bounds, when) - 1]
        shown["missing"] += 1
        if reason and reason not in shown["reasons"]:
            shown["reasons"].append(reason)
    for when in gaps.planned:
        days[bisect_right(bounds, when) - 1]["planned"] += 1
    for when in gaps.pruned:
        days[bisect_right(bounds, when) - 1]["pruned"] += 1
    today = context.now().astimezone(zone).date()
    return {"timezone": dag.spec.timezone, "today": today, "days": days, "schedule_error": error}


async def _last_of_interest(context: Context, dag: Dag) -> datetime:
    """The default end of the calendar: a week ahead, or the last run if the DAG has no more planned."""
    if dag.next_tick:
        return context.now() + _AHEAD
    newest = await grid.newest_runs(context.database.api, dag.dag_id, list(RunState), 1)
    return min([context.now(), *(run["date"] for run in newest if run["date"].year in _YEARS)])


def _month_start(day: date, later: int) -> date:
    year, month = divmod(day.year * 12 + day.month - 1 + later, 12)
    return date(year, month + 1, 1)


def _end_of_month(day: date) -> date:
    return _month_start(day, 1) - timedelta(days=1)


def _dates(first: date | None, last: date, months: int) -> list[date]:
    if last.year not in _YEARS:
        raise InvalidError("to_date", f"the year must be from {_YEARS[0]} to {_YEARS[-1]}")
    first = first or _month_start(last, 1 - months)
    if not 0 <= (last - first).days < DAYS_AT_MOST:
        raise InvalidError(
            "from_date", f"the range, which ends on {last}, must have 1 to {DAYS_AT_MOST} days"
        )
    return [first + timedelta(days=later) for later in range((last - first).days + 1)]
