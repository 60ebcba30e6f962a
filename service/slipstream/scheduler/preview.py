"""What a DAG's schedule will do next, worked out by the code that will do it."""

from typing import NamedTuple

from msgspec.structs import replace

from slipstream.core.dag import Dag
from slipstream.core.schedules import Between, Continuous, Tick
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
    runs = [*plan.ticks, *filter(None, [plan.next])]
    if plan.next and len(runs) < count and not continuous:
        later = Between(
            earliest=plan.next.start, latest=dag.spec.end_date, limit=count - len(runs), after=plan.next
        )
        runs += (await timetables.ask(context, dag, later)).ticks
    more_due = plan.next is not None and plan.next.run_after <= now and not continuous
    first_not_due = plan.next
    if more_due:
        first_not_due = (await timetables.ask(context, dag, replace(question, room=0, skip_due=True))).next
    return Preview(runs[:count], len(plan.ticks), more_due, first_not_due)
