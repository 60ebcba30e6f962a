"""Previews a DAG's next scheduled runs, using the same code that will create them."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from slipstream.core.access import Action, User, authorize
from slipstream.core.dag.dag import Dag
from slipstream.core.scheduling.admission import free_places
from slipstream.core.timetables.schedules import Between, Continuous, Plan, Question, Tick
from slipstream.services import timetables
from slipstream.services.context import Context
from slipstream.store.engine.runs import count_live_runs, dates_taken

COUNTED_AT_MOST = 1000


class Preview(NamedTuple):
    next_runs: list[Tick]
    due: int  # ticks whose time has come, and that have no run yet
    more_due: bool  # there are more than were counted
    at_once: int  # how many of the due runs `max_active_runs` lets start at once
    first_not_due: Tick | None  # the first run if the due ticks are skipped


async def preview(context: Context, user: User, dag: Dag, count: int) -> Preview:
    authorize(user, Action.READ_DAGS, dag.dag_id)
    now = context.now()
    continuous = isinstance(dag.schedule, Continuous)
    question = dag.question(context.settings, now, 1 if continuous else COUNTED_AT_MOST)
    page, due = question, list[Tick]()
    while True:  # A backfill may already have created the runs of any number of pages of ticks.
        plan = await timetables.ask(context, dag, page)
        taken = await dates_taken(context.database.api, dag.dag_id, [tick.start for tick in plan.ticks])
        due += [tick for tick in plan.ticks if tick.start not in taken]
        is_next_due = plan.next is not None and plan.next.run_after <= now and not continuous
        if not (is_next_due and plan.ticks) or len(due) > COUNTED_AT_MOST:
            break
        page = replace(question, last=plan.last, expected=plan.next)
    ask = partial(timetables.ask, context, dag)
    runs = await next_runs(ask, dag, replace(plan, ticks=tuple(due)), count)
    first_not_due = (await ask(replace(question, room=0, skip_due=True))).next if is_next_due else plan.next
    places = free_places(
        dag.spec.max_active_runs, await count_live_runs(context.database.api, dag.dag_id, now)
    )
    counted = min(len(due), COUNTED_AT_MOST)
    return Preview(runs, counted, len(due) > counted, min(counted, places), first_not_due)


async def next_runs(
    ask: Callable[[Question], Awaitable[Plan]], dag: Dag, plan: Plan, count: int
) -> list[Tick]:
    """The runs that a plan has due, and those after them."""
    runs = [*plan.ticks, *filter(None, [plan.next])]
    if plan.next and len(runs) < count and not isinstance(dag.schedule, Continuous):
        later = Between(
            earliest=plan.next.start, latest=dag.spec.end_date, limit=count - len(runs), after=plan.next
        )
        runs += (await ask(later)).ticks
    return runs[:count]
