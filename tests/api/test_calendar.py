"""Which days of a DAG have runs, and which lack them."""

import pytest

from tests.support.server import NATIVE, Server, until

IMPORTS = NATIVE + (
    "import pendulum\n"
    "from airflow.timetables.base import DagRunInfo, Timetable\n"
    "from airflow.timetables.trigger import CronTriggerTimetable\n"
)
MARCH = "start_date=datetime(2026, 3, 1)"
ACTIVE = "catchup=True, is_paused_upon_creation=False"


@pytest.fixture(scope="module")
def march(tmp_path_factory, new_database):
    with Server(tmp_path_factory.mktemp("march"), new_database()) as made:
        yield made.start(clock="2026-03-10T12:00Z")


def define(server, dag_id, arguments, before=""):
    server.define(dag_id, f"{before}\nwith DAG({dag_id!r}, {arguments}): EmptyOperator(task_id='t')", IMPORTS)


def days(server, dag_id, query=""):
    return {day["date"][5:]: day for day in server.get(f"/dags/{dag_id}/calendar?{query}")["days"]}


def counts(calendar, what):
    return {date: day[what] for date, day in calendar.items() if day[what]}


def delete_run(server, dag_id, date):
    server.sql("DELETE FROM run WHERE dag_id = $1 AND starts_with(date::text, $2)", dag_id, f"2026-{date}")


def test_a_tick_is_missing_until_a_run_of_the_schedule_covers_it(march):
    define(march, "daily", f"schedule='0 12 * * *', {MARCH}, {ACTIVE}")
    march.finish_runs("daily", 9)
    delete_run(march, "daily", "03-04")
    march.run("daily", logical_date="2026-03-04T12:00:00Z")
    calendar = days(march, "daily")
    assert (min(calendar), max(calendar)) == ("01-01", "03-31")
    assert counts(calendar, "runs") == {f"03-0{day}": {"success": 1} for day in range(1, 10)}
    assert counts(calendar, "missing") == {"03-04": 1}
    assert counts(calendar, "planned") == {f"03-{day}": 1 for day in range(10, 32)}
    day = calendar["03-02"]
    listed = march.get(f"/dags/daily/dagRuns?date_gte={day['start']}&date_lt={day['end']}")["dag_runs"]
    assert [run["logical_date"] for run in listed] == ["2026-03-02T12:00:00Z"]

    define(march, "daily", f"schedule='0 15 * * *', {MARCH}, {ACTIVE}")
    assert counts(days(march, "daily"), "missing") == {"03-04": 1}


def test_overlapping_intervals_hide_no_gap(march):
    schedule = "CronTriggerTimetable('0 12 * * *', timezone='UTC', interval=timedelta(days=3))"
    define(march, "rolling", f"schedule={schedule}, {MARCH}, {ACTIVE}")
    march.finish_runs("rolling", 10)
    delete_run(march, "rolling", "03-04")
    assert counts(days(march, "rolling"), "missing") == {"03-04": 1}


def test_days_are_those_of_the_dags_zone_and_say_why_they_lack_runs(march):
    start = "start_date=pendulum.datetime(2026, 3, 7, tz='America/New_York')"
    define(march, "hourly", f"schedule='@hourly', {start}, catchup=True")
    calendar = days(march, "hourly", "from_date=2026-03-06&to_date=2026-03-09")
    assert counts(calendar, "missing") == {"03-07": 24, "03-08": 23, "03-09": 24}
    assert calendar["03-08"]["reasons"] == ["the DAG is paused"]

    march.set_paused("hourly", False, wait_for_next_tick=True)
    until(lambda: march.get("/dags/hourly/droppedTicks")["total_entries"])
    assert days(march, "hourly")["03-08"]["reasons"] == ["the DAG was unpaused to wait for the next tick"]


def test_a_dense_schedule_is_checked_near_today_and_elsewhere_on_request(march):
    define(march, "minutely", "schedule=timedelta(minutes=1), start_date=datetime(2020, 1, 1)")
    calendar = days(march, "minutely", "months=12")
    checked = counts(calendar, "is_checked")
    assert {"03-09", "03-10", "03-11"} <= checked.keys()
    assert len(checked) <= 7
    assert calendar["03-09"]["missing"] == 1440
    (day,) = days(march, "minutely", "from_date=2025-06-01&to_date=2025-06-01").values()
    assert (day["is_checked"], day["missing"]) == (True, 1440)


def test_monthly_and_unscheduled_dags(march):
    define(march, "monthly", "schedule='@monthly', start_date=datetime(2026, 1, 1), catchup=True")
    calendar = days(march, "monthly", "months=12")
    assert counts(calendar, "missing") == {"01-01": 1, "02-01": 1}
    assert counts(calendar, "planned") == {"03-01": 1}

    define(march, "by_hand", f"schedule=None, {MARCH}")
    march.run("by_hand")
    calendar = days(march, "by_hand")
    assert counts(calendar, "runs") == {"03-10": {"success": 1}}
    assert counts(calendar, "missing") == counts(calendar, "planned") == {}


def test_a_users_timetable_is_asked_and_its_fault_is_told(march):
    timetable = """
class Mine(Timetable):
    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        start = last_automated_data_interval.end if last_automated_data_interval else restriction.earliest
        if start.year > 2026:
            raise LookupError("no holidays are known")
        return DagRunInfo.interval(start, start + timedelta(days=4))
"""
    define(march, "custom", f"schedule=Mine(), {MARCH}, catchup=True", timetable)
    assert counts(days(march, "custom"), "missing") == {"03-01": 1, "03-05": 1}
    answer = march.get("/dags/custom/calendar?to_date=2027-06-30")
    assert "no holidays are known" in answer["schedule_error"]
    assert not any(day["is_checked"] for day in answer["days"])


@pytest.mark.parametrize(
    "query",
    ["from_date=2020-01-01", "from_date=2026-03-02&to_date=2026-03-01", "to_date=9999-12-31", "to_date=soon"],
)
def test_a_range_that_cannot_be_shown_is_refused(march, query):
    define(march, "ranges", f"schedule='@daily', {MARCH}")
    assert "_date" in str(march.call("GET", f"/dags/ranges/calendar?{query}", status=422))
