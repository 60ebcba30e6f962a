"""What the API reads of runs: each listing with its filters and orders, under Airflow's names."""

from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from slipstream.core.states import RunState, RunType, TaskState
from slipstream.store.reads.dag_listings import VERSION
from slipstream.store.reads.list_queries import Filter, Listing, Scope, Tally, bundled, like, patterns, ranges

_OF_RUN = {"dag_id": Filter(str, "run.dag_id = $"), "dag_run_id": Filter(str, "run.run_id = $")}
_RUN_DATES = {"logical_date": "run.logical_date", "run_after": "run.run_after"}
_ABOUT_RUN = (
    _OF_RUN
    | ranges(datetime, **_RUN_DATES)
    | patterns(dag_id="run.dag_id", run_id="run.run_id")
    | {
        "dag_ids": Filter(list[str], "run.dag_id = ANY($)"),
        "dag_run_ids": Filter(list[str], "run.run_id = ANY($)"),
    }
)
_RUN_ORDERS = _RUN_DATES | {
    "dag_id": "run.dag_id",
    "run_id": "run.run_id",
    "dag_run_id": "run.run_id",
    "data_interval_start": "run.interval_start",
    "data_interval_end": "run.interval_end",
}
_VERSION = f"run.version, {VERSION}"
_RUN_DETAILS = "JOIN dag ON dag.dag_id = run.dag_id JOIN dag_version ON dag_version.id = run.version"
_VERSION_NUMBER = Filter(list[int], "run.version IN (SELECT id FROM dag_version WHERE number = ANY($))")
_RUN_DURATION = "date_part('epoch', run.ended_at - run.started_at)"
_RUN_UPDATED = "greatest(run.queued_at, run.started_at, run.ended_at)"
RUN_RANGES = ranges(datetime, **_RUN_DATES, start_date="run.started_at", end_date="run.ended_at") | ranges(
    float, duration=_RUN_DURATION
)
_CONSUMED = """
    EXISTS (SELECT FROM asset_delivery JOIN asset_event ON asset_event.id = event
    WHERE asset_delivery.run = run.id AND ({}))
"""

RUNS = Listing(
    columns=f"run.*, dag.display_name, dag.is_paused, {_VERSION}",
    source="run",
    details=_RUN_DETAILS,
    filters=_ABOUT_RUN
    | RUN_RANGES
    | ranges(datetime, updated_at=_RUN_UPDATED, date="run.date")
    | ranges(int, priority="run.priority")
    | patterns(triggering_user_name="run.created_by")
    | bundled()
    | {
        "id": Filter(int, "run.id = $"),
        "state": Filter(list[RunState], "run.state = ANY($)"),
        "run_type": Filter(list[RunType], "run.run_type = ANY($)"),
        "dag_version": _VERSION_NUMBER,
        "concurrency_key": Filter(str, "run.concurrency_key = $"),
        "excluded_ids": Filter(list[int], "run.id <> ALL($)"),
        "conf_contains": Filter(str, "strpos(run.conf, $) > 0"),
        "consuming_asset_pattern": Filter(str, _CONSUMED.format(like("(name || ' ' || uri)").sql)),
    },
    orders=_RUN_ORDERS
    | {
        "id": "run.id",
        "state": "run.state",
        "run_type": "run.run_type",
        "priority": "run.priority",
        "start_date": "run.started_at",
        "end_date": "run.ended_at",
        "duration": _RUN_DURATION,
        "updated_at": _RUN_UPDATED,
    },
    identity="run.id",
    has_cursors=True,
)
CONFS = replace(RUNS, columns="run.id, run.conf", details="")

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
_INSTANCE_UPDATED = "greatest(run.queued_at, ti.started_at, ti.ended_at)"
_MAP_LABEL = "coalesce(ti.map_label, nullif(ti.map_index, -1)::text)"
_OF_INSTANCE_ALONE = (
    ranges(datetime, start_date="ti.started_at", end_date="ti.ended_at")
    | ranges(float, duration=_INSTANCE_DURATION)
    | patterns(rendered_map_index=_MAP_LABEL)
    | {
        "id": Filter(list[int], "ti.id = ANY($)"),
        "task_id": _OF_INSTANCE["task_id"],
        "task_ids": Filter(list[str], "ti.task_id = ANY($)"),
        "map_index": Filter(list[int], "ti.map_index = ANY($)"),
        "state": Filter(list[_ANY_STATE], "coalesce(ti.state, 'none') = ANY($)"),
        "try_number": Filter(list[int], "ti.try_number = ANY($)"),
    }
)
_OF_TASK = patterns(
    task_display_name="task.display_name", pool_name="pool", queue_name="queue", operator_name="operator"
) | {
    "pool": Filter(list[str], "pool = ANY($)"),
    "queue": Filter(list[str], "queue = ANY($)"),
    "executor": Filter(list[str], "task.executor = ANY($) OR initcap(task.executor) || 'Executor' = ANY($)"),
    "operator": Filter(list[str], "operator = ANY($) OR class_name = ANY($)"),
    "task_group_id": Filter(str, "group_id = $ OR group_id ^@ ($ || '.')"),
}
_TASK = "FROM version_task task WHERE task.version = run.version AND task.task_id = ti.task_id"

