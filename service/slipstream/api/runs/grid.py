"""The grid and duration routes: a DAG's runs side by side, with their tasks' states and durations."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, TypedDict

import asyncpg
from msgspec import Meta

from slipstream.api.framework.http import Int64, Name
from slipstream.api.framework.paging import Counted
from slipstream.api.framework.paths import DAG, check_exists
from slipstream.api.framework.routing import Routes
from slipstream.api.monitoring.overview import RunSummary
from slipstream.api.runs.grid_rows import LETTERS, Columns, GridRow, rows_of
from slipstream.api.runs.schemas import times_of
from slipstream.core.access import Action
from slipstream.core.dag.spec import DagSpec
from slipstream.core.states import ENDED, RunState, RunType, TaskState
from slipstream.services.context import Context
from slipstream.store.reads import grid
from slipstream.store.tables import dags

routes = Routes()
RECENT_RUNS = 5
_UpToAHundred = Annotated[int, Meta(ge=1, le=100)]


class DatedRun(RunSummary):
    run_type: RunType
    date: datetime
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    version_number: int


def _show_run(row: asyncpg.Record) -> DatedRun:
    return {
        "dag_run_id": row["run_id"],
        "state": row["state"],
        "run_type": row["run_type"],
        "date": row["date"],
        "run_after": row["run_after"],
        "data_interval_start": row["interval_start"],
        "data_interval_end": row["interval_end"],
        "version_number": row["version_number"],
        **times_of(row),
    }


class GridRun(DatedRun):
    cells: str | None


class Grid(TypedDict):
    layout: str
    rows: list[GridRow] | None
    letters: dict[str, TaskState | None]
    runs: list[GridRun]
    has_older: bool


@routes.get(DAG + "/grid", Action.READ_DAGS)
async def get_grid(
    context: Context,
    dag_id: str,
    limit: _UpToAHundred = 50,
    offset: Int64 = 0,
    state: RunState | None = None,
    layout: str | None = None,
    changed: list[str] | None = None,
) -> Grid:
    """The last runs, oldest first. A run's `cells` has one of the `letters` for each of the `rows`, or a dot
    where it lacks the task. To catch up, pass the last answer's `layout` and the ids of the runs that have
    `changed`: while the layout holds, `rows` and the other runs' `cells` are null."""
    db = context.database.api
    dag = await dags.get_dag(db, dag_id)
    found = await grid.newest_runs(db, dag_id, [state] if state else list(RunState), limit + 1, offset)
    runs = found[:limit][::-1]
    keys = [dag.version, *sorted({run["version"] for run in runs} - {dag.version}, reverse=True)]
    new_layout = "-".join(map(str, keys))
    is_known = layout == new_layout
    wanted = [run["id"] for run in runs if not is_known or changed is None or run["run_id"] in changed]
    versions = await context.versions.get_many(db, keys)
    states = await grid.tasks_by_state(db, wanted)
    rows, cells = await asyncio.to_thread(
        _lay_out, [versions[key].spec for key in keys], {key: states.get(key, {}) for key in wanted}
    )
    return {
        "layout": new_layout,
        "rows": None if is_known else rows,
        "letters": {letter: meaning for meaning, letter in LETTERS.items()},
        "runs": [{**_show_run(run), "cells": cells.get(run["id"])} for run in runs],
        "has_older": len(found) > limit,
    }


def _lay_out(
    specs: Sequence[DagSpec], states: Mapping[int, Mapping[TaskState | None, str]]
) -> tuple[list[GridRow], dict[int, str]]:
    rows = rows_of(specs)
    columns = Columns(rows)
    return rows, {
        run: columns.of({state: joined.split(grid.SEPARATOR) for state, joined in tasks.items()})
        for run, tasks in states.items()
    }


class TaskDurations(TypedDict):
    task_id: str
    median: float
    recent_median: float | None
    seconds: list[float | None]
    failed_in: list[int]


class Durations(Counted):
    runs: list[DatedRun]
    tasks: list[TaskDurations]


@routes.get(DAG + "/durations", Action.READ_DAGS)
async def get_durations(
    context: Context,
    dag_id: str,
    runs: _UpToAHundred = 50,
    search: Name = "",
    order_by: grid.DurationOrder = "median",
    limit: _UpToAHundred = 50,
    offset: Int64 = 0,
) -> Durations:
    """The last runs that have ended, oldest first, and a page of their tasks, slowest first. `seconds` and
    `failed_in` go by position in `runs`. `growth` is `recent_median` (of five runs) less `median`."""
    db = context.database.api
    await check_exists(context, dag_id)
    ended = (await grid.newest_runs(db, dag_id, ENDED, runs))[::-1]
    keys = [run["id"] for run in ended]
    rows = await grid.task_durations(
        db, keys, keys[-RECENT_RUNS:], search=search, order=order_by, limit=limit, offset=offset
    )

    def show(row: asyncpg.Record) -> TaskDurations:
        seconds, failed = (dict(zip(row["runs"], row[name], strict=True)) for name in ("seconds", "failed"))
        return {
            "task_id": row["task_id"],
            "median": row["median"],
            "recent_median": row["recent_median"],
            "seconds": [seconds.get(key) for key in keys],
            "failed_in": [position for position, key in enumerate(keys) if failed.get(key)],
        }

    return {
        "runs": list(map(_show_run, ended)),
        "tasks": list(map(show, rows)),
        "total_entries": rows[0]["total"] if rows else 0,
    }
