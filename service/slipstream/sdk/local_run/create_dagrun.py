"""`dag.create_dagrun()` for tests: a run whose task instances the test runs itself, one by one."""

from datetime import UTC, datetime
from typing import Any

from slipstream.core.dag.dialects import Dialect
from slipstream.core.states import RunState, RunType, TaskState
from slipstream.core.timetables.schedules import Interval
from slipstream.protocol.calls import XComValue
from slipstream.protocol.jobs import RunInfo, TryInfo
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.dates import to_pendulum
from slipstream.sdk.local_run import dag_test
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.runtime.instances import DagRun, TaskInstance, encode_xcom
from slipstream.sdk.unsupported import UnsupportedError, refuses_arguments

# These flags skip checks of other tasks and of earlier states. A task that runs alone has no such checks.
_IGNORE_FLAGS = {
    "ignore_all_deps",
    "ignore_depends_on_past",
    "ignore_task_deps",
    "ignore_ti_state",
    "wait_for_past_depends_before_skipping",
}


class StagedRun(DagRun):
    def __init__(self, dag: DAG, info: RunInfo) -> None:
        super().__init__(dag, info)
        self.task_instances = [StagedInstance(task, self) for task in dag.tasks]

    def get_task_instances(self, state: Any = None, session: object = None) -> "list[StagedInstance]":
        states = [state] if isinstance(state, str) else state
        return [ti for ti in self.task_instances if not states or ti.state in states]

    def get_task_instance(self, task_id: str, session: object = None) -> "StagedInstance | None":
        return next((ti for ti in self.task_instances if ti.task_id == task_id), None)


class StagedInstance(TaskInstance):
    def __init__(self, task: BaseOperator, run: DagRun) -> None:
        began = run.start_date or run.run_after
        info = TryInfo(
            task_id=task.task_id, map_index=-1, try_number=0, max_tries=task.retries, start_date=began
        )
        super().__init__(task, run, info)
        self.state = None
        Context.of(run, self)

    def run(
        self,
        *,
        mark_success: bool = False,
        test_mode: bool = False,
        session: object = None,
        **ignore_flags: bool,
    ) -> None:
        """Run one try, and raise what the task raises."""
        for name in ignore_flags.keys() - _IGNORE_FLAGS:
            raise UnsupportedError(f"ti.run({name}=...)")
        run = self.dag_run.info
        assert run.data_interval_start and run.data_interval_end
        state, error = dag_test.run_alone(
            self.task,
            mark_success=mark_success,
            test_mode=test_mode,
            run_id=run.run_id,
            logical_date=run.logical_date,
            interval=Interval(run.data_interval_start, run.data_interval_end),
            conf=run.conf,
        )
        self.state, self.try_number = TaskState(state), self.try_number + 1
        if error:
            raise error

    def xcom_push(self, key: str, value: Any, execution_date: Any = None, session: object = None) -> None:
        pushed = XComValue(self.task_id, self.map_index, key, encode_xcom(key, value))
        dag_test.outside_a_run("ti.xcom_push()").add_xcom(self.dag_id, self.run_id, pushed)


@refuses_arguments("creating_job_id", "dag_hash")
def create_dagrun(
    dag: DAG,
    state: str = RunState.RUNNING,
    execution_date: datetime | None = None,
    run_id: str | None = None,
    start_date: datetime | None = None,
    external_trigger: bool = False,
    conf: dict[str, Any] | None = None,
    run_type: str | None = None,
    session: object = None,
    *,
    data_interval: tuple[datetime, datetime] | None = None,
    logical_date: datetime | None = None,
    run_after: datetime | None = None,
    triggered_by: object = None,
) -> StagedRun:
    offline = dag_test.outside_a_run("dag.create_dagrun()")
    if run_type not in (None, RunType.MANUAL):
        raise UnsupportedError(f"dag.create_dagrun(run_type={str(run_type)!r})")
    date = dag_test.utc("the logical date", execution_date or logical_date) or datetime.now(UTC)
    start, end = data_interval or dag.timetable.infer_manual_data_interval(run_after=to_pendulum(date))
    info = RunInfo(
        dag_id=dag.dag_id,
        run_id=run_id or f"{RunType.MANUAL}__{date.isoformat()}",
        run_type=RunType.MANUAL,
        state=RunState(state),
        dialect=dag._sdk_dialect or Dialect.AIRFLOW2,  # the version that has this method
        logical_date=date,
        data_interval_start=dag_test.utc("data_interval", start),
        data_interval_end=dag_test.utc("data_interval", end),
        run_after=dag_test.utc("run_after", run_after) or date,
        start_date=dag_test.utc("start_date", start_date),
        end_date=None,
        conf=dag_test.conf_text(conf),
    )
    offline.forget(info.dag_id, info.run_id)
    return StagedRun(dag, info)
