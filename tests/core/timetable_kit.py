"""Short ways to put questions to timetables."""

from datetime import UTC, datetime, timedelta

from slipstream.core.timetables import answer, build
from slipstream.core.timetables.schedules import Advance, Cron, Delta, Every, Tick

SECOND, MINUTE, HOUR, DAY = (timedelta(seconds=seconds) for seconds in (1, 60, 3600, 86400))


def at(text):
    """An ISO date and time, in UTC unless it has an offset."""
    moment = datetime.fromisoformat(text) if isinstance(text, str) else text
    return moment and (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))


def tick(start, end=None):
    return Tick(at(start), at(end or start), at(end or start))


def cron(*expressions, zone="UTC", **options):
    return Cron(expressions, zone, **options)


def every(**length):
    return Every(Delta(timedelta(**length).total_seconds()))


def intervals(schedule):
    return build(schedule, intervals=True)


def triggers(schedule):
    return build(schedule, intervals=False)


def advance(timetable, now, *, last=None, start=None, end=None, catchup=False, room=100, **options):
    question = Advance(
        last=last, earliest=at(start), latest=at(end), catchup=catchup, now=at(now), room=room, **options
    )
    return answer(timetable, question)


def dates(plan):
    return [run.start for run in plan.ticks]


def drops(plan):
    return [(dropped.first, dropped.last, dropped.reason) for dropped in plan.dropped]


class Foreign:
    """Hides all of a timetable but its protocol, as the wrapper of a user's class does."""

    def __init__(self, timetable):
        self._timetable = timetable
        self.manual_interval = timetable.manual_interval
        self.calls = 0

    def next_tick(self, last, **restriction):
        self.calls += 1
        return self._timetable.next_tick(last, **restriction)
