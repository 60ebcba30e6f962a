"""What the API reads of DAGs: each listing with its filters and orders, under Airflow's names."""

from dataclasses import replace
from datetime import datetime
from typing import Literal

import asyncpg

from slipstream.core.states import RunState
from slipstream.core.versions import MOVING_START
from slipstream.store.postgres.db import Db
from slipstream.store.reads.list_queries import Filter, Listing, Scope, bundled, like, patterns, ranges

WarningType = Literal["asset conflict", "non-existent pool", "runtime varying value"]
VERSION = "dag_version.number AS version_number, dag_version.created_at AS version_created_at"
_HAS_IMPORT_ERROR = """
    EXISTS (SELECT FROM import_error e
    WHERE e.file = dag.file AND coalesce(e.dag_id, dag.dag_id) = dag.dag_id)
"""
_LAST_RUN = "(SELECT {} FROM run WHERE run.dag_id = dag.dag_id ORDER BY date DESC, id DESC LIMIT 1)"
_MISSING_POOLS = "SELECT unnest(pools) EXCEPT SELECT name FROM pool"
_WITHOUT_KIND = "substring(key FROM ':(.*)')"
_OF_ONE_RUN = ranges(datetime, dag_run_start_date="started_at", dag_run_end_date="ended_at") | {
    "dag_run_state": Filter(list[RunState], "state = ANY($)")
}

DAGS = Listing(
    columns=f"""
        dag.*, {_HAS_IMPORT_ERROR} AS has_import_errors, ARRAY({_MISSING_POOLS} ORDER BY 1) AS missing_pools
    """,
    source="dag",
    filters=patterns(dag_id="dag.dag_id", dag_display_name="display_name")
    | bundled()
    | _OF_ONE_RUN
    | {
        "dag_id": Filter(str, "dag.dag_id = $"),
        "dag_ids": Filter(list[str], "dag.dag_id = ANY($)"),
        "tags": Filter(list[str], "tags && $"),
        "all_tags": Filter(list[str], "tags @> $"),
        "owners": Filter(list[str], "owners && $"),
        "paused": Filter(bool, "is_paused = $"),
        "exclude_stale": Filter(bool, "NOT (is_stale AND $)"),
        "has_import_errors": Filter(bool, f"{_HAS_IMPORT_ERROR} = $"),
        "last_dag_run_state": Filter(RunState, f"{_LAST_RUN.format('state')} = $"),
        "has_asset_schedule": Filter(bool, "(asset_keys <> '{}') = $"),
        "asset_dependency": Filter(
            str,
            f"EXISTS (SELECT FROM unnest(asset_keys) key WHERE {like(_WITHOUT_KIND).sql})",
        ),
        "is_favorite": Filter(bool, "NOT $"),
    },
    scopes=[Scope(frozenset(_OF_ONE_RUN), "EXISTS (SELECT FROM run WHERE run.dag_id = dag.dag_id AND {})")],
    orders={
        "dag_id": "dag.dag_id",
        "dag_display_name": "display_name",
        "next_dagrun": "next_run_after",
        "state": _LAST_RUN.format("state"),
        "start_date": _LAST_RUN.format("started_at"),
        "last_run_state": _LAST_RUN.format("state"),
        "last_run_start_date": _LAST_RUN.format("started_at"),
    },
    identity="dag.dag_id",
)

DAG_DETAILS = replace(
    DAGS,
    columns=f"""
        {DAGS.columns}, {VERSION},
        (SELECT count(*) FROM run WHERE run.dag_id = dag.dag_id AND state = 'running') AS active_runs
    """,
    details="JOIN dag_version ON dag_version.id = dag.version",
)

TAGS = Listing(
    columns="name",
    source="(SELECT DISTINCT unnest(tags) AS name FROM dag WHERE NOT is_stale) tag",
    filters=patterns(tag_name="name"),
    orders={"name": "name"},
    identity="name",
)

WARNINGS = Listing(
    columns="dag_id, display_name, parsed_at, kind, pool",
    source=f"""
        dag JOIN LATERAL (
            SELECT 'non-existent pool' AS kind, * FROM ({_MISSING_POOLS}) missing(pool)
            UNION ALL SELECT 'runtime varying value', NULL WHERE strpos(spec, '{MOVING_START}') > 0
        ) warning ON NOT is_stale
    """,
    filters={"dag_id": Filter(str, "dag_id = $"), "warning_type": Filter(WarningType, "kind = $")},
    orders={"dag_id": "dag_id", "warning_type": "kind", "message": "pool", "timestamp": "parsed_at"},
    identity="(dag_id, kind, pool)",
)

VERSIONS = Listing(
    columns=f"dag_version.id AS version, dag.dag_id, dag.display_name, {VERSION}",
    source="dag_version JOIN dag ON dag.dag_id = dag_version.dag_id",
    filters=bundled()
    | {"dag_id": Filter(str, "dag_version.dag_id = $"), "version_number": Filter(int, "number = $")},
    orders={
        "id": "dag_version.id",
        "version_number": "number",
        "created_at": "created_at",
        "bundle_name": "dag_version.id",
        "bundle_version": "dag_version.id",
    },
    identity="dag_version.id",
)

IMPORT_ERRORS = Listing(
    columns="*",
    source="import_error",
    filters=patterns(filename="file")
    | bundled()
    | {"id": Filter(int, "id = $"), "filename": Filter(str, "file = $")},
    orders={
        "id": "id",
        "import_error_id": "id",
        "timestamp": "at",
        "filename": "file",
        "stacktrace": "cause",  # the traceback is encrypted
    },
    identity="id",
)

DROPPED_TICKS = Listing(
    columns="*",
    source="dropped_ticks",
    filters={"dag_id": Filter(str, "dag_id = $")},
    orders={"id": "id", "first": "first"},
    identity="id",
)


async def run_counts(db: Db, dag_ids: list[str] | None) -> list[asyncpg.Record]:
    counts = ", ".join(f"count(*) FILTER (WHERE state = '{state}') AS {state}" for state in RunState)
    return await db.fetch(
        f"""
        SELECT dag_id, display_name, counts.*
        FROM dag, LATERAL (SELECT {counts} FROM run WHERE run.dag_id = dag.dag_id) counts
        WHERE $1::text[] IS NULL OR dag_id = ANY($1) ORDER BY dag_id
        """,
        dag_ids,
    )
