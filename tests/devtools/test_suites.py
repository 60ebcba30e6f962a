"""Users' own test suites and scripts, as they were written for Airflow."""

import pytest

pytestmark = pytest.mark.slow

DAGBAG_SUITE = """
import os
from unittest import mock

import pytest
from airflow import DAG
from airflow.exceptions import AirflowDagCycleException
from airflow.hooks.base import BaseHook
from airflow.models import DagBag, Variable
from airflow.operators.bash import BashOperator
from airflow.utils.dag_cycle_tester import check_cycle
from airflow.utils.db import initdb

import names  # from the DAG folder

initdb()

def test_a_folder():
    with mock.patch.object(Variable, "get", return_value="patched"):
        bag = DagBag(include_examples=False)
    assert (bag.dag_ids, bag.size(), bag.get_dag("none")) == (["patched"], 1, None)
    dag = bag.get_dag("patched")
    assert [task.task_id for task in dag.topological_sort()] == ["z", "a"]
    assert dag.tags == ["x"] and dag.tags == {"x"} and dag.fileloc == os.path.abspath("dags/good.py")
    errors = {os.path.basename(path): text for path, text in bag.import_errors.items()}
    assert errors.keys() == {"cycle.py", "exits.py", "twin.py"}
    assert "a >> b >> a" in errors["cycle.py"] and "already used" in errors["twin.py"]

def test_one_file(monkeypatch):
    bag = DagBag(dag_folder=os.devnull, include_examples=False)
    assert bag.process_file("dags/good.py") == []
    assert "Variable name does not exist" in bag.import_errors["dags/good.py"]
    monkeypatch.setenv("AIRFLOW_VAR_NAME", "from_env")
    assert DagBag("dags/good.py").dag_ids == ["from_env"]

def test_a_missing_folder_is_not_silent():
    with pytest.warns(UserWarning, match="does not exist"):
        DagBag("nowhere")

def test_cycles():
    with DAG("d") as dag:
        a, b = (BashOperator(task_id=name, bash_command="true") for name in "ab")
    a >> b
    check_cycle(dag)
    b >> a
    with pytest.raises(AirflowDagCycleException):
        check_cycle(dag)

def test_operators_and_settings(monkeypatch):
    assert BashOperator(task_id="t", bash_command="echo hi").execute(context={}) == "hi"
    monkeypatch.setenv("AIRFLOW_CONN_DB", "postgres://me@localhost/db")
    assert BaseHook.get_connection("db").login == "me"
    Variable.set("size", {"n": 1}, serialize_json=True)
    assert Variable.get("size", deserialize_json=True) == {"n": 1}
"""

RUNNING_SUITE = """
import os, re
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from airflow.exceptions import AirflowException
from airflow.models import DagBag, Variable
from airflow.operators.python import PythonOperator
from airflow.sdk import DAG, BaseHook, task
from airflow.sensors.time_delta import TimeDeltaSensorAsync
from airflow.utils.state import DagRunState, TaskInstanceState

DATE = datetime(2024, 3, 1, tzinfo=UTC)

def test_tasks_run_here_and_see_mocks(tmp_path, capsys):
    (tmp_path / "c.json").write_text('{"db": {"conn_type": "postgres", "password": "hunter2secret"}}')
    Variable.set("factor", "10")
    ended = []
    with DAG("inline", on_failure_callback=lambda context: ended.append(context["ds"])) as dag:
        @task
        def sizes(dag_run):
            print(BaseHook.get_connection("db").password)
            Variable.set("seen", os.getlogin())
            return dag_run.conf["sizes"]

        @task(retries=1)
        def scale(size):
            return size * int(Variable.get("factor"))

        fails = PythonOperator(task_id="fails", python_callable=lambda: 1 / 0, retries=1)
        marked = PythonOperator(task_id="marked", python_callable=lambda: 1 / 0)
        pause = TimeDeltaSensorAsync(task_id="pause", delta=timedelta(0))
        pause >> scale.expand(size=sizes()) >> marked >> fails

    with mock.patch("os.getlogin", return_value="mocked"):
        run = dag.test(logical_date=DATE, run_conf={"sizes": [1, 2]}, conn_file_path=tmp_path / "c.json",
                       mark_success_pattern=re.compile("MARKED", re.I))
    assert (run.state, run.logical_date, ended) == (DagRunState.FAILED, DATE, ["2024-03-01"])
    (failed,) = run.get_task_instances(state=[TaskInstanceState.FAILED])
    assert (failed.task_id, failed.try_number, len(run.get_task_instances())) == ("fails", 2, 6)
    assert run.get_task_instance("sizes").xcom_pull(task_ids="scale") == [10, 20]
    assert Variable.get("seen") == "mocked" and "AIRFLOW_CTX_DAG_ID" not in os.environ
    out = capsys.readouterr().out
    assert "***" in out and "hunter2secret" not in out and "Root failure: fails after 2 tries" in out

def test_with_the_executor_each_task_has_a_process():
    run = DagBag().get_dag("pids").test(DATE, {"n": 1}, use_executor=True)
    pid, ds, conf = run.get_task_instance("pid").xcom_pull(task_ids="pid")
    assert (pid != os.getpid(), ds, conf) == (True, "2024-03-01", {"n": 1})

def test_a_task_alone_raises_its_own_error():
    dag = DAG("alone")
    task = PythonOperator(task_id="t", python_callable=lambda ds: {}[ds], dag=dag)
    dag.clear()
    with pytest.raises(KeyError, match="2024-03-01"):
        task.run(start_date=DATE, end_date=DATE, ignore_ti_state=True)

def test_instances_that_are_run_by_hand():
    with DAG("staged", schedule="@daily", start_date=DATE) as dag:
        given = PythonOperator(task_id="given", python_callable=lambda: 1 / 0)
        PythonOperator(task_id="add", python_callable=lambda n, at, dag_run: [n + dag_run.conf["n"], at],
                       op_args=[given.output, "{{ data_interval_end | ds }}"])
    run = dag.create_dagrun(state=DagRunState.RUNNING, execution_date=DATE, conf={"n": 2}, run_type="manual",
                            data_interval=(DATE, DATE + timedelta(3)))
    run.get_task_instance("given").xcom_push("return_value", 5)
    ti = run.get_task_instance(task_id="add")
    ti.task = dag.get_task("add")
    assert ti.get_template_context()["ds"] == "2024-03-01"
    ti.run(ignore_ti_state=True)
    assert (ti.state, ti.xcom_pull(task_ids="add")) == (TaskInstanceState.SUCCESS, [7, "2024-03-04"])

def test_an_interruption_is_no_failure():
    with DAG("interrupted") as dag:
        PythonOperator(task_id="t", python_callable=mock.Mock(side_effect=KeyboardInterrupt), retries=5)
    with pytest.raises(KeyboardInterrupt):
        dag.test()

def test_mistakes():
    with pytest.raises(TypeError, match="did you mean 'run_conf'"):
        DAG("d").test(runconf={})
    with pytest.raises(AirflowException, match="no regular expression"):
        DAG("d").test(mark_success_pattern="(")
"""

