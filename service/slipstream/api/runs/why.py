"""Why a DAG, a run or a task is not running, and Airflow's list of a task's unmet dependencies."""

from typing import TypedDict

from slipstream.api.framework.http import Int32, Name, read_date
from slipstream.api.framework.paths import DAG, INSTANCE, MAP_INDEX, RUN
from slipstream.api.framework.routing import Routes
from slipstream.api.monitoring.monitor import STALE_AFTER
from slipstream.core.access import Action
from slipstream.core.reasons import Reason
from slipstream.services.context import Context
from slipstream.store.tables import dags
from slipstream.why import explain
from slipstream.why.explanation import Explanation, Subject

routes = Routes()

# The blockers of a task, each under Airflow's name for that dependency where it has one.
_DEPENDENCIES = {
    Reason.RUN_NOT_RUNNING: "Dagrun Running",
    Reason.PAUSED: "Dag Not Paused",
    Reason.UPSTREAM: "Trigger Rule",
    Reason.DEPENDS_ON_PAST: "Previous Dagrun State",
    Reason.WAIT_FOR_DOWNSTREAM: "Previous Dagrun State",
    Reason.RETRY_DELAY: "Not In Retry Period",
    Reason.SENSOR: "Ready To Reschedule",
    Reason.EXTERNAL: "External State",
    Reason.DEFERRED: "Trigger Fired",
    Reason.TRIGGER_LIMIT: "Trigger Fired",
    Reason.APPROVAL: "Answer Given",
    Reason.MAX_ACTIVE_TASKS: "Task Instance Slots Available",
    Reason.MAX_ACTIVE_TIS_PER_DAG: "Task Concurrency",
    Reason.MAX_ACTIVE_TIS_PER_DAGRUN: "Task Concurrency",
    Reason.POOL_MISSING: "Pool Slots Available",
    Reason.POOL_TOO_SMALL: "Pool Slots Available",
    Reason.POOL_FULL: "Pool Slots Available",
    Reason.POOL_RESERVED: "Pool Slots Available",
    Reason.PARALLELISM: "Executor Slots Available",
}


@routes.get(DAG + "/why", Action.READ_DAGS)
async def explain_dag(context: Context, dag_id: str, date: Name | None = None) -> Explanation:
    """Why a DAG makes no run, or has none for a logical date, which is read in the DAG's zone."""
    dates = None
    if date is not None:
        zone = (await dags.get_dag(context.database.api, dag_id)).spec.timezone
        dates = read_date("date", date, zone), read_date("date", date, zone, end=True)
    return await explain(context, Subject(dag_id, dates=dates), stale_after=STALE_AFTER)


@routes.get(RUN + "/why", Action.READ_DAGS)
async def explain_run(context: Context, dag_id: str, dag_run_id: str) -> Explanation:
    """Why a run is queued, has not ended, or has failed."""
    return await explain(context, Subject(dag_id, dag_run_id), stale_after=STALE_AFTER)


@routes.get(INSTANCE + "/why", Action.READ_DAGS)
async def explain_task(
    context: Context, dag_id: str, dag_run_id: str, task_id: str, map_index: Int32 = -1
) -> Explanation:
    """Why a task is not running, or has ended as it has."""
    return await explain(context, Subject(dag_id, dag_run_id, task_id, map_index), stale_after=STALE_AFTER)


class TaskDependency(TypedDict):
    name: str
    reason: str


class TaskDependencies(TypedDict):
    dependencies: list[TaskDependency]


@routes.get(INSTANCE + "/dependencies", Action.READ_DAGS)
@routes.get(INSTANCE + MAP_INDEX + "/dependencies", Action.READ_DAGS)
async def get_task_dependencies(
    context: Context, dag_id: str, dag_run_id: str, task_id: str, map_index: Int32 = -1
) -> TaskDependencies:
    """What keeps a task instance from being scheduled."""
    steps = (await explain_task(context, dag_id, dag_run_id, task_id, map_index))["steps"]
    name, reason = _DEPENDENCIES.get(steps[0]["kind"]), " ".join(step["text"] for step in steps)
    return {"dependencies": [{"name": name, "reason": reason}] if name else []}
