"""The routes that return a DAG's tasks and edges, or a run's progress, each in one compact response."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal, TypedDict, cast

import asyncpg
from msgspec import Meta
from orjson import Fragment

from slipstream.actions.rerun import find_run
from slipstream.api.dags.definitions import find_version
from slipstream.api.framework.http import Name
from slipstream.api.framework.paths import DAG, RUN
from slipstream.api.framework.routing import Routes
from slipstream.api.runs.summaries import combined_state
from slipstream.core.access import Action
from slipstream.core.dag.spec import DagSpec
from slipstream.core.states import FINISHED, TaskState
from slipstream.services.context import Context
from slipstream.store.reads import progress
from slipstream.store.tables import dags

routes = Routes()


class StructureTask(TypedDict):
    task_id: str
    name: str
    operator: str
    group_id: str | None
    is_mapped: bool
    role: Literal["setup", "teardown"] | None
    downstream: tuple[str, ...]
    edge_labels: dict[str, str]


class StructureGroup(TypedDict):
    group_id: str
    name: str
    parent: str | None
    tooltip: str


class Structure(TypedDict):
    tasks: list[StructureTask]
    groups: list[StructureGroup]


def _structure(spec: DagSpec) -> Structure:
    return {
        "tasks": [
            {
                "task_id": task.task_id,
                "name": task.display_name or task.task_id.removeprefix(f"{task.group or ''}."),
                "operator": task.operator,
                "group_id": task.group,
                "is_mapped": task.expansion is not None,
                "role": task.role,
                "downstream": task.downstream,
                "edge_labels": task.edge_labels,
            }
            for task in spec.tasks
        ],
        "groups": [
            {
                "group_id": group.group_id,
                "name": group.display_name or group.group_id.removeprefix(f"{group.parent or ''}."),
                "parent": group.parent,
                "tooltip": group.tooltip,
            }
            for group in spec.groups
        ],
    }


@routes.get(DAG + "/structure", Action.READ_DAGS)
async def get_structure(context: Context, dag_id: str, version_number: int | None = None) -> Structure:
    """The tasks, upstream first, with their edges and groups. A `name` leaves out its group's prefix."""
    pool = context.database.api
    if version_number is None:
        version = (await dags.get_dag(pool, dag_id)).version
    else:
        version = (await find_version(context, dag_id, version_number))["version"]
    return await asyncio.to_thread(_structure, (await context.versions.get(pool, version)).spec)


class TaskProgress(TypedDict):
    id: str
    state: TaskState | None
    counts: dict[str, int]
    mapped: int
    start_date: datetime | None
    end_date: datetime | None


class RunProgress(TypedDict):
    tasks: list[TaskProgress]
    groups: list[TaskProgress]


def _summed(name: str, rows: Sequence[asyncpg.Record]) -> TaskProgress:
    counts: Counter[str] = Counter()
    for row in rows:
        counts[row["state"] or "none"] += row["count"]
    ends = [row["ended_at"] for row in rows if row["ended_at"]]
    is_over = all(row["state"] in FINISHED for row in rows)
    return {
        "id": name,
        "state": combined_state(row["state"] for row in rows),
        "counts": counts,
        "mapped": sum(row["mapped"] for row in rows),
        "start_date": min((row["started_at"] for row in rows if row["started_at"]), default=None),
        "end_date": max(ends, default=None) if is_over else None,
    }


def _run_progress(spec: DagSpec, rows: Sequence[asyncpg.Record]) -> RunProgress:
    group_of = {task.task_id: task.group for task in spec.tasks}
    parent_of = {group.group_id: group.parent for group in spec.groups}
    tasks, groups = defaultdict(list), defaultdict(list)
    for row in rows:
        tasks[row["task_id"]].append(row)
        group = group_of.get(row["task_id"])
        while group is not None:
            groups[group].append(row)
            group = parent_of[group]
    return {
        "tasks": [_summed(*task) for task in tasks.items()],
        "groups": [_summed(*group) for group in groups.items()],
    }


@routes.get(RUN + "/progress", Action.READ_DAGS)
async def get_progress(context: Context, dag_id: str, dag_run_id: str) -> RunProgress:
    """For each task and group: its instances' combined state, `counts` by state, and number `mapped`."""
    pool = context.database.api
    run = await find_run(pool, dag_id, dag_run_id)
    spec = (await context.versions.get(pool, run.version)).spec
    return await asyncio.to_thread(_run_progress, spec, await progress.tallies(pool, run.key))


class TimelineTry(TypedDict):
    try_number: int
    state: TaskState
    start: float
    end: float | None


class TimelineInstance(TypedDict):
    task_id: str
    task_display_name: str
    map_index: int
    rendered_map_index: str | None
    state: TaskState | None
    tries: list[TimelineTry]


class RunTimeline(TypedDict):
    task_instances: list[TimelineInstance]
    total_entries: int


@routes.get(RUN + "/timeline", Action.READ_DAGS)
async def get_timeline(
    context: Context,
    dag_id: str,
    dag_run_id: str,
    search: Name = "",
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 20_000,
) -> RunTimeline:
    """The task instances in order of first start, with their tries' times in seconds since 1970."""
    run = await find_run(context.database.api, dag_id, dag_run_id)
    text, total = await progress.timeline(context.database.api, run.key, search, limit)
    return {"task_instances": cast(list[TimelineInstance], Fragment(text)), "total_entries": total}
