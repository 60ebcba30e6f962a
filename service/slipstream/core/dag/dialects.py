"""Lists where Airflow 2 and 3 behave differently, and chooses which of them a DAG follows."""

from collections.abc import Set
from enum import StrEnum

from msgspec import Struct


class Dialect(StrEnum):
    AIRFLOW2 = "airflow2"
    AIRFLOW3 = "airflow3"
    NATIVE = "native"


class DialectDefaults(Struct, frozen=True, kw_only=True):
    """Everything that a dialect decides."""

    schedules_intervals: bool  # a cron or timedelta run covers the period that has just ended
    daily_by_default: bool
    catchup_by_default: bool
    names_runs_by_logical_date: bool  # otherwise by the time at which they start
    asset_run_type: str  # `dag_run.run_type` of a run that an asset event started
    task_run_type: str  # and of one that a task triggered
    undated_runs: bool
    task_limit_spans_runs: bool  # max_active_tasks counts all of a DAG's runs together
    counts_deferred_instances: bool  # against max_active_tis_per_dag and max_active_tis_per_dagrun
    xcom_pull_searches_run: bool  # with no task_ids it looks at every task, and omits missing values
    gathers_nothing_as_list: bool  # the output of a mapped task with no values; otherwise it is None
    # The context lists execution_date and the related names. Otherwise they are given only on request.
    lists_old_context_names: bool
    date_variable: str  # the environment variable that holds the logical date
    task_params_are_contexts: bool  # else a running operator's `params` take only declared keys from the conf
    task_can_cancel_retries: bool  # by setting its operator's `retries` to 0 while it runs
    termination_is_final: bool  # a task that raises AirflowTaskTerminated is not retried
    # As `ti`, the instance that last failed, succeeded or was running. Otherwise the DAG's last task.
    gives_dag_callback_its_cause: bool
    exit_zero_succeeds: bool  # sys.exit(0) in a task
    runs_hooks_beside_overrides: bool  # pre_execute= and post_execute=, when a subclass has its own
    pushes_before_post_execute: bool
    stores_skipping_choice: bool  # a task that skips others still has a return value
    ignores_first_past_by_default: bool  # a new depends_on_past task need not have run before
    pushes_triggered_date: bool  # TriggerDagRunOperator's trigger_logical_date_iso
    existing_run_is_final: bool  # TriggerDagRunOperator does not retry when the run already exists
    rejoins_triggered_run: bool  # TriggerDagRunOperator's default for `durable`
    deferred_sensors_time_out: bool  # like other sensors: after `timeout`, and with no retry
    sensor_timeout_spans_tries: bool  # in reschedule mode; otherwise it starts again at each retry
    connects_with_psycopg2: bool  # PostgresHook; otherwise with psycopg 3


def _like_airflow2(*, eager: bool) -> DialectDefaults:
    return DialectDefaults(
        schedules_intervals=True,
        daily_by_default=eager,
        catchup_by_default=eager,
        names_runs_by_logical_date=True,
        asset_run_type="dataset_triggered" if eager else "asset_triggered",
        task_run_type="manual",
        undated_runs=False,
        task_limit_spans_runs=True,
        counts_deferred_instances=False,
        xcom_pull_searches_run=True,
        gathers_nothing_as_list=False,
        lists_old_context_names=True,
        date_variable="AIRFLOW_CTX_EXECUTION_DATE",
        task_params_are_contexts=True,
        task_can_cancel_retries=True,
        termination_is_final=False,
        gives_dag_callback_its_cause=False,
        exit_zero_succeeds=True,
        runs_hooks_beside_overrides=False,
        pushes_before_post_execute=True,
        stores_skipping_choice=True,
        ignores_first_past_by_default=True,
        pushes_triggered_date=True,
        existing_run_is_final=False,
        rejoins_triggered_run=False,
        deferred_sensors_time_out=False,
        sensor_timeout_spans_tries=True,
        connects_with_psycopg2=True,
    )


DIALECT_DEFAULTS = {
    Dialect.AIRFLOW2: _like_airflow2(eager=True),
    Dialect.NATIVE: _like_airflow2(eager=False),
    Dialect.AIRFLOW3: DialectDefaults(
        schedules_intervals=False,
        daily_by_default=False,
        catchup_by_default=False,
        names_runs_by_logical_date=False,
        asset_run_type="asset_triggered",
        task_run_type="operator_triggered",
        undated_runs=True,
        task_limit_spans_runs=False,
        counts_deferred_instances=True,
        xcom_pull_searches_run=False,
        gathers_nothing_as_list=True,
        lists_old_context_names=False,
        date_variable="AIRFLOW_CTX_LOGICAL_DATE",
        task_params_are_contexts=False,
        task_can_cancel_retries=False,
        termination_is_final=True,
        gives_dag_callback_its_cause=True,
        exit_zero_succeeds=False,
        runs_hooks_beside_overrides=True,
        pushes_before_post_execute=False,
        stores_skipping_choice=False,
        ignores_first_past_by_default=False,
        pushes_triggered_date=False,
        existing_run_is_final=True,
        rejoins_triggered_run=True,
        deferred_sensors_time_out=True,
        sensor_timeout_spans_tries=False,
        connects_with_psycopg2=False,
    ),
}


class Choice(Struct, frozen=True):
    dialect: Dialect
    reason: str  # completes "because ...", as in "it imports airflow.sdk"
    doubtful: bool = False


def choose(
    *, own: Choice | None, setting: Dialect | None, before: Dialect | None, folder: Set[Dialect]
) -> Choice:
    """Pick a DAG's dialect. `folder` holds the Airflow versions that the other files show."""
    if own:
        return own
    if setting:
        return Choice(setting, "the dialect setting says so")
    if before:
        return Choice(before, "it had this dialect before")
    if len(folder) > 1:
        return Choice(Dialect.AIRFLOW2, "its file shows no Airflow version and the folder shows both", True)
    if folder:
        return Choice(next(iter(folder)), "the other files in the folder show it")
    return Choice(Dialect.AIRFLOW2, "nothing in the folder shows an Airflow version")
