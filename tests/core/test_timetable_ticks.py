"""Which ticks a schedule has. The dates are Airflow's, unless a test says otherwise."""

import subprocess
import sys
from itertools import pairwise
from zoneinfo import ZoneInfo

import pendulum
import pytest

from slipstream.core.dag.dialects import DIALECT_DEFAULTS, Dialect
from slipstream.core.timetables import answer, build, check, neighbours
from slipstream.core.timetables.schedules import (
    Between,
    Continuous,
    Custom,
    Delta,
    Events,
    Every,
    Manual,
    Never,
    Once,
    Tick,
)
from tests.core.timetable_kit import (
    DAY,
    HOUR,
    MINUTE,
    Foreign,
    advance,
    at,
    cron,
    dates,
    every,
    intervals,
    tick,
    triggers,
)

NEW_YORK, LONDON, LORD_HOWE = "America/New_York", "Europe/London", "Australia/Lord_Howe"
MONTHLY = Every(Delta(calendar={"months": 1}))
EVENTS = tuple(at(f"2023-07-{day:02}T12") for day in (2, 1, 20, 2))
FOUR_HOURS = Delta(4 * 3600)


def first_dates(schedule, start, count):
    return dates(answer(triggers(schedule), Between(earliest=at(start), latest=None, limit=count)))


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("15 4 * * 0", "2023-06-01", "2023-06-04T04:15 2023-06-11T04:15"),
        ("15 4 * * 6-7", "2023-06-01", "2023-06-03T04:15 2023-06-04T04:15 2023-06-10T04:15"),
        ("0 18 * * 1-5", "2023-06-01", "2023-06-01T18 2023-06-02T18 2023-06-05T18"),
        ("0 0 31 * *", "2023-01-01", "2023-01-31 2023-03-31 2023-05-31 2023-07-31"),
        ("0 23 L * *", "2024-01-01", "2024-01-31T23 2024-02-29T23 2024-03-31T23"),
        ("*/25 8,20 * * *", "2023-06-01T08:10", "2023-06-01T08:25 2023-06-01T08:50 2023-06-01T20"),
        ("0 0 * * 5#2", "2026-04-01", "2026-04-10 2026-05-08"),
        ("0 0 * * L5", "2026-04-01", "2026-04-24 2026-05-29"),
        ("0 0 15W * ?", "2026-02-01", "2026-02-16 2026-03-16 2026-04-15"),
        ("0 23-1 * * *", "2026-01-01T02", "2026-01-01T23 2026-01-02T00 2026-01-02T01 2026-01-02T23"),
        ("0 0 * JAN fri-mon", "2026-01-01", "2026-01-02 2026-01-03 2026-01-04 2026-01-05 2026-01-09"),
        ("0 0 * * * 15,45", "2026-01-01", "2026-01-01T00:00:15 2026-01-01T00:00:45 2026-01-02T00:00:15"),
        ("0 0 29 2 *", "2025-01-01", "2028-02-29 2032-02-29"),
        ("@hourly", "2023-05-01T09:20", "2023-05-01T10 2023-05-01T11"),
        ("@weekly", "2023-05-03", "2023-05-07 2023-05-14"),
        ("@quarterly", "2022-09-01", "2022-10-01 2023-01-01"),
        ("@annually", "2022-09-01", "2023-01-01 2024-01-01"),
    ],
)
def test_the_grammar_of_cron(expression, start, expected):
    moments = [at(text) for text in expected.split()]
    assert first_dates(cron(expression), start, len(moments)) == moments


@pytest.mark.parametrize(
    ("expression", "days"), [("0 0 13 * 5", [3, 10, 13, 17, 24]), ("0 0 */2 * mon", [1, 3, 5, 6, 7])]
)
def test_day_of_month_and_day_of_week_join_with_or(expression, days):
    assert [moment.day for moment in first_dates(cron(expression), "2026-04-01", 5)] == days


def test_a_cron_with_a_year_ends():
    assert first_dates(cron("0 0 1 1 * 0 2090,2091"), "2026-01-01", 5) == [at("2090-01-01"), at("2091-01-01")]


def test_a_random_field_is_the_same_in_every_process_and_only_a_cron_loads_croniter():
    program = """
import sys
from slipstream.core.timetables.schedules import Cron
from slipstream.core.timetables import in_words
assert not {"croniter", "pendulum", "dateutil"} & sys.modules.keys()
print(in_words(Cron(("R R * * *",), "UTC")))
"""
    words = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    first, second = first_dates(cron("R R * * *"), "2026-01-01", 2)
    assert second - first == DAY
    assert f"At {first:%H:%M} every day" in words


