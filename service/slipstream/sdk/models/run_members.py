"""The members of `dag_run` that most tasks never use: see `members`."""

import os
from datetime import UTC, datetime
from typing import Any

from slipstream.common.conf import TRUST_VARIABLE
from slipstream.core.states import ENDED, RunState, RunType
from slipstream.protocol.calls import DescribeRun, RunDetails
from slipstream.sdk.models import edits, queries
from slipstream.sdk.models.dag_model import DagModel
from slipstream.sdk.models.members import Members
from slipstream.sdk.models.queries import PastInstance, Texts
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.instances import DagRun, active_contexts
from slipstream.sdk.states import DagRunType
from slipstream.sdk.unsupported import UnsupportedError

MEMBERS = Members(
    find=staticmethod(queries.find_runs),
    get_task_instances=queries.instances_of,
    get_task_instance=queries.instance_of,
    task_instances=property(queries.instances_of),
    queued_at=property(lambda run: _details(run).queued_at),
    clear_number=property(lambda run: _details(run).clear_number),
    triggering_user_name=property(lambda run: _details(run).created_by),
    # A DAG that has partitions or a team is refused, so no run has either.
    **dict.fromkeys(("partition_key", "partition_date", "team_name"), property(lambda _: None)),
)
_runs_by_id: dict[int, DagRun] = {}  # those whose `id` has been read, since Airflow passes it for the run


def _details(run: DagRun) -> RunDetails:
    details = ask(DescribeRun(dag_id=run.dag_id, run_id=run.run_id)).run_details
    assert details
    return details


@MEMBERS.attribute
def id(run: DagRun) -> int:
    _runs_by_id[key := _details(run).id] = run
    return key


@MEMBERS.attribute
def note(run: DagRun) -> str | None:
    """Whoever triggers a run writes its note, and only the conf is kept from becoming code in a command."""
    text, context = _details(run).note, active_contexts[-1] if active_contexts else None
    ti = context.get("ti") if context else None
    is_trusted = os.environ.get(TRUST_VARIABLE) == "true" or (ti and ti.dag_run.dag.trusts_trigger_text)
    if text and ti and ti.is_running_here and not ti.end_date and not is_trusted:
        raise UnsupportedError("dag_run.note in a task, without DAG(trusts_trigger_text=True),")
    return text


@MEMBERS.attribute
def is_backfill(run: DagRun) -> bool:
    return run.info.run_type == RunType.BACKFILL


@MEMBERS.attribute
def consumed_asset_events(run: DagRun) -> list[Any]:
    from slipstream.sdk.assets.history import causes_of

    return list(causes_of(run)) if run.info.run_type == RunType.ASSET_TRIGGERED else []


MEMBERS["consumed_dataset_events"] = property(consumed_asset_events)


@MEMBERS.attribute
def dag_model(run: DagRun) -> DagModel | None:
    return DagModel.get_dagmodel(run.dag_id)


@MEMBERS.attribute
def stats_tags(run: DagRun) -> dict[str, str]:
    return {"dag_id": run.dag_id, "run_type": run.run_type}


@MEMBERS.method
def get_previous_scheduled_dagrun(run: DagRun | int, *given: Any, **named: Any) -> DagRun | None:
    """Airflow 2.11 takes the run's `id`, and earlier versions the run. Any other argument is a session."""
    key = next((each for each in (named.get("dag_run_id"), *given, run) if isinstance(each, int)), None)
    found = run if key is None else _runs_by_id.get(key)
    if not isinstance(found, DagRun):
        raise UnsupportedError("get_previous_scheduled_dagrun() with a number that is not a `dag_run.id`")
    return queries.previous_run(found, tuple(kind for kind in RunType if kind != RunType.MANUAL))


@MEMBERS.method
def refresh_from_db(run: DagRun, session: object = None) -> None:
    stored = queries.get_run(run.dag_id, run.run_id)
    run.state, run.start_date, run.end_date = stored.state, stored.start_date, stored.end_date


@MEMBERS.method
def set_state(run: DagRun, state: str) -> None:
    if state != run.state:
        edits.mark_run(run, state)
        run.state, run.end_date = RunState(state), datetime.now(UTC) if state in ENDED else None


@MEMBERS.static
def generate_run_id(run_type: str, execution_date: datetime) -> str:
    return DagRunType(run_type).generate_run_id(execution_date)


@MEMBERS.static
def find_duplicate(dag_id: str, run_id: str, execution_date: datetime, session: object = None) -> Any:
    return queries.find_run(dag_id, run_id) or queries.find_run(dag_id, date=execution_date)


@MEMBERS.static
def fetch_task_instance(
    dag_id: str, dag_run_id: str, task_id: str, session: object = None, map_index: int = -1
) -> PastInstance | None:
    run = queries.find_run(dag_id, dag_run_id)
    return queries.instance_of(run, task_id, map_index=map_index) if run else None


@MEMBERS.static
def fetch_task_instances(
    dag_id: str, run_id: str, task_ids: Texts = None, state: Texts = None, session: object = None
) -> list[PastInstance]:
    chosen = queries.task_ids_of(dag_id) if task_ids is None else task_ids
    return queries.instances_in(queries.find_runs(dag_id, run_id), chosen, state)
