"""What the API reads: each listing with the filters and orders that it offers, under Airflow's names."""

from datetime import datetime
from typing import Any, Literal

from slipstream.core.states import RunState, RunType, TaskState
from slipstream.store.querying import Filter, Listing, like, ranges

_HAS_IMPORT_ERROR = """
    EXISTS (SELECT FROM import_error e
    WHERE e.file = dag.file AND coalesce(e.dag_id, dag.dag_id) = dag.dag_id)
"""
_LAST_RUN = "(SELECT {} FROM run WHERE run.dag_id = dag.dag_id ORDER BY date DESC, id DESC LIMIT 1)"

DAGS = Listing(
    columns=f"""
        dag.*, {_HAS_IMPORT_ERROR} AS has_import_errors,
        ARRAY(SELECT unnest(pools) EXCEPT SELECT name FROM pool ORDER BY 1) AS missing_pools
    """,
    source="dag",
    filters={
        "dag_id": Filter(str, "dag_id = $"),
        "dag_id_pattern": like("dag_id"),
        "dag_display_name_pattern": like("display_name"),
        "tags": Filter(list[str], "tags && $"),
        "all_tags": Filter(list[str], "tags @> $"),
        "owners": Filter(list[str], "owners && $"),
        "paused": Filter(bool, "is_paused = $"),
        "exclude_stale": Filter(bool, "NOT (is_stale AND $)"),
        "has_import_errors": Filter(bool, f"{_HAS_IMPORT_ERROR} = $"),
        "last_dag_run_state": Filter(RunState, f"{_LAST_RUN.format('state')} = $"),
    },
    orders={
        "dag_id": "dag_id",
        "dag_display_name": "display_name",
        "next_dagrun": "next_run_after",
        "last_run_state": _LAST_RUN.format("state"),
        "last_run_start_date": _LAST_RUN.format("started_at"),
    },
    identity="dag_id",
)

IMPORT_ERRORS = Listing(
    columns="*",
    source="import_error",
    filters={
        "id": Filter(int, "id = $"),
        "filename": Filter(str, "file = $"),
        "filename_pattern": like("file"),
    },
    orders={"id": "id", "import_error_id": "id", "timestamp": "at", "filename": "file"},
    identity="id",
)

DROPPED_TICKS = Listing(
    columns="*",
    source="dropped_ticks",
    filters={"dag_id": Filter(str, "dag_id = $")},
    orders={"id": "id", "first": "first"},
    identity="id",
)

_OF_RUN = {"dag_id": Filter(str, "run.dag_id = $"), "dag_run_id": Filter(str, "run.run_id = $")}
_RUN_DATES = {"logical_date": "run.logical_date", "run_after": "run.run_after"}
_RUN_ORDERS = _RUN_DATES | {
    "dag_id": "run.dag_id",
    "run_id": "run.run_id",
    "dag_run_id": "run.run_id",
    "data_interval_start": "run.interval_start",
    "data_interval_end": "run.interval_end",
}
_VERSION = "run.version, dag_version.number AS version_number, dag_version.created_at AS version_created_at"
_RUN_DETAILS = "JOIN dag ON dag.dag_id = run.dag_id JOIN dag_version ON dag_version.id = run.version"
_RUN_DURATION = "date_part('epoch', run.ended_at - run.started_at)"

RUNS = Listing(
    columns=f"run.*, dag.display_name, dag.is_paused, {_VERSION}",
    source="run",
    details=_RUN_DETAILS,
    filters=_OF_RUN
    | ranges(datetime, **_RUN_DATES, start_date="run.started_at", end_date="run.ended_at")
    | ranges(float, duration=_RUN_DURATION)
    | {
        "id": Filter(int, "run.id = $"),
        "state": Filter(list[RunState], "run.state = ANY($)"),
        "run_type": Filter(list[RunType], "run.run_type = ANY($)"),
        "run_id_pattern": like("run.run_id"),
        "dag_id_pattern": like("run.dag_id"),
        "triggering_user_name_pattern": like("run.created_by"),
        "conf_contains": Filter(str, "strpos(run.conf, $) > 0"),
    },
    orders=_RUN_ORDERS
    | {
        "id": "run.id",
        "state": "run.state",
        "run_type": "run.run_type",
        "start_date": "run.started_at",
        "end_date": "run.ended_at",
        "duration": _RUN_DURATION,
        "updated_at": "greatest(run.queued_at, run.started_at, run.ended_at)",
    },
    identity="run.id",
)

_OF_INSTANCE = _OF_RUN | {
    "task_id": Filter(str, "ti.task_id = $"),
    "map_index": Filter(int, "ti.map_index = $"),
}
_ABOUT_INSTANCE = f"""
    ti.task_id, ti.map_index, run.dag_id, run.run_id, run.logical_date, run.run_after,
    dag.display_name, {_VERSION}
"""
_ANY_STATE: Any = Literal["none", *(state.value for state in TaskState)]
_INSTANCE_DURATION = "date_part('epoch', ti.ended_at - ti.started_at)"

