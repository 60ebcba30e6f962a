from datetime import UTC, datetime, timedelta
from textwrap import dedent

import pytest

from slipstream.core.waits import ForFile, ForStates, ForTime
from slipstream.protocol.calls import DagFacts
from tests.sdk import waiting_rig
from tests.sdk.rig import DATE
from tests.sdk.waiting_rig import NOW, returned, row

waits = waiting_rig.waits

HEAD = """
from datetime import UTC, datetime, time, timedelta
import pendulum
from slipstream import *
from airflow.exceptions import AirflowFailException
from slipstream.sdk.runtime.waiting import now

def throw(error):
    raise error

dag = DAG("d", start_date=pendulum.datetime(2024, 1, 1, tz="Asia/Seoul"), user_defined_macros={"now": now})
T = {"task_id": "t", "dag": dag}
"""


def load(waits, source):
    return waits.load(HEAD + dedent(source))[0]


@pytest.mark.parametrize(
    ("error", "setting", "state", "final"),
    [
        ("OSError()", "soft_fail", "failed", False),
        ("OSError()", "never_fail", "skipped", False),
        ("OSError()", "silent_fail", "failed", True),
        ("AirflowFailException()", "soft_fail", "skipped", False),
        ("AirflowFailException()", "silent_fail", "failed", True),
    ],
)
def test_an_error_while_poking_meets_the_sensors_settings(waits, error, setting, state, final):
    source = f"PythonSensor(python_callable=lambda: throw({error}), mode='reschedule', timeout=90, {setting}=True, **T)"
    outcome = waits.finish(load(waits, source))
    assert (outcome.state, outcome.final) == (state, final)


def test_backoff_grows_across_reschedules_up_to_max_wait(waits):
    dag = load(
        waits,
        "PythonSensor(python_callable=bool, mode='reschedule', poke_interval=8, exponential_backoff=True, max_wait=100, **T)",
    )
    outcome, pauses = waits.begin(dag), []
    for _ in range(7):
        pauses.append((outcome.wait.until - waits.now).total_seconds())
        outcome = waits.wake(pauses[-1])
    assert all(4 * 2**n <= pause < 8 * 2**n for n, pause in enumerate(pauses[:4]))
    assert pauses[5:] == [100, 100]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("BashSensor(bash_command='true', mode='sleep', **T)", "mode must be one of"),
        ("BashSensor(bash_command='true', timeout='60', **T)", "timeout must be a timedelta"),
        ("BashSensor(bash_command='true', poke_interval=-1, **T)", "poke_interval must be"),
        (
            "poke_mode_only(type('S', (BaseSensorOperator,), {}))(mode='reschedule', **T)",
            "only with mode='poke'",
        ),
        ("ExternalTaskSensor(external_dag_id='o', allowed_states=['skipped'], **T)", "not a state of a run"),
        ("ExternalTaskSensor(external_dag_id='o', failed_states=['success'], **T)", "only once"),
        ("ApprovalOperator(subject='?', defaults='Maybe', **T)", "not one of the options"),
    ],
)
def test_a_bad_argument_is_named_when_the_file_loads(waits, source, complaint):
    with pytest.raises(Exception, match=complaint):
        load(waits, source)


@pytest.mark.parametrize(("code", "state"), [(0, "success"), (3, "waiting"), (4, "failed")])
def test_bash_sensor_retries_only_on_its_retry_exit_code(waits, code, state):
    source = f"BashSensor(bash_command='exit $C', env={{'C': '{code}'}}, retry_exit_code=3, mode='reschedule', **T)"
    assert waits.begin(load(waits, source)).state == state


