import pytest

from slipstream.core.timetables import in_words, summary
from slipstream.core.timetables.schedules import Continuous, Custom, Delta, Events, Every, Never, Once
from tests.core.timetable_kit import at, cron, every


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("0 2 * * *", "At 02:00 every day"),
        ("* * * * *", "Every minute"),
        ("@hourly", "Every hour"),
        ("*/5 * * * *", "Every 5 minutes"),
        ("*/25 * * * *", "At minutes 0, 25 and 50 of every hour"),
        ("20 */2 * * *", "At minute 20 of every 2nd hour"),
        ("0 9-17 * * *", "At the start of hours 9 to 17"),
        ("*/10 9-17 * * mon-fri", "Every 10 minutes of hours 9 to 17, on Monday to Friday"),
        (
            "0 0 3-20 * 1-5",
            "At 00:00 on the 3rd to 20th of the month or on Monday to Friday, either being enough",
        ),
        ("0 0 1-7 * 5#1", "At 00:00 on the 1st to 7th of the month, but only on the 1st Friday of the month"),
        ("0 6,18 1,L * ?", "At 06:00 and 18:00 on the 1st and the last day of the month"),
        ("0 0 11W * *", "At 00:00 on the weekday nearest the 11th of the month"),
        ("0 0 * * L5", "At 00:00 on the last Friday of the month"),
        ("0 0 * * 7", "At 00:00 on Sunday"),
        ("@quarterly", "At 00:00 on the 1st of the month, in January, April, July and October"),
        ("* * * * * */10", "Every 10 seconds"),
        ("0 0 * * * 30 2030", "At 00:00:30 every day, in 2030"),
    ],
)
def test_a_cron_in_words(expression, words):
    assert in_words(cron(expression, zone="Asia/Seoul")) == f"{words} (Asia/Seoul)"


@pytest.mark.parametrize(
    ("schedule", "short", "words"),
    [
        (Never(), None, "Never, only when triggered"),
        (Once(), "@once", "Once, as soon as possible"),
        (Continuous(), "@continuous", "Continuously, one run at a time"),
        (
            cron("@daily", "0 6 * * 1"),
            "0 0 * * *, 0 6 * * 1",
            "At 00:00 every day; and at 06:00 on Monday (UTC)",
        ),
        (every(minutes=90), "1:30:00", "Every 1 hour and 30 minutes"),
        (Every(Delta(calendar={"months": 2})), "relativedelta(months=+2)", "Every 2 months"),
        (
            Every(Delta(calendar={"months": 1, "day": 31}, weekday=(4, -1))),
            "relativedelta(months=+1, day=31, weekday=FR(-1))",
            "Every month, at day 31, moved to the 1st Friday on or before that day",
        ),
        (
            Events((at("2026-02-01"), at("2026-01-01"))),
            "2 events",
            "At 2 listed times from 2026-01-01 00:00 UTC to 2026-02-01 00:00 UTC",
        ),
        (Events((), description="Match days"), "Match days", "Match days"),
        (Custom("Workdays", "After each working day"), "Workdays", "After each working day"),
    ],
)
def test_each_kind_of_schedule_has_a_summary_and_words(schedule, short, words):
    assert (summary(schedule), in_words(schedule)) == (short, words)
