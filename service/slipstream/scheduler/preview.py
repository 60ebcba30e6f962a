"""What a DAG's schedule will do next, worked out by the code that will do it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from slipstream.core.dag import Dag
from slipstream.core.schedules import Between, Continuous, Plan, Question, Tick
from slipstream.scheduler import timetables
from slipstream.scheduler.context import Context

COUNTED_AT_MOST = 1000


class Preview(NamedTuple):
    next_runs: list[Tick]
    due: int  # runs whose time has come: unpausing makes them at once, as `max_active_runs` allows
    more_due: bool  # there are more than were counted
    first_not_due: Tick | None  # the first run after waiting for the next tick


async def preview(context: Context, dag: Dag, count: int) -> Preview:
    now = context.now()
    continuous = isinstance(dag.schedule, Continuous)
    question = dag.question(context.settings, now, 1 if continuous else COUNTED_AT_MOST)
    plan = await timetables.ask(context, dag, question)
    runs = await next_runs(partial(timetables.ask, context, dag), dag, plan, count)
    more_due = plan.next is not None and plan.next.run_after <= now and not continuous
    first_not_due = plan.next
    if more_due:
        first_not_due = (await timetables.ask(context, dag, replace(question, room=0, skip_due=True))).next
    return Preview(runs, len(plan.ticks), more_due, first_not_due)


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
