"""Branching on the calendar. The runs' logical date is Sunday, 10 March 2024, at 06:30 UTC."""

import pytest

SOURCE = """
    from datetime import datetime, time
    import pendulum
    from airflow import DAG
    from airflow.operators.datetime import BranchDateTimeOperator as ByTime
    from airflow.operators.smooth import SmoothOperator
    from airflow.operators.weekday import BranchDayOfWeekOperator as ByDay
    from airflow.utils.weekday import WeekDay

    with DAG("d", start_date=pendulum.datetime(2024, 1, 1, tz="Europe/Berlin")):
        choice = %s, task_id="t", follow_task_ids_if_true="yes", follow_task_ids_if_false="no")
        choice >> [SmoothOperator(task_id="yes"), SmoothOperator(task_id="no")]
"""


@pytest.mark.parametrize(
    ("call", "skipped"),
    [
        ("ByDay(week_day='sunday', use_task_logical_date=True", "no"),
        ("ByDay(week_day={WeekDay.MONDAY, 'Friday'}, use_task_execution_day=True", "yes"),
        ("ByDay(week_day=list(WeekDay)", "no"),
        ("ByTime(target_lower=time(7), target_upper=time(7, 30), use_task_logical_date=True", "no"),
        ("ByTime(target_lower=time(6), target_upper=time(7), use_task_logical_date=True", "yes"),
        ("ByTime(target_lower=time(7), target_upper=time(1), use_task_logical_date=True", "no"),
        ("ByTime(target_lower=None, target_upper=datetime(2024, 3, 11)", "yes"),
    ],
)
def test_the_calendar_chooses_a_branch(rig, call, skipped):
    assert rig.attempt(*rig.load(SOURCE % call), "t").skips == (skipped,)


def test_a_misspelt_day_is_refused(rig):
    with pytest.raises(AttributeError, match="'Sundy' is not a WeekDay"):
        rig.load(SOURCE % "ByDay(week_day='Sundy'")