INSTANCES = Listing(
    columns=f"ti.*, {_ABOUT_INSTANCE}",
    source="task_instance ti JOIN run ON run.id = ti.run",
    details=_RUN_DETAILS,
    filters=_ABOUT_RUN
    | _OF_INSTANCE_ALONE
    | _OF_TASK
    | ranges(datetime, updated_at=_INSTANCE_UPDATED)
    | {"dag_run_state": RUNS.filters["state"]}
    | {"version_number": _VERSION_NUMBER},
    scopes=[Scope(frozenset(_OF_TASK), f"EXISTS (SELECT {_TASK} AND {{}})")],
    orders=_RUN_ORDERS
    | {
        "id": "ti.id",
        "task_id": "ti.task_id",
        "state": "ti.state",
        "map_index": "ti.map_index",
        "rendered_map_index": _MAP_LABEL,
        "try_number": "ti.try_number",
        "start_date": "ti.started_at",
        "end_date": "ti.ended_at",
        "duration": _INSTANCE_DURATION,
        "operator": f"(SELECT class_name {_TASK})",
    },
    identity="ti.id",
    tallies=[
        Tally(frozenset({*_ABOUT_RUN, "version_number"}), "SELECT sum(instances) FROM run"),
        Tally(frozenset(_OF_INSTANCE_ALONE), "SELECT count(*) FROM task_instance ti"),
    ],
    has_cursors=True,
)

TRIES = Listing(
    columns=f"""
        ti.id, ti.max_tries, ti.note, attempt.log::text, attempt.try_number, attempt.error,
        coalesce(attempt.state, CASE attempt.home WHEN '' THEN 'queued' ELSE 'running' END) AS state,
        attempt.started_at,
        CASE WHEN attempt.try_number < ti.try_number OR ti.resume IS NULL
            THEN attempt.ended_at END AS ended_at,
        NULL AS retry_at, NULL AS overruled, NULL AS wait, NULL AS rendered, ti.map_label,
        ti.cut_short AND attempt.try_number = ti.try_number AS cut_short,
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
    | _ABOUT_RUN
    | patterns(
        xcom_key="xcom.key",
        task_id="ti.task_id",
        dag_display_name="(SELECT display_name FROM dag WHERE dag.dag_id = run.dag_id)",
    )
    | {"xcom_key": Filter(str, "xcom.key = $"), "map_index_filter": _OF_INSTANCE["map_index"]},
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
    | _ABOUT_RUN
    | patterns(task_id="ti.task_id")
    | ranges(datetime, created_at="asked_at")
    | {
        "state": INSTANCES.filters["state"],
        "response_received": Filter(bool, "(answer IS NOT NULL) = $"),
    },
    orders=_RUN_ORDERS | {"created_at": "asked_at"},
    identity="ti.id",
)
