"""What the scheduler is told when it is late, paused or short of room, and when a schedule changes."""

from itertools import pairwise, permutations

import pytest

from slipstream.core.timetables import answer, describe_gap_or_overlap
from slipstream.core.timetables.planning import CATCHUP_OFF, OUTDATED, SKIPPED, START_MOVED
from slipstream.core.timetables.schedules import (
    Continuous,
    Delta,
    Events,
    Every,
    Interval,
    Manual,
    Once,
    Tick,
)
from tests.core.timetable_kit import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    Foreign,
    advance,
    at,
    cron,
    dates,
    drops,
    every,
    intervals,
    tick,
    triggers,
)

NOON = at("2026-03-11T12")


@pytest.fixture(params=["built in", "foreign"])
def wrap(request):
    return Foreign if request.param == "foreign" else lambda timetable: timetable


class Scripted:
    """A user's timetable, from a function of the last tick, the start date, catch-up and the time."""

    def __init__(self, rule):
        self._rule = rule

    def next_tick(self, last, *, earliest, latest, catchup, now):
        return self._rule(last, earliest, catchup, now)

    def manual_interval(self, at):
        return Interval(at, at - HOUR)


@pytest.mark.parametrize("schedule", [cron("59 * * * *"), every(hours=1)])
@pytest.mark.parametrize(("style", "width"), [(intervals, HOUR), (triggers, 0 * HOUR)])
def test_being_late_loses_nothing_and_an_outage_runs_the_newest_tick(wrap, schedule, style, width):
    def due(hours):
        fired = NOON - MINUTE + hours * HOUR
        return tick(fired - width, fired)

    def ask(now):
        return advance(wrap(style(schedule)), now, last=due(0), start="2026-01-01")

    late = ask(due(2).run_after - SECOND)
    assert (late.ticks, late.dropped, late.next) == ((due(1),), (), due(2))
    outage = ask(due(4).run_after + 30 * SECOND)
    assert (outage.ticks, outage.last, outage.next) == ((due(4),), due(4), due(5))
    assert drops(outage) == [(due(1).start, due(3).start, CATCHUP_OFF)]


def test_an_outage_past_the_end_date_runs_the_final_tick(wrap):
    plan = advance(
        wrap(intervals(cron("@daily"))), NOON, last=tick("2026-03-01", "2026-03-02"), end="2026-03-05"
    )
    assert (dates(plan), plan.next) == ([at("2026-03-05")], None)
    assert drops(plan) == [(at("2026-03-02"), at("2026-03-04"), CATCHUP_OFF)]


def test_unpausing_starts_one_stale_run_or_on_request_none(wrap):
    def ask(**options):
        timetable = wrap(triggers(cron("0 18 * * fri", "0 6 * * sat,sun")))
        return advance(timetable, "2026-03-09T09", last=tick("2026-03-01T06"), start="2026-01-01", **options)

    assert ask().ticks == (ask(room=0).next,) == (tick("2026-03-08T06"),)
    for room in (0, 5):
        waited = ask(skip_due=True, room=room)
        assert (waited.ticks, waited.last, waited.next) == ((), tick("2026-03-08T06"), tick("2026-03-13T18"))
        assert drops(waited) == [(at("2026-03-06T18"), at("2026-03-08T06"), SKIPPED)]


def test_a_scheduled_tick_keeps_its_own_interval_beside_a_manual_run_of_that_date():
    timetable = intervals(cron("@monthly"))
    (manual,) = answer(timetable, Manual(at("2026-07-01"))).ticks
    plan = advance(timetable, "2026-08-01T01", last=tick("2026-06-01", "2026-07-01"))
    assert (manual, *plan.ticks) == (tick("2026-06-01", "2026-07-01"), tick("2026-07-01", "2026-08-01"))


@pytest.mark.parametrize("catchup", [True, False])
def test_with_no_room_nothing_is_consumed_or_dropped(catchup):
    last = tick("2026-03-01")
    plan = advance(triggers(cron("@daily")), NOON, last=last, start="2026-03-05", catchup=catchup, room=0)
    assert (plan.ticks, plan.dropped, plan.last) == ((), (), last)
    assert plan.next == tick("2026-03-05" if catchup else "2026-03-11")


