"""Random schedules, zones and outages, judged by an oracle that tries every quarter of an hour."""

import random
from calendar import monthrange
from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from slipstream.core.timetables.schedules import Tick
from tests.core.timetable_kit import DAY, HOUR, MINUTE, Foreign, advance, at, cron, every, intervals, triggers

QUARTER = 15 * MINUTE
CLOCK_CHANGES = {
    "UTC": ["2024-02-29", "2025-12-31"],
    "Asia/Kathmandu": ["2026-01-31"],
    "America/New_York": ["2026-03-08", "2026-11-01"],
    "Europe/London": ["2024-03-31", "2026-10-25"],
    "America/Havana": ["2024-03-10", "2024-11-03"],  # at midnight
    "America/Santiago": ["2024-04-07", "2024-09-08"],  # back into the day before
    "Pacific/Chatham": ["2024-04-07", "2024-09-29"],  # at a quarter to
    "Australia/Lord_Howe": ["2024-04-07", "2024-10-06"],  # by half an hour
}
MINUTES = {"0": {0}, "30": {30}, "15,45": {15, 45}, "*/15": {0, 15, 30, 45}, "45": {45}}
HOURS = {
    "*": range(24),
    "*/2": range(0, 24, 2),
    "22-2": {22, 23, 0, 1, 2},
    "1-3": {1, 2, 3},
    **{str(hour): {hour} for hour in (0, 1, 2, 3, 23)},
}
DAYS = {
    "*/2": lambda wall: wall.day % 2,
    "L,8": lambda wall: wall.day in (8, monthrange(wall.year, wall.month)[1]),
    "29-7": lambda wall: not 7 < wall.day < 29,
}
WEEKDAYS = {"7": {7}, "mon": {1}, "1-5": {1, 2, 3, 4, 5}, "fri-sun": {5, 6, 7}, "6": {6}}


def random_cron(rng, zone, moments):
    """An expression, and those of the moments at which it fires."""
    minute, hour = rng.choice(list(MINUTES)), rng.choice(["*", "*", *HOURS])
    day, weekday = rng.choice(["*"] * 5 + list(DAYS)), rng.choice(["*"] * 6 + list(WEEKDAYS))

    def matches(wall):
        by_day = day in DAYS and DAYS[day](wall)
        by_weekday = wall.isoweekday() in WEEKDAYS.get(weekday, ())
        on_day = by_day or by_weekday or day == weekday == "*"
        return on_day and wall.hour in HOURS[hour] and wall.minute in MINUTES[minute]

    def wall_at(moment):
        return moment.astimezone(zone).replace(tzinfo=None)

    if hour == "*":
        # The cron keeps the old offset until the cron has fired once more, if that is within the hour.
        fired, offset = [], moments[0].astimezone(zone).utcoffset()
        for moment in moments:
            ahead = [fired[-1] + n * QUARTER for n in range(1, 5)] if fired else []
            if not any(soon >= moment and matches(soon + offset) for soon in ahead):
                offset = moment.astimezone(zone).utcoffset()
            if matches(moment + offset):
                fired.append(moment)
                offset = moment.astimezone(zone).utcoffset()
    else:
        last_shown = {wall_at(moment): moment for moment in moments}
        fired = {moment for wall, moment in last_shown.items() if matches(wall)}
        for before, moment in pairwise(moments):
            jumped = (wall_at(moment) - wall_at(before)) // QUARTER - 1
            fired |= {
                moment + n * QUARTER for n in range(jumped) if matches(wall_at(before) + (n + 1) * QUARTER)
            }
    return f"{minute} {hour} {day} * {weekday}", set(fired)


@pytest.mark.parametrize("seed", range(150))
def test_each_tick_gets_one_run_or_one_drop_and_intervals_join_up(seed):
    rng = random.Random(seed)
    zone = rng.choice(list(CLOCK_CHANGES))
    change = at(rng.choice(CLOCK_CHANGES[zone]))
    start = change - rng.randrange(100, 300) * QUARTER
    if rng.random() < 0.8:
        moments = [change + n * QUARTER for n in range(-6 * 96, 36 * 96)]
        crons = [random_cron(rng, ZoneInfo(zone), moments) for _ in range(rng.choice([1, 1, 2]))]
        schedule = cron(*(text for text, _ in crons), zone=zone)
        occurrences = sorted({beat for _, fired in crons for beat in fired if beat >= start})
    else:
        minutes = rng.choice([25, 90, 1440])
        schedule, occurrences = every(minutes=minutes), [start + n * minutes * MINUTE for n in range(2000)]
    if rng.random() < 0.5:
        timetable, expected = intervals(schedule), [Tick(a, b, b) for a, b in pairwise(occurrences)]
    else:
        timetable, expected = triggers(schedule), [Tick(beat, beat, beat) for beat in occurrences]
    timetable = Foreign(timetable) if rng.random() < 0.3 else timetable
    catchup = rng.random() < 0.4
    end = rng.choice([None, None, change + DAY])
    expected = [tick for tick in expected if tick.start <= (end or datetime.max.replace(tzinfo=UTC))]

    now = start - MINUTE
    plan = advance(timetable, now, start=start, end=end, catchup=catchup)
    while now < change + 4 * DAY:
        on_time = max(now, plan.next.run_after) if plan.next else now + DAY
        now = rng.choice([on_time] * 6 + [now + rng.random() * outage for outage in (MINUTE, 3 * HOUR, DAY)])
        if now > change + 8 * DAY:
            break
        room, skip_due = rng.choice([0, 1, 3, 500]), rng.random() < 0.03
        options = {"catchup": catchup, "room": room, "skip_due": skip_due, "expected": plan.next}
        plan = advance(timetable, now, last=plan.last, start=start, end=end, **options)

        due = [tick for tick in expected if tick.run_after <= now]
        if skip_due:
            run, dropped = [], due
        elif catchup or not room:
            run, dropped = due[:room], []
        else:
            run, dropped = due[-1:], due[:-1]
        assert list(plan.ticks) == run
        assert [(d.first, d.last) for d in plan.dropped] == [
            (t.start, dropped[-1].start) for t in dropped[:1]
        ]
        expected = expected[len(run) + len(dropped) :]
        if catchup or room or skip_due:
            assert plan.next == (expected[0] if expected else None)
