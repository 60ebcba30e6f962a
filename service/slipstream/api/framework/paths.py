"""The paths of runs and task instances, and finding what they name."""

from typing import Any

import asyncpg
from msgspec import Struct
from msgspec.structs import asdict

from slipstream.actions.rerun import find_run, no_such_task
from slipstream.api.framework.http import Int32
from slipstream.api.framework.routing import ALL
from slipstream.common.errors import NotFoundError
from slipstream.services.context import Context
from slipstream.store.reads import listings
from slipstream.store.tables import dags

DAG = "/api/v2/dags/{dag_id}"
RUN = DAG + "/dagRuns/{dag_run_id}"
INSTANCE = RUN + "/taskInstances/{task_id}"
MAP_INDEX = r"/{map_index:-?\d+}"


class RunPath(Struct):
    dag_id: str
    dag_run_id: str

    @property
    def filters(self) -> dict[str, Any]:
        return asdict(self)


class InstancePath(RunPath):
    task_id: str
    map_index: Int32 = -1


async def check_exists(context: Context, dag_id: str, run_id: str = ALL) -> None:
    """Raises NotFoundError unless the DAG and the run in a list's path exist. `~` matches all."""
    if ALL not in (dag_id, run_id):
        await find_run(context.database.api, dag_id, run_id)
    elif dag_id != ALL:
        await dags.get_dag(context.database.api, dag_id)


async def find_instance(context: Context, path: InstancePath, *, any_index: bool = False) -> asyncpg.Record:
    """Finds the task instance that the path names, as a row of `listings.INSTANCES`."""
    pool, filters = context.database.api, path.filters | {"map_index": [path.map_index]}
    if any_index:
        del filters["map_index"]
    for row in await listings.INSTANCES.rows(pool, filters, limit=1):
        return row
    run = await find_run(pool, path.dag_id, path.dag_run_id)
    tasks = (await context.versions.get(pool, run.version)).graph.tasks
    if path.task_id not in tasks:
        raise no_such_task(f"the run {run.run_id}", path.task_id, tasks)
    index = "" if any_index else f" with map_index {path.map_index}"
    raise NotFoundError(f"the run {run.run_id} has no task {path.task_id!r}{index}")
