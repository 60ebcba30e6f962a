"""Schedules, timetables, and the dates that a task sees."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pendulum
import pytest
from dateutil.relativedelta import FR, relativedelta

from slipstream import (
    DAG,
    CronDataIntervalTimetable,
    CronTriggerTimetable,
    DagRunInfo,
    DataInterval,
    DeltaDataIntervalTimetable,
    DeltaTriggerTimetable,
    EmptyOperator,
    EventsTimetable,
    LatestOnlyOperator,
    MultipleCronTriggerTimetable,
    PythonOperator,
    Timetable,
)
from slipstream.core.dag.dialects import Choice, Dialect
from slipstream.core.states import RunState, RunType
from slipstream.core.timetables import answer
from slipstream.core.timetables.schedules import (
    Between,
    Cron,
    Custom,
    Delta,
    Events,
    Every,
    Interval,
    Never,
    Once,
    Tick,
)
from slipstream.sdk.timetables import as_core
from tests.sdk.rig import run_info, spec_of

DAY = timedelta(days=1)
HOUR = timedelta(hours=1)
FRIDAY = datetime(2024, 3, 1, tzinfo=UTC)


def scheduled(start, end):
    return {"date": start, "data_interval_end": end, "run_type": RunType.SCHEDULED}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, Never()),
        ("@once", Once()),
        ("@daily", Cron(("@daily",), "UTC")),
        (HOUR, Every(Delta(3600))),
        (relativedelta(months=1, hour=0, weekday=FR(-1)), Every(Delta(0, {"months": 1, "hour": 0}, (4, -1)))),
        (
            CronDataIntervalTimetable("0 2 * * *", "Asia/Seoul"),
            Cron(("0 2 * * *",), "Asia/Seoul", "interval"),
        ),
        (
            CronTriggerTimetable(
                "0 2 * * *", timezone=timezone(9 * HOUR), interval=HOUR, run_immediately=HOUR
            ),
            Cron(("0 2 * * *",), "+09:00", "trigger", Delta(3600), 3600),
        ),
        (
            MultipleCronTriggerTimetable("@daily", "5 1 * * *", timezone="utc"),
            Cron(("@daily", "5 1 * * *"), "UTC", "trigger"),
        ),
        (DeltaDataIntervalTimetable(HOUR), Every(Delta(3600), "interval")),
        (DeltaTriggerTimetable(DAY, interval=HOUR), Every(Delta(86_400), "trigger", Delta(3600))),
        (EventsTimetable([FRIDAY + DAY, FRIDAY], True), Events((FRIDAY, FRIDAY + DAY), True)),
    ],
)
def test_a_built_in_schedule_becomes_data(given, expected):
    assert spec_of(DAG("d", schedule=given, start_date=FRIDAY)).schedule == expected


def test_what_a_file_leaves_out_is_left_to_the_dialect():
    spec = spec_of(DAG("d"))
    assert (spec.schedule, spec.catchup, spec.paused_upon_creation, spec.dialect) == (None,) * 4


@pytest.mark.parametrize(
    ("start", "default_zone", "zone"),
    [
        (pendulum.datetime(2024, 3, 1, 9, tz="Asia/Seoul"), "UTC", "Asia/Seoul"),
        (datetime(2024, 3, 1, 1, tzinfo=ZoneInfo("Europe/Berlin")), "Asia/Seoul", "Europe/Berlin"),
        ("2024-02-29T20:30:00-03:30", "UTC", "-03:30"),
        (datetime(2024, 3, 1, 9), "Asia/Seoul", "Asia/Seoul"),
        ("2024-03-01", "utc", "UTC"),
    ],
)
def test_a_cron_follows_the_zone_of_the_start_date(monkeypatch, start, default_zone, zone):
    monkeypatch.setenv("AIRFLOW__CORE__DEFAULT_TIMEZONE", default_zone)
    for arguments in ({"start_date": start}, {"default_args": {"start_date": start}}):
        with DAG("d", schedule="@daily", **arguments) as dag:
            EmptyOperator(task_id="t")
        spec = spec_of(dag)
        assert (spec.timezone, spec.schedule.timezone, spec.start_date) == (zone, zone, FRIDAY)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"schedule": "0 25 * * *", "start_date": FRIDAY}, r"0 25 \* \* \*"),
        ({"schedule": "0 0 30 2 *", "start_date": FRIDAY}, "never fires"),
        ({"schedule": "@continuous", "start_date": FRIDAY}, "needs max_active_runs=1"),
        ({"schedule": "@daily", "catchup": True}, "with catchup needs a start_date"),
        ({"schedule_interval": "@daily"}, "with a schedule needs a start_date"),
        ({"max_active_runs_per_key": 0}, "max_active_runs_per_key must be from 1"),
        ({"run_rate_limit": 10}, "run_rate_limit must be a pair"),
        ({"run_rate_limit": (timedelta(1), 10)}, "number of runs in run_rate_limit must be a whole number"),
        ({"run_rate_limit": (10, "1m")}, "period of run_rate_limit must be a timedelta"),
        ({"run_rate_limit": (10, timedelta())}, "longer than zero"),
    ],
)
def test_a_schedule_or_a_limit_that_cannot_work_is_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        spec_of(DAG("d", **arguments))


def test_airflow3_needs_no_start_date():
    spec = spec_of(DAG("d", schedule="@daily"), Choice(Dialect.AIRFLOW3, "it imports airflow.sdk"))
    assert (spec.start_date, spec.warnings) == (None, ())


class Workdays(Timetable):
    description = "after each workday"

    def infer_manual_data_interval(self, *, run_after):
        return DataInterval(run_after.start_of("day").subtract(days=1), run_after.start_of("day"))

    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        start = last_automated_data_interval.end if last_automated_data_interval else restriction.earliest
        while start.weekday() > 4:
            start = start.add(days=1)
        return DagRunInfo.interval(start, start.add(days=1))


class AnHourLate(CronDataIntervalTimetable):
    def next_dagrun_info(self, **question):
        info = super().next_dagrun_info(**question)
        return info and info._replace(run_after=info.run_after + HOUR)


def test_a_users_timetable_answers_the_schedulers_questions():
    dag = DAG("d", timetable=Workdays(), start_date=FRIDAY)
    assert spec_of(dag).schedule == Custom("Workdays", "after each workday")
    plan = answer(as_core(dag), Between(earliest=FRIDAY, latest=FRIDAY + 4 * DAY, limit=9))
    assert [tick.start.day for tick in plan.ticks] == [1, 4, 5]
    assert as_core(dag).manual_interval(FRIDAY + HOUR) == Interval(FRIDAY - DAY, FRIDAY)


def test_a_subclass_of_a_built_in_timetable_is_custom_and_can_call_it():
    dag = DAG("d", schedule=AnHourLate("@daily", "UTC"), start_date=FRIDAY)
    assert spec_of(dag).schedule == Custom("0 0 * * *")
    tick = as_core(dag).next_tick(None, earliest=FRIDAY, latest=None, catchup=True, now=FRIDAY)
    assert tick == Tick(FRIDAY, FRIDAY + DAY, FRIDAY + DAY + HOUR)


def test_an_override_that_would_never_be_called_is_refused():
    class Named(Workdays):
        def generate_run_id(self, **_):
            return "mine"

    with pytest.raises(Exception, match="overriding generate_run_id in a timetable is not supported"):
        DAG("d", schedule=Named())


def test_a_timetable_that_returns_the_wrong_thing_is_told_so():
    class Sloppy(Timetable):
        def next_dagrun_info(self, **_):
            return FRIDAY

    with pytest.raises(TypeError, match="must return a DagRunInfo"):
        as_core(DAG("d", schedule=Sloppy())).next_tick(
            None, earliest=None, latest=None, catchup=True, now=FRIDAY
        )


def reading(schedule, *keys):
    with DAG("d", schedule=schedule, start_date=FRIDAY) as dag:
        PythonOperator(task_id="t", python_callable=lambda **context: [context[key] for key in keys])
    return dag


def test_the_neighbouring_dates_follow_the_schedule_except_in_a_manual_run(rig):
    dag = reading("0 0 * * 1-5", "prev_ds", "next_ds", "next_execution_date", "tomorrow_ds_nodash")
    monday = FRIDAY + 3 * DAY
    assert rig.result(dag, "t", **scheduled(FRIDAY, monday)) == [
        "2024-02-29",
        "2024-03-04",
        monday,
        "20240302",
    ]
    assert rig.result(dag, "t", date=FRIDAY) == ["2024-03-01", "2024-03-01", FRIDAY, "20240302"]


@pytest.mark.parametrize(("dialect", "days"), [("airflow2", 1), ("airflow3", 0)])
def test_the_timetable_of_a_cron_string_follows_the_runs_dialect(rig, dialect, days):
    def covered_days(dag, logical_date):
        start, end = dag.timetable.infer_manual_data_interval(run_after=logical_date)
        return (end - start).days

    with DAG("d", schedule="@daily", start_date=FRIDAY) as dag:
        PythonOperator(task_id="t", python_callable=covered_days)
    assert rig.result(dag, "t", dialect=dialect) == days


def test_the_next_date_of_a_users_timetable_comes_from_it(rig):
    dag = reading(Workdays(), "prev_ds", "next_ds")
    assert rig.result(dag, "t", **scheduled(FRIDAY, FRIDAY + DAY)) == [None, "2024-03-04"]


def test_the_last_success_costs_one_call_however_many_of_its_dates_are_read(rig):
    dag = reading(
        None, "prev_execution_date_success", "prev_data_interval_end_success", "prev_end_date_success"
    )
    rig.earlier_runs = [
        run_info(dag, **scheduled(FRIDAY, FRIDAY + DAY), state=RunState.SUCCESS, end_date=FRIDAY + 2 * DAY),
        run_info(dag, date=FRIDAY + DAY, state=RunState.FAILED),
    ]
    assert rig.result(dag, "t") == [FRIDAY, FRIDAY + DAY, FRIDAY + 2 * DAY]
    assert len(rig.calls) == 1


@pytest.mark.parametrize(("dialect", "width"), [("airflow2", DAY), ("airflow3", timedelta())])
def test_latest_only_lets_through_the_newest_run_and_manual_ones(rig, dialect, width):
    with DAG("d", schedule=DAY, start_date=FRIDAY) as dag:
        LatestOnlyOperator(task_id="gate") >> EmptyOperator(task_id="b") >> EmptyOperator(task_id="c")
    fired = datetime.now(UTC) - HOUR

    def skips(**run):
        return rig.attempt(dag, "gate", dialect=dialect, **run).skips

    assert skips(**scheduled(fired - width, fired)) == ()
    assert skips(**scheduled(fired - DAY - width, fired - DAY)) == ("b",)
    assert skips(date=FRIDAY) == ()