@pytest.mark.parametrize(
    ("expression", "zone", "start", "expected"),
    [
        ("30 2 * * *", NEW_YORK, "2026-03-07T00-05", "02:30-0500 03:30-0400 02:30-0400"),
        ("30 1 * * *", NEW_YORK, "2026-10-31T00-04", "01:30-0400 01:30-0500 01:30-0500"),
        ("0 * * * *", NEW_YORK, "2026-11-01T00-04", "00:00-0400 01:00-0400 01:00-0500 02:00-0500"),
        ("0 * * * *", NEW_YORK, "2026-03-08T00-05", "00:00-0500 01:00-0500 03:00-0400 04:00-0400"),
        ("0 */2 * * *", NEW_YORK, "2026-03-08T00-05", "00:00-0500 03:00-0400 04:00-0400"),
        ("0 7-8 * * *", NEW_YORK, "2026-03-07T08-05", "08:00-0500 07:00-0400 08:00-0400"),
        ("0 7,9 * * *", LONDON, "2026-10-24T09+01", "09:00+0100 07:00+0000 09:00+0000"),
        ("30 1 * * *", LONDON, "2026-03-28T00+00", "01:30+0000 02:30+0100 01:30+0100"),
        ("0 * * * *", LORD_HOWE, "2026-10-04T01+10:30", "01:00+1030 02:30+1100 03:00+1100"),
        ("0 * * * *", LORD_HOWE, "2026-04-05T01+11", "01:00+1100 01:30+1030 02:00+1030"),
        # Airflow is wrong on these: it loses Monday's midnight, fires on Sunday, and loses the second time.
        ("0 * * * 1", NEW_YORK, "2026-03-02T23-05", "23:00-0500 00:00-0400 01:00-0400"),
        ("0 * * * 1", NEW_YORK, "2026-10-26T23-04", "23:00-0400 00:00-0500 01:00-0500"),
        ("0,30 2 * * *", NEW_YORK, "2026-03-08T00-05", "03:00-0400 03:30-0400 02:00-0400"),
    ],
)
def test_clock_changes_neither_shift_double_nor_drop_runs(expression, zone, start, expected):
    count = len(expected.split())
    plan = advance(
        intervals(cron(expression, zone=zone)), "2027-01-01", start=start, catchup=True, room=count
    )
    assert " ".join(f"{moment.astimezone(ZoneInfo(zone)):%H:%M%z}" for moment in dates(plan)) == expected
    assert all(run.end == following.start for run, following in pairwise(plan.ticks))


def test_a_zone_that_skips_a_whole_day_fires_once_across_it():
    moments = first_dates(cron("0 12 * * *", zone="Pacific/Apia"), "2011-12-28", 4)
    assert [later - moment for moment, later in pairwise(moments)] == [DAY] * 3


def test_every_minute_of_a_clock_change_day_has_a_sound_answer():
    timetable = intervals(cron("20 */4 * * *", zone="America/Los_Angeles"))
    for minutes in range(24 * 60):
        now = at("2023-03-12T00-08") + minutes * MINUTE
        plan = advance(timetable, now, start="2023-01-01")
        (run,) = plan.ticks
        assert run.start < run.end == plan.next.start <= now < plan.next.run_after


@pytest.mark.parametrize(
    ("timetable", "end", "expected"),
    [
        (triggers(cron("0 9 * * *", zone="+09:00")), "02", [("01",), ("02",)]),
        (intervals(cron("@daily", zone="Asia/Seoul")), "02", [("01T15", "02T15")]),
        (intervals(cron("0 6 * * *", style="trigger", covers=FOUR_HOURS)), "02T05", [("01T02", "01T06")]),
        (triggers(cron("0 2 * * *", style="interval")), "02T02", [("01T02", "02T02"), ("02T02", "03T02")]),
        (intervals(every(hours=36)), "03", [("01", "02T12"), ("02T12", "04")]),
        (triggers(every(minutes=90)), "01T03", [("01",), ("01T01:30",), ("01T03",)]),
        (
            triggers(cron("10 1 * * *", "40 2 * * SUN", "10 1 2 * *")),
            "03",
            [("01T01:10",), ("02T01:10",), ("02T02:40",)],
        ),
        (intervals(Events(EVENTS)), "03", [("01T12",), ("02T12",)]),
        (intervals(Once()), "03", [("01",)]),
        (intervals(Never()), "03", []),
    ],
)
def test_catching_up_from_the_start_date_to_the_end_date(timetable, end, expected):
    plan = advance(timetable, "2026-01-01", start="2023-07-01", end=f"2023-07-{end}", catchup=True)
    assert list(plan.ticks) == [tick(*(f"2023-07-{text}" for text in bounds)) for bounds in expected]
    assert (plan.next, plan.dropped) == (None, ())