INSTANCES = Listing(
    columns=f"ti.*, {_ABOUT_INSTANCE}",
    source="task_instance ti JOIN run ON run.id = ti.run",
    details=_RUN_DETAILS,
    filters=_OF_INSTANCE
    | ranges(datetime, **_RUN_DATES, start_date="ti.started_at", end_date="ti.ended_at")
    | ranges(float, duration=_INSTANCE_DURATION)
    | {
        "id": Filter(list[int], "ti.id = ANY($)"),
        "state": Filter(list[_ANY_STATE], "coalesce(ti.state, 'none') = ANY($)"),
        "try_number": Filter(list[int], "ti.try_number = ANY($)"),
        "task_display_name_pattern": like("ti.task_id"),
        "dag_id_pattern": like("run.dag_id"),
        "run_id_pattern": like("run.run_id"),
    },
    orders=_RUN_ORDERS
    | {
        "id": "ti.id",
        "task_id": "ti.task_id",
        "state": "ti.state",
        "map_index": "ti.map_index",
        "try_number": "ti.try_number",
        "start_date": "ti.started_at",
        "end_date": "ti.ended_at",
        "duration": _INSTANCE_DURATION,
    },
    identity="ti.id",
)

TRIES = Listing(
    columns=f"""
        ti.id, ti.max_tries, ti.note, attempt.log::text, attempt.try_number, attempt.error,
        coalesce(attempt.state, 'running') AS state, attempt.started_at,
        CASE WHEN attempt.try_number < ti.try_number OR ti.resume IS NULL
            THEN attempt.ended_at END AS ended_at,
        NULL AS retry_at, NULL AS overruled, NULL AS wait, NULL AS rendered, ti.map_label,
        {_ABOUT_INSTANCE.replace("run.version,", "attempt.version,")}
    """,
    source="attempt JOIN task_instance ti ON ti.id = attempt.instance JOIN run ON run.id = ti.run",
    details=_RUN_DETAILS.replace("run.version", "attempt.version"),
    filters=_OF_INSTANCE | {"try_number": Filter(int, "attempt.try_number = $")},
    orders={"try_number": "attempt.try_number"},
    identity="attempt.started_at",
)

XCOMS = Listing(
    columns=f"xcom.instance, xcom.key, xcom.at, {_ABOUT_INSTANCE}",
    source="xcom JOIN task_instance ti ON ti.id = xcom.instance JOIN run ON run.id = ti.run",
    details=_RUN_DETAILS,
    filters=_OF_INSTANCE
    | ranges(datetime, **_RUN_DATES)
    | {"xcom_key": Filter(str, "xcom.key = $"), "xcom_key_pattern": like("xcom.key")},
    orders=_RUN_ORDERS
    | {"key": "xcom.key", "task_id": "ti.task_id", "map_index": "ti.map_index", "timestamp": "xcom.at"},
    identity="(xcom.instance, xcom.key)",
)

BACKFILLS = Listing(
    columns="""
        backfill.*, dag.display_name, progress.*, (
            SELECT CASE
                WHEN bool_and(ti.state IS NULL OR ti.ended_at IS NOT NULL AND ti.state <> 'up_for_retry')
                THEN (array_agg(error ORDER BY date) FILTER (WHERE ti.state IS NULL AND error IS NOT NULL))[1]
            END
            FROM run JOIN task_instance ti ON ti.run = run.id
            WHERE run.backfill = backfill.id AND run.state = 'running'
        ) AS blocked
    """,
    source="backfill",
    details="""
        JOIN dag ON dag.dag_id = backfill.dag_id,
        LATERAL (
            SELECT count(*) FILTER (WHERE state = 'success') AS succeeded_so_far,
                count(*) FILTER (WHERE state = 'failed' AND started_at IS NOT NULL) AS failed_so_far,
                count(*) FILTER (WHERE state = 'running') AS running
            FROM run WHERE run.backfill = backfill.id AND NOT awaits_rerun
        ) progress
    """,
    filters={
        "id": Filter(int, "backfill.id = $"),
        "dag_id": Filter(str, "backfill.dag_id = $"),
        "active": Filter(bool, "(completed_at IS NULL) = $"),
    },
    orders={"id": "backfill.id", "created_at": "created_at", "from_date": "from_date"},
    identity="backfill.id",
)

QUESTIONS = Listing(
    columns=f"ti.*, asked, asked_at, answer, {_ABOUT_INSTANCE}",
    source="""
        question JOIN task_instance ti ON ti.id = question.instance AND ti.try_number = question.try_number
        JOIN run ON run.id = ti.run
    """,
    details=_RUN_DETAILS,
    filters=_OF_INSTANCE
    | {"state": INSTANCES.filters["state"], "response_received": Filter(bool, "(answer IS NOT NULL) = $")},
    orders=_RUN_ORDERS | {"created_at": "asked_at"},
    identity="ti.id",
)

POOLS = Listing(
    columns="*",
    source="pool",
    filters={"name": Filter(str, "name = $"), "pool_name_pattern": like("name")},
    orders={"id": "name", "name": "name", "pool": "name", "slots": "slots"},
    identity="name",
)