@pytest.mark.parametrize("schedule", [cron("* * * * *", zone="Europe/London"), every(minutes=1)])
@pytest.mark.parametrize("options", [{"catchup": True}, {}, {"skip_due": True}, {"start": "2026-01-01"}])
def test_work_does_not_grow_with_the_gap(wrap, schedule, options):
    timetable = wrap(triggers(schedule))
    plan = advance(timetable, NOON, last=tick("1970-01-01"), room=3, **options)
    assert plan.last == tick("1970-01-01T00:03" if "catchup" in options else NOON)
    assert getattr(timetable, "calls", 0) < 5000


def test_a_relativedelta_that_rounds_the_time_is_not_stepped_through_a_gap():
    timetable = triggers(Every(Delta(calendar={"minutes": 1, "second": 0})))
    assert dates(advance(timetable, NOON + SECOND, last=tick("1970-01-01T00:00:30"))) == [NOON]


@pytest.mark.parametrize(
    ("timetable", "start"),
    [
        (triggers(cron("0 13 * * *")), None),
        (triggers(cron("0 13 * * *", run_immediately=0.0)), None),
        (triggers(every(hours=6)), NOON + HOUR),
        (intervals(every(hours=6)), NOON - MINUTE),
        (triggers(Events((NOON + HOUR, NOON + DAY))), None),
        (Scripted(lambda last, earliest, catchup, now: tick(now + 6 * HOUR)), None),
    ],
)
@pytest.mark.parametrize("lateness", [0 * HOUR, SECOND, 5 * HOUR])
def test_an_expected_first_tick_becomes_due(timetable, start, lateness):
    promised = advance(timetable, NOON, start=start).next
    plan = advance(timetable, promised.run_after + lateness, start=start, expected=promised)
    assert (plan.ticks, plan.dropped) == ((promised,), ())


def test_an_expected_tick_outlasts_a_lack_of_room_but_not_a_later_start_date():
    timetable, promised = triggers(cron("0 12 * * *")), tick(NOON)
    assert advance(timetable, NOON + 3 * DAY, expected=promised, room=0).next == promised
    assert drops(advance(timetable, NOON + 3 * DAY, expected=promised)) == [
        (NOON, NOON + 2 * DAY, CATCHUP_OFF)
    ]
    assert not advance(timetable, NOON + HOUR, expected=promised, start=NOON + MINUTE).ticks


def test_nothing_runs_before_a_start_date_that_was_moved_later(wrap):
    last = tick("2026-03-01", "2026-03-02")
    plan = advance(wrap(intervals(cron("@daily"))), NOON, last=last, start="2026-03-08T12", catchup=True)
    assert dates(plan) == [at("2026-03-09"), at("2026-03-10")]
    assert drops(plan) == [(at("2026-03-02"), at("2026-03-08"), START_MOVED)]


def test_a_start_date_in_the_future_drops_only_what_is_due():
    plan = advance(triggers(cron("@daily")), NOON, last=tick("2026-03-01"), start="2027-01-01")
    assert drops(plan) == [(at("2026-03-02"), at("2026-03-11"), START_MOVED)]
    assert (plan.last, plan.next) == (tick("2026-03-11"), tick("2027-01-01"))


def test_a_delta_begins_afresh_at_a_moved_start_date():
    timetable, start = intervals(every(days=1)), at("2026-03-10T18")
    plan = advance(timetable, NOON, last=tick("2026-03-01", "2026-03-02"), start=start)
    assert drops(plan) == [(at("2026-03-02"), at("2026-03-10"), START_MOVED)]
    later = advance(timetable, start + DAY, last=plan.last, start=start)
    assert (later.ticks, later.dropped) == ((plan.next,), ())
    assert plan.next == tick(start, start + DAY)


SCHEDULES = [
    cron("@hourly"),
    cron("@daily"),
    cron("0 2 * * *"),
    every(hours=5),
    cron("@daily", zone="Asia/Seoul"),
]


@pytest.mark.parametrize("catchup", [True, False])
def test_after_any_change_of_schedule_the_first_tick_that_can_run_does(wrap, catchup):
    timetables = [(schedule, style(schedule)) for schedule in SCHEDULES for style in (intervals, triggers)]
    for (_, old), (schedule, new) in permutations(timetables, 2):
        last = advance(old, NOON, start="2026-03-01").last
        plan = advance(wrap(new), NOON + 3 * DAY, last=last, start="2026-03-01", catchup=catchup)
        assert plan.ticks
        for run, following in pairwise([last, *plan.ticks, plan.next]):
            assert run.start < following.start
            assert run.run_after < following.run_after
        if catchup and not isinstance(schedule, Every):
            own = advance(new, NOON + 3 * DAY, start="2026-03-08", catchup=True, room=999).ticks
            assert plan.ticks == tuple(
                t for t in own if t.start > last.start and t.run_after > last.run_after
            )


