"""Users subclass the SDK's classes, and may give their own members any name that Airflow leaves free."""

import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import slipstream
from slipstream.sdk.alerts.notifier import BaseNotifier
from slipstream.sdk.hooks import BaseHook
from slipstream.sdk.operators.trigger_dagrun import TriggerDagRunOperator
from slipstream.sdk.sensors.base import BaseSensorOperator
from slipstream.sdk.sensors.external_task import ExternalTaskSensor
from slipstream.sdk.sensors.filesystem import FileSensor
from slipstream.sdk.sensors.python import PythonSensor
from slipstream.sdk.sensors.temporal import DateTimeSensor, TimeDeltaSensor
from slipstream.sdk.triggers.base import BaseTrigger
from slipstream.sdk.triggers.temporal import DateTimeTrigger

AIRFLOW = tomllib.loads(Path(__file__).with_name("airflow_members.toml").read_text())

# The members that Airflow lacks and users are meant to see: the manual's additions, and Airflow's names that
# only some of its classes have.
ON_PURPOSE = {
    "DAG": "trusts_trigger_text reuse_process max_active_runs_per_key run_rate_limit test_cycle",
    "BaseOperator": "code_fields custom_operator_name deps_for is_stub",
    "TaskGroup": "_log logger",
    "BaseNotifier": "code_fields render_template_as_native_obj",
    "DateTimeSensor": "deferrable end_from_trigger execute_complete",
    "DateTimeTrigger": "poke_interval",
}

TASKS = {
    slipstream.BaseOperator: {},
    slipstream.EmptyOperator: {},
    slipstream.BaseBranchOperator: {},
    slipstream.BashOperator: {"bash_command": "true"},
    slipstream.PythonOperator: {"python_callable": print},
    slipstream.BranchPythonOperator: {"python_callable": print},
    slipstream.ShortCircuitOperator: {"python_callable": print},
    TriggerDagRunOperator: {"trigger_dag_id": "other"},
    BaseSensorOperator: {},
    PythonSensor: {"python_callable": print},
    FileSensor: {"filepath": "x"},
    ExternalTaskSensor: {"external_dag_id": "other"},
    DateTimeSensor: {"target_time": "2024-01-01"},
    TimeDeltaSensor: {"delta": timedelta(1)},
}


def test_no_class_takes_a_name_that_airflow_leaves_free(rig):
    with slipstream.DAG("d") as dag:
        made = [kind(task_id=kind.__name__, **arguments) for kind, arguments in TASKS.items()]
        made += [dag, slipstream.TaskGroup("g"), BaseHook(), BaseNotifier(), BaseTrigger()]
    taken = []
    for each in (*made, DateTimeTrigger(datetime.now(UTC))):
        bases = [base.__name__ for base in type(each).__mro__]
        known = " ".join(table.get(base, "") for base in bases for table in (AIRFLOW, ON_PURPOSE)).split()
        ours = [name for name in dir(each) if name not in known and not name.startswith(("_sdk_", "__"))]
        taken += [f"{bases[0]}.{name}" for name in ours]
    assert taken == []


@pytest.mark.parametrize(
    "name", ["received", "start_utc", "line", "dialect", "may_skip", "_sources", "_pause"]
)
def test_subclasses_keep_their_own_values_under_ordinary_names(rig, name):
    [dag] = rig.load(f"""
        from airflow import DAG
        from airflow.sensors.base import BaseSensorOperator

        class TeamDag(DAG):
            def __init__(self, *args, **kwargs):
                super().__init__(*args, **kwargs)
                self.{name} = 1

        class Intake(BaseSensorOperator):
            template_fields = ("sql",)

            def __init__(self, **kwargs):
                super().__init__(poke_interval=0, **kwargs)
                self.sql, self.{name} = "select '{{{{ ds }}}}'", 2

            def poke(self, context):
                self.{name} += 1
                return self.{name} == 4

            def execute(self, context):
                super().execute(context)
                return [self.dag.{name}, self.{name}, self.sql]

        with TeamDag("d", schedule=None):
            Intake(task_id="t")
    """)
    dag.validate()
    assert rig.result(dag, "t", conf={"a": "b"}) == [1, 4, "select '2024-03-10'"]
