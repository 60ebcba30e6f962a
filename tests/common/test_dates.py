from datetime import UTC, datetime, timedelta

import pytest

from slipstream.common.dates import parse_when, zone_named


@pytest.mark.parametrize(
    "text",
    [
        *(
            "2024-03-01",
            "2024/03/01",
            "2024.03.01",
            "20240301",
            "2024-3-1",
            " 2024. 3. 1. ",
            "2024년 3월 1일",
        ),
        *("1 March 2024", "1st mar 2024", "01-MAR-2024", "March 1, 2024", "Mar. 1st 2024", "2024-Mar-01"),
        *("2024-03-01\u00a0 00:00\n", "20240301T000000", "1 March 2024 at 12 am"),
    ],
)
def test_a_date_is_read_in_the_given_zone(text):
    moment = parse_when(text, "Asia/Seoul")
    assert (moment, moment.tzinfo) == (datetime(2024, 2, 29, 15, tzinfo=UTC), UTC)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-03-01 14:30", "2024-03-01T05:30"),
        ("2024-03-01 9:05", "2024-03-01T00:05"),
        ("March 1, 2024, 2:30 PM", "2024-03-01T05:30"),
        ("2024-03-01T14:30:15.25Z", "2024-03-01T14:30:15.250"),
        ("2024-03-01t14:30:15.123456789z", "2024-03-01T14:30:15.123456"),
        ("20240301T1430-0500", "2024-03-01T19:30"),
        ("2024-03-01 14:30 +05:45", "2024-03-01T08:45"),
        ("2024-03-01 14:30 UTC+2", "2024-03-01T12:30"),
        ("2024-03-01 14:30 GMT", "2024-03-01T14:30"),
        ("2024-03-01 10 America/New_York", "2024-03-01T15:00"),
        ("2024-03-01 Europe/Berlin", "2024-02-29T23:00"),
        ("2024-03-01 utc", "2024-03-01T00:00"),
        ("2024-03-01 -05:00", "2024-03-01T05:00"),
        ("25/03/2024 09:00", "2024-03-25T00:00"),
        ("03/25/2024 09:00", "2024-03-25T00:00"),
        ("3.3.2024 09:00", "2024-03-03T00:00"),
    ],
)
def test_times_and_zones(text, expected):
    assert parse_when(text, "Asia/Seoul") == datetime.fromisoformat(f"{expected}Z")


def test_only_a_bare_date_stretches_to_the_end_of_its_day():
    assert parse_when("2024-03-01", "+09:00", end=True) == datetime(2024, 3, 1, 14, 59, 59, 999999, UTC)
    assert parse_when("2024-03-01 00:00", "UTC", end=True) == datetime(2024, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("day", "zone", "hours"),
    [
        ("2024-03-10", "America/Havana", 23),
        ("2024-11-03", "America/Havana", 25),
        ("2024-04-06", "America/Santiago", 25),
    ],
)
def test_a_day_is_whole_when_the_clocks_change_at_midnight(day, zone, hours):
    assert parse_when(day, zone, end=True) - parse_when(day, zone) == timedelta(hours=hours, microseconds=-1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("03/01/2024", "2024-01-03 for 3 January, or 2024-03-01 for 1 March"),
        ("24-03-01", "two-digit year"),
        ("1 March 24", "two-digit year"),
        ("2024-11-03 01:30", "comes twice.*01:30:00-04:00.*01:30:00-05:00"),
        ("2024-03-10 02:30", "does not exist.*03:30:00-04:00"),
        ("2024-03-01 10:00 CST", "abbreviation such as CST"),
        ("2024-03-01 10:00 EST", "abbreviation such as EST"),
        ("2024-03-01 10:00 Mars/Olympus", "unknown time zone 'Mars/Olympus'"),
        ("2024-03-01 10:00+25:00", "unknown time zone"),
        ("2023-02-29", "day.*range"),
        ("2024-03-01 25:00", "hour"),
        ("2024-03-01 13:00 pm", "from 1 to 12"),
        ("1 Marsh 2024", "not a month"),
        ("9999-12-31 23:00", "out of range"),
        ("2024-03", "needs a year, a month and a day"),
        ("240301", "needs a year, a month and a day"),
        ("yesterday", "Write it like"),
        ("", "Write it like"),
        ("1" * 5000, "too many"),
    ],
)
def test_an_ambiguous_or_impossible_date_is_refused_with_the_reason(text, message):
    with pytest.raises(ValueError, match=message):
        parse_when(text, "America/New_York")


@pytest.mark.parametrize(
    ("name", "minutes"), [("Asia/Seoul", 540), ("+09:00", 540), ("-03:30", -210), ("utc", 0)]
)
def test_zones_by_name_or_offset(name, minutes):
    assert datetime(2024, 1, 1, tzinfo=zone_named(name)).utcoffset() == timedelta(minutes=minutes)


@pytest.mark.parametrize("name", ["", "Asia", "Asia/Soul", "../UTC", "+24:00", "zone.tab"])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(ValueError, match="unknown time zone"):
        zone_named(name)