def test_switching_on_late_makes_a_run_for_each_finished_day():
    plan = advance(intervals(cron("0 2 * * *")), "2020-08-13T20", start="2020-08-10T02", catchup=True)
    assert dates(plan) == [at(f"2020-08-{day}T02") for day in (10, 11, 12)]
    assert plan.next == tick("2020-08-13T02", "2020-08-14T02")


@pytest.mark.parametrize(
    ("timetable", "start", "expected"),
    [
        (intervals(cron("0 6 * * *")), "2026-03-01", tick("2026-03-10T06", "2026-03-11T06")),
        (triggers(cron("0 6 * * *")), "2026-03-01", tick("2026-03-11T06")),
        (triggers(cron("0 6 * * *", zone=NEW_YORK)), "0001-01-01", tick("2026-03-11T10")),
        (intervals(every(hours=6)), "2026-03-01T01", tick("2026-03-11T00", "2026-03-11T06")),
        (triggers(every(hours=6)), "2026-03-01", tick("2026-03-11T10:20")),
        (intervals(MONTHLY), "2025-10-05", tick("2026-02-05", "2026-03-05")),
        (intervals(MONTHLY), None, tick("2026-02-11T10:20", "2026-03-11T10:20")),
        (triggers(cron("0 10 * * *")), None, tick("2026-03-11T10")),
        (triggers(cron("0 6 * * *")), None, tick("2026-03-12T06")),
        (triggers(cron("0 6 * * *", run_immediately=True)), None, tick("2026-03-11T06")),
        (triggers(cron("0 10 * * *", run_immediately=60.0)), None, tick("2026-03-12T10")),
        (triggers(Once()), None, tick("2026-03-11T10:20")),
        (triggers(Once()), "2026-03-01", tick("2026-03-01")),
        (triggers(Events(EVENTS)), None, None),
    ],
)
def test_the_first_run_without_catchup(timetable, start, expected):
    plan = advance(timetable, "2026-03-11T10:20", start=start, end="9999-12-31T23:59:59")
    assert [*plan.ticks, plan.next][0] == expected
    assert len(plan.ticks) <= 1
    assert not plan.dropped


def test_fridays_run_waits_for_sunday_if_the_cron_leaves_out_saturday():
    plan = advance(intervals(cron("0 12 * * 0-5")), "2026-04-03T13", start="2026-04-01")
    assert plan.next == tick("2026-04-03T12", "2026-04-05T12")


@pytest.mark.parametrize(
    ("dialect", "width", "left_out"),
    [(Dialect.AIRFLOW2, DAY, 1), (Dialect.NATIVE, DAY, 0), (Dialect.AIRFLOW3, 0 * DAY, 0)],
)
def test_the_dialect_decides_the_width_of_an_interval_and_what_no_schedule_means(dialect, width, left_out):
    def runs(schedule):
        dialect_defaults = DIALECT_DEFAULTS[dialect]
        timetable = build(
            schedule,
            intervals=dialect_defaults.schedules_intervals,
            daily_by_default=dialect_defaults.daily_by_default,
        )
        return advance(timetable, "2026-03-11T10", start="2026-03-01").ticks

    assert runs(cron("@daily")) == (tick(at("2026-03-11") - width, "2026-03-11"),)
    assert len(runs(None)) == left_out


@pytest.mark.parametrize("schedule", [cron("@daily"), every(days=1)])
def test_the_tick_after_a_runs_own_can_be_asked_with_the_dates_of_its_context(schedule):
    start, end = pendulum.datetime(2026, 3, 1), pendulum.datetime(2026, 3, 2)
    plan = advance(intervals(schedule), "2026-03-11", last=Tick(start, end, end), catchup=True, room=0)
    assert plan.next == tick("2026-03-02", "2026-03-03")


def test_calendar_steps_follow_on_from_each_other():
    assert first_dates(MONTHLY, "2026-01-31", 3) == [at("2026-01-31"), at("2026-02-28"), at("2026-03-28")]
    first_friday = Every(Delta(calendar={"months": 1, "day": 1}, weekday=(4, 1)))
    assert first_dates(first_friday, "2026-01-02", 3) == [
        at("2026-01-02"),
        at("2026-02-06"),
        at("2026-03-06"),
    ]


