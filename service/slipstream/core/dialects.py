"""Where Airflow 2 and 3 disagree, and how a DAG comes to follow one of them."""

from collections.abc import Set
from enum import StrEnum

from msgspec import Struct


class Dialect(StrEnum):
    AIRFLOW2 = "airflow2"
    AIRFLOW3 = "airflow3"
    NATIVE = "native"


class Habits(Struct, frozen=True, kw_only=True):
    """Everything that a dialect decides."""

    schedules_intervals: bool  # a cron or timedelta run covers the period that has just ended
    daily_by_default: bool
    catchup_by_default: bool
    names_runs_by_logical_date: bool  # otherwise by the time at which they start
    undated_runs: bool
    task_limit_spans_runs: bool  # max_active_tasks counts all of a DAG's runs together
    xcom_pull_searches_run: bool  # with no task_ids it looks at every task, and omits missing values
    min_one_success_is_strict: bool  # none_failed_min_one_success fails when nothing succeeded


def _like_airflow2(*, eager: bool) -> Habits:
    return Habits(
        schedules_intervals=True,
        daily_by_default=eager,
        catchup_by_default=eager,
        names_runs_by_logical_date=True,
        undated_runs=False,
        task_limit_spans_runs=True,
        xcom_pull_searches_run=True,
        min_one_success_is_strict=False,
    )


HABITS = {
    Dialect.AIRFLOW2: _like_airflow2(eager=True),
    Dialect.NATIVE: _like_airflow2(eager=False),
    Dialect.AIRFLOW3: Habits(
        schedules_intervals=False,
        daily_by_default=False,
        catchup_by_default=False,
        names_runs_by_logical_date=False,
        undated_runs=True,
        task_limit_spans_runs=False,
        xcom_pull_searches_run=False,
        min_one_success_is_strict=True,
    ),
}


class Choice(Struct, frozen=True):
    dialect: Dialect
    reason: str  # completes "because ...", as in "it imports airflow.sdk"
    doubtful: bool = False


def choose(
    *, own: Choice | None, setting: Dialect | None, before: Choice | None, folder: Set[Dialect]
) -> Choice:
    """Pick a DAG's dialect. `folder` holds the Airflow versions that the other files show."""
    if own:
        return own
    if setting:
        return Choice(setting, "the dialect setting says so")
    if before:
        return Choice(before.dialect, "it had this dialect before" if not before.doubtful else before.reason)
    if len(folder) > 1:
        return Choice(Dialect.AIRFLOW2, "its file shows no Airflow version and the folder shows both", True)
    if folder:
        return Choice(next(iter(folder)), "the other files in the folder show it")
    return Choice(Dialect.AIRFLOW2, "nothing in the folder shows an Airflow version")