PIDS = """
with DAG("pids", schedule_interval=None) as dag:
    @task
    def pid(ds, dag_run):
        return [os.getpid(), ds, dag_run.conf]
    pid()
"""


def test_a_suite_that_loads_dags(project):
    body = """
        with DAG(Variable.get("name"), schedule=None, tags=["x"]):
            BashOperator(task_id="z", bash_command="true") >> BashOperator(task_id="a", bash_command="true")
        """
    project.define("dags/good.py", body)
    project.define("dags/twin.py", body)
    project.define("dags/exits.py", "with DAG('left_open'): raise SystemExit")
    project.define(
        "dags/cycle.py",
        """
        with DAG("cycle"):
            a, b = (BashOperator(task_id=name, bash_command="true") for name in "ab")
            a >> b >> a
        """,
    )
    project.define("dags/old/ignored.py", "1 / 0")
    project.write("dags/.airflowignore", "old")
    project.write("dags/script.py", "1 / 0")
    project.write("dags/names.py", "")
    project.write("airflow/docker-compose.yaml", "")  # a folder that Python takes for a namespace package
    project.write("conftest.py", "import airflow.models")
    project.write("test_dags.py", DAGBAG_SUITE)
    assert "5 passed" in project.pytest().stdout


def test_a_suite_that_runs_dags(project):
    project.define("dags/pids.py", PIDS)
    project.write("test_runs.py", RUNNING_SUITE)
    assert "6 passed" in project.pytest().stdout


def test_the_plugin_loads_nothing_unasked_and_yields_to_a_real_airflow(project):
    project.write("installed/airflow/__init__.py", "REAL = True")
    project.write(
        "test_other.py",
        """
        import sys

        def test_it():
            import airflow

            assert airflow.REAL
            loaded = {name for name in sys.modules if name.startswith("slipstream")}
            assert loaded == {"slipstream", "slipstream.testing", "slipstream.testing.plugin"}
        """,
    )
    assert "1 passed" in project.pytest(PYTHONPATH="installed").stdout


@pytest.mark.parametrize(
    ("call", "arguments", "said"),
    [
        ("print('state', dag.test(execution_date=datetime(2024, 3, 1)).state)", (), "state success"),
        ("dag.cli()", ("tasks", "test", "pid", "2024-03-01"), "pid: success"),
    ],
)
def test_a_dag_file_runs_as_a_script(project, call, arguments, said):
    project.define("pids.py", f"{PIDS}\nif __name__ == '__main__': {call}")
    done = project.slipstream("python", "pids.py", *arguments)
    assert done.returncode == 0
    assert said in done.stdout.splitlines() and "'2024-03-01'" in done.stdout + done.stderr


def test_an_unguarded_call_does_not_start_engines_without_end(project):
    project.define("pids.py", f"{PIDS}\ndag.test()")
    done = project.slipstream("run", "pids.py")
    assert "dag.test() in a file or a task that is being run is not supported" in done.stderr


def test_a_suite_imports_from_the_plugins_folder_that_a_server_would_choose(project):
    project.write("home/plugins/colours.py", "SKY = 'blue'")
    project.write("dags/names.py", "")
    project.write("test_plugins.py", "import airflow, colours\ndef test_it(): assert colours.SKY == 'blue'")
    assert "1 passed" in project.pytest(AIRFLOW_HOME="home", SLIPSTREAM_DAGS="dags").stdout