@pytest.mark.parametrize(
    ("sensor", "until"),
    [
        ("DateTimeSensor(target_time='2024-03-12T00:00+01:00',", datetime(2024, 3, 11, 23, tzinfo=UTC)),
        ("DateTimeSensor(target_time='{{ now() + macros.timedelta(hours=1) }}',", NOW + timedelta(hours=1)),
        ("DateTimeSensorAsync(target_time=datetime(2024, 5, 1),", datetime(2024, 5, 1, tzinfo=UTC)),
        ("TimeSensor(target_time=time(23, 30),", datetime(2024, 3, 11, 14, 30, tzinfo=UTC)),
        (
            "TimeSensorAsync(target_time=time(23), end_from_trigger=True,",
            datetime(2024, 3, 11, 14, tzinfo=UTC),
        ),
        ("TimeDeltaSensor(delta=timedelta(days=2), mode='reschedule',", DATE + timedelta(days=2)),
        ("TimeDeltaSensorAsync(delta=timedelta(days=20),", DATE + timedelta(days=20)),
        ("WaitSensor(time_to_wait=90,", NOW + timedelta(minutes=90)),
        ("DayOfWeekSensor(week_day={'Sunday', 'Thursday'},", datetime(2024, 3, 14, tzinfo=UTC)),
    ],
)
def test_a_time_sensor_waits_for_one_fixed_moment_however_early_it_is_woken(waits, sensor, until):
    for outcome in (waits.begin(load(waits, f"{sensor} **T)")), waits.wake(60)):
        assert isinstance(outcome.wait, ForTime) and outcome.wait.until == until
    waits.now = until
    assert returned(waits.wake()) is None


@pytest.mark.parametrize(
    ("settings", "dialect", "state", "error", "final"),
    [
        ("timeout=50", "airflow2", "failed", "AirflowSensorTimeout", True),
        ("timeout=50, soft_fail=True", "airflow2", "skipped", "", False),
        ("execution_timeout=timedelta(seconds=50), soft_fail=True", "airflow2", "failed", "AirflowTaskTimeout", False),
        ("timeout=50, execution_timeout=timedelta(seconds=9), mode='reschedule'", "airflow2", "failed", "AirflowSensorTimeout", True),
        ("timeout=50, deferrable=True", "airflow2", "failed", "TaskDeferralTimeout", False),
        ("timeout=50, deferrable=True", "airflow3", "failed", "AirflowSensorTimeout", True),
        ("timeout=50, deferrable=True, soft_fail=True", "airflow3", "skipped", "", False),
    ],
)  # fmt: skip
def test_time_limits_hold_across_waits(waits, settings, dialect, state, error, final):
    outcome = waits.finish(
        load(waits, f"FileSensor(filepath='{waits.folder}/no', {settings}, **T)"), dialect=dialect
    )
    assert (outcome.state, (outcome.error or "").partition(":")[0], outcome.final) == (state, error, final)
    assert waits.now == NOW + timedelta(seconds=50)


@pytest.mark.parametrize(("mode", "calls"), [("poke", 1), ("reschedule", 2)])
def test_a_sensor_calls_on_execute_callback_as_often_as_in_airflow(waits, capsys, mode, calls):
    source = f"TimeDeltaSensor(delta=timedelta(2), mode='{mode}', on_execute_callback=lambda _: print('begun'), **T)"
    assert waits.finish(load(waits, source)).state == "success"
    assert capsys.readouterr().out.count("begun") == calls


@pytest.mark.parametrize("dialect", ["airflow2", "airflow3"])
@pytest.mark.parametrize(
    "sensor",
    [
        "FileSensor(pre_execute=order, ",
        "type('Ordering', (FileSensor,), {'pre_execute': lambda self, context: order(context)})(",
    ],
)
def test_pre_execute_is_called_once_for_a_sensor_that_pokes(waits, capsys, sensor, dialect):
    source = f"""
        import pathlib, threading
        path = pathlib.Path("{waits.folder}/export")
        def order(context):
            print("ordered")
            threading.Timer(0.1, path.touch).start()
        {sensor}filepath=str(path), poke_interval=0.01, **T)
    """
    assert waits.begin(load(waits, source), dialect=dialect).state == "success"
    assert capsys.readouterr().out.count("ordered") == 1


@pytest.mark.parametrize(("mode", "state"), [("poke", "success"), ("reschedule", "waiting")])
def test_only_a_rescheduled_sensor_renders_its_target_again_for_each_poke(waits, mode, state):
    waits.secrets["go"] = (NOW + timedelta(hours=1)).isoformat()
    first = waits.begin(
        load(waits, f"DateTimeSensor(target_time='{{{{ var.value.go }}}}', mode='{mode}', **T)")
    )
    assert first.wait.until == NOW + timedelta(seconds=60 if mode == "reschedule" else 3600)
    waits.secrets["go"] = (NOW + timedelta(hours=2)).isoformat()
    assert waits.wake(3600).state == state