def test_a_tick_that_a_change_of_schedule_rules_out_is_recorded_and_the_gap_is_reported():
    last = tick("2026-03-11T10", "2026-03-11T11")
    plan = advance(intervals(cron("@daily")), "2026-03-13", last=last)
    assert drops(plan) == [(at("2026-03-11"), last.start, OUTDATED)]
    assert describe_gap_or_overlap(last, *plan.ticks) == (
        "The schedule changed, and no run covers the time from 2026-03-11 11:00 UTC to 2026-03-12 00:00 UTC."
    )


def test_a_change_of_schedule_reports_time_covered_twice_and_nothing_if_all_is_well():
    last = tick("2026-03-10", "2026-03-11")
    overlap = describe_gap_or_overlap(
        last, advance(intervals(cron("0 2 * * *")), "2026-03-11T01", last=last).next
    )
    assert "two runs cover the time from 2026-03-10 02:00 UTC to 2026-03-11 00:00 UTC" in overlap
    assert describe_gap_or_overlap(last, tick("2026-03-11", "2026-03-11T01")) is None
    assert describe_gap_or_overlap(tick("2026-03-10"), tick("2026-03-11")) is None


def test_once_is_once_even_if_the_start_date_moves():
    plan = advance(intervals(Once()), NOON, last=tick("2026-03-01"), start="2026-03-05")
    assert (plan.ticks, plan.next, plan.dropped) == ((), None, ())


@pytest.mark.parametrize("start", [None, "2026-03-01"])
def test_continuous_runs_follow_each_other_at_once(start):
    timetable = intervals(Continuous())
    first = advance(timetable, NOON, start=start)
    assert first.ticks == (tick(start or NOON, NOON),)
    assert first.next.run_after < NOON + SECOND
    second = advance(timetable, NOON + HOUR, last=first.last, start=start, expected=first.next)
    assert (second.ticks, second.dropped) == ((tick(first.next.start, NOON + HOUR),), ())
    assert first.last.start < second.last.start


def test_a_timetable_that_skips_to_the_future_still_runs_its_newest_due_tick():
    def next_midnight(last, earliest, catchup, now):
        return tick((last.start if catchup else now).replace(hour=0) + DAY)

    plan = advance(Scripted(next_midnight), NOON, last=tick("2026-03-08"))
    assert dates(plan) == [at("2026-03-11")]
    assert drops(plan) == [(at("2026-03-09"), at("2026-03-10"), CATCHUP_OFF)]


def test_a_timetable_that_forgets_the_start_date_is_held_to_it():
    timetable = Scripted(lambda last, earliest, catchup, now: tick(last.start + DAY if last else earliest))
    plan = advance(timetable, NOON, last=tick("2026-03-01"), start="2026-03-11", catchup=True)
    assert dates(plan) == [at("2026-03-11")]
    assert drops(plan) == [(at("2026-03-02"), at("2026-03-10"), START_MOVED)]


def test_periods_that_fall_due_together_all_run_at_distinct_times():
    def on_sundays(last, earliest, catchup, now):
        start = last.end if last else earliest
        return Tick(start, start + DAY, start + (7 - start.isoweekday() % 7) * DAY)

    plan = advance(Scripted(on_sundays), NOON, start="2026-03-01", catchup=True)
    assert [moment.day for moment in dates(plan)] == [1, 2, 3, 4, 5, 6, 7]
    assert len({run.run_after for run in plan.ticks}) == 7


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda last, *_: tick("2026-03-02"), "does not move forward"),
        (lambda last, *_: tick(last.start - DAY), "does not move forward"),
        (lambda last, *_: Tick(last.start + DAY, last.end + DAY, last.run_after), "does not move forward"),
        (lambda last, *_: tick(NOON, NOON - HOUR), "before it starts"),
    ],
)
def test_a_faulty_timetable_is_named_as_such(rule, message):
    with pytest.raises(ValueError, match=message):
        advance(Scripted(rule), NOON, last=tick("2026-03-01"), catchup=True)


def test_a_reversed_manual_interval_is_refused():
    with pytest.raises(ValueError, match="before it starts"):
        answer(Scripted(None), Manual(NOON))
