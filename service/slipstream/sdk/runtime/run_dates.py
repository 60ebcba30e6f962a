"""Where a run lies in its DAG's schedule."""

from datetime import UTC, datetime

from slipstream.core.timetables import build, neighbours
from slipstream.core.timetables.schedules import Custom, Tick
from slipstream.sdk.runtime.instances import DagRun
from slipstream.sdk.timetables import as_core


def following_tick(run: DagRun) -> Tick | None:
    """The tick after a scheduled run's own, whatever the DAG's end date."""
    start, end = run.data_interval_start, run.data_interval_end
    if start is None or end is None:
        return None
    schedule = run.dag._sdk_schedule_data()
    if isinstance(schedule, Custom):
        timetable = as_core(run.dag)
    else:
        # The width of the run's own interval shows whether the schedule uses data intervals. A setting may
        # have changed that from the dialect's default.
        timetable = build(
            schedule, intervals=start != end, daily_by_default=run.dialect_defaults.daily_by_default
        )
    last = Tick(start, end, end)
    return timetable.next_tick(last, earliest=start, latest=None, catchup=True, now=datetime.now(UTC))


def neighbours_of(run: DagRun) -> tuple[datetime | None, datetime | None]:
    """The logical dates before and after a scheduled run's."""
    following = following_tick(run)
    previous = run.logical_date and neighbours(run.dag._sdk_schedule_data(), run.logical_date)[0]
    return previous, following.start if following else None