def test_file_sensor_looks_below_its_connections_path_and_ignores_empty_folders(waits):
    waits.secrets["drop"] = f'{{"conn_type": "fs", "extra": "{{\\"path\\": \\"{waits.folder}\\"}}"}}'
    (waits.folder / "in_20240310" / "part").mkdir(parents=True)
    wait = waits.begin(load(waits, "FileSensor(filepath='in_{{ ds_nodash }}*', fs_conn_id='drop', **T)")).wait
    assert isinstance(wait, ForFile) and wait.pattern == f"{waits.folder}/in_20240310*"
    (waits.folder / "in_20240310" / "part" / "rows").touch()
    assert waits.wake().state == "success"


@pytest.mark.parametrize(
    "source",
    [
        """
        class Reading(FileSensor):
            def execute(self, context):
                super().execute(context)
                return "after"
        Reading(**sensor, **T)
        """,
        "PythonOperator(python_callable=lambda **c: FileSensor(task_id='in', **sensor).execute(c) or 'after', **T)",
    ],
)
def test_a_sensor_waits_in_place_when_users_code_goes_on_after_it(waits, source):
    path = waits.folder / "late"
    delivery = f"""
import pathlib, threading
sensor = {{"filepath": "{path}", "poke_interval": 0.01}}
T["pre_execute"] = lambda _: threading.Timer(0.1, pathlib.Path("{path}").touch).start()
"""
    assert returned(waits.begin(load(waits, delivery + dedent(source)))) == "after"


GROUP = "external_task_group_id='g'"


@pytest.mark.parametrize("deferrable", [False, True])
@pytest.mark.parametrize(
    ("settings", "rows", "state"),
    [
        ("", [row(None, "success")], "success"),
        ("", [row(None, "failed")], "waiting"),
        ("", [row(None, "success", date=NOW)], "waiting"),
        ("failed_states=['failed']", [row(None, "failed")], "failed"),
        ("failed_states=['failed'], soft_fail=True", [row(None, "failed")], "skipped"),
        ("external_task_ids=['a', 'b']", [row("a", "success")], "waiting"),
        ("external_task_id='a'", [row("a", "success", 0), row("a", "running", 1)], "waiting"),
        ("external_task_id='a'", [row("a", "success", 0), row("a", "removed", 1)], "success"),
        ("external_task_id='a', skipped_states=['skipped']", [row("a", "skipped")], "skipped"),
        (GROUP, [row("a", "success"), row("b", "success"), row("c", "failed")], "success"),
        (f"{GROUP}, failed_states=['failed']", [row("a", None), row("b", "failed")], "failed"),
        ("execution_date_fn=lambda logical_date, ds: [logical_date, now()]", [row(None, "success")], "waiting"),
        ("execution_date_fn=lambda d, **context: [d, now()]", [row(None, "success"), row(None, "success", date=NOW)], "success"),
    ],
)  # fmt: skip
def test_external_task_sensor_judges_the_other_dags_states(waits, settings, rows, state, deferrable):
    waits.other_dag = DagFacts(is_paused=False, task_groups={"a": ("g",), "b": ("g.inner", "g"), "c": ()})
    dag = load(waits, f"ExternalTaskSensor(external_dag_id='o', deferrable={deferrable}, **T, {settings})")
    wait = waits.begin(dag).wait
    assert isinstance(wait, ForStates) and wait.seen == 0 and wait.deferred == deferrable
    waits.rows = rows
    assert waits.wake().state == state


def test_check_existence_names_what_is_missing(waits):
    dag = load(
        waits, "ExternalTaskSensor(external_dag_id='o', external_task_id='lode', check_existence=True, **T)"
    )
    assert "no DAG 'o'" in waits.begin(dag).error
    waits.other_dag = DagFacts(is_paused=False, task_groups={"load": ()})
    assert "no task 'lode'; did you mean 'load'?" in waits.begin(dag).error