@pytest.mark.parametrize(
    ("timetable", "start", "end"),
    [
        (intervals(cron("0 5 * * *")), "2023-07-09T05", "2023-07-10T05"),
        (intervals(cron("0 12 * * *")), "2023-07-09T12", "2023-07-10T12"),
        (intervals(every(hours=2)), "2023-07-10T10", "2023-07-10T12"),
        (triggers(cron("0 5 * * *", covers=FOUR_HOURS)), "2023-07-10T08", "2023-07-10T12"),
        (triggers(Events(EVENTS, restrict_to_events=True)), "2023-07-02T12", "2023-07-02T12"),
        (triggers(Events(EVENTS[2:3], restrict_to_events=True)), "2023-07-20T12", "2023-07-20T12"),
        (triggers(Events(EVENTS)), "2023-07-10T12", "2023-07-10T12"),
        (intervals(Never()), "2023-07-10T12", "2023-07-10T12"),
    ],
)
def test_what_a_manual_run_covers(timetable, start, end):
    (run,) = answer(timetable, Manual(at("2023-07-10T12"))).ticks
    assert (run.start, run.end) == (at(start), at(end))


def test_a_manual_run_just_after_a_missing_time_covers_a_whole_interval():
    """Airflow gives it no width."""
    (run,) = answer(intervals(cron("30 2 * * *", zone=NEW_YORK)), Manual(at("2026-03-08T04-04"))).ticks
    assert (run.start, run.end) == (at("2026-03-07T02:30-05"), at("2026-03-08T03:30-04"))


def test_a_range_is_read_in_pages_and_includes_both_ends():
    def page(after):
        question = Between(earliest=at("2024-03-01"), latest=at("2024-03-03"), limit=2, after=after)
        return answer(intervals(cron("@daily")), question)

    first = page(None)
    second = page(first.last)
    assert dates(first) + dates(second) == [at(f"2024-03-0{day}") for day in (1, 2, 3)]
    assert (first.next, second.next) == (second.ticks[0], None)


@pytest.mark.parametrize("wrap", [lambda timetable: timetable, Foreign])
def test_a_range_goes_by_logical_dates_when_runs_cover_a_window(wrap):
    timetable = wrap(triggers(cron("@hourly", covers=Delta(30 * 86400))))
    start = at("2024-03-01")
    assert dates(answer(timetable, Between(earliest=start, latest=start + HOUR, limit=9))) == [
        start,
        start + HOUR,
    ]


def test_a_reversed_range_is_refused_and_a_continuous_schedule_has_none():
    with pytest.raises(ValueError, match="before it starts"):
        answer(
            intervals(cron("@daily")), Between(earliest=at("2024-03-02"), latest=at("2024-03-01"), limit=9)
        )
    assert not answer(intervals(Continuous()), Between(earliest=at("2024-03-02"), latest=None, limit=9)).ticks


@pytest.mark.parametrize(
    ("schedule", "previous", "following"),
    [
        (cron("0 12 * * 0,1,3"), "2023-06-28T12", "2023-07-03T12"),
        (None, "2023-07-01T12", "2023-07-03T12"),
        (MONTHLY, "2023-06-02T12", "2023-08-02T12"),
        (cron("0 16 * * *", style="trigger", covers=FOUR_HOURS), None, "2023-07-03T12"),
        (Events(EVENTS), None, "2023-07-20T12"),
        (Once(), None, None),
        (Custom("Workdays"), None, None),
    ],
)
def test_the_old_previous_and_next_execution_dates(schedule, previous, following):
    check(schedule)
    assert neighbours(schedule, at("2023-07-02T12")) == (at(previous), at(following))


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (cron("0 0 * *"), "bad cron expression '0 0 \\* \\*'.*the fields are minute"),
        (cron("61 * * * *"), "out of range"),
        (cron("@dayly"), "unknown preset.*@daily"),
        (cron("H * * * *"), "H is not supported"),
        (cron("@daily", "0 0 30 2 *"), "'0 0 30 2 \\*' never fires"),
        (cron("1," * 600 + "1 * * * *"), "1000 characters at most"),
        (cron(), "at least one"),
        (cron("@daily", zone="Asia/Soul"), "unknown time zone 'Asia/Soul'"),
        (cron("@daily", covers=Delta(-60)), "must not be negative"),
        (cron("@daily", covers=Delta(1e12)), "too long"),
        (every(seconds=0), "must be positive"),
        (every(days=-1), "must be positive"),
        (Every(Delta(calendar={"months": -1})), "must be positive"),
        (Every(Delta(calendar={"hour": 3})), "must be positive"),
        (Events((at("2026-01-01").replace(tzinfo=None),)), "needs a time zone"),
    ],
)
def test_a_bad_schedule_is_refused_with_the_cause(schedule, message):
    with pytest.raises(ValueError, match=message):
        check(schedule)
