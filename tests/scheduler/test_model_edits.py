"""Tasks and callbacks clear and mark through Airflow's models, on a real server."""

import pytest

from tests.support.server import until

AIRFLOW2 = """
from airflow import DAG
from airflow.api.common import mark_tasks
from airflow.decorators import task
from airflow.models import DagRun, TaskInstance, clear_task_instances
from airflow.operators.bash import BashOperator
OPTIONS = {"schedule_interval": None, "start_date": datetime(2024, 1, 1)}
"""


def notes(server, prefix):
    return [line.removeprefix(prefix) for line in server.journal() if line.startswith(prefix)]


def test_a_retry_callback_has_the_upstream_task_run_again(shared):
    shared.define(
        "resubmits",
        """
        def again(context):
            date = context["logical_date"]
            note(f"resubmits {context['dag'].clear(task_ids=['send'], start_date=date, end_date=date)}")

        with DAG("resubmits", **OPTIONS):
            @task
            def send(ti=None):
                return ti.try_number

            @task(retries=1, retry_delay=timedelta(0), on_retry_callback=again)
            def poll(sent):
                assert sent == 2

            poll(send())
        """,
        AIRFLOW2,
    )
    for run_id in ("r", "later"):
        assert shared.run("resubmits", run_id) == "success"
    assert shared.tries("resubmits") == shared.tries("resubmits", "later") == {"send": 2, "poll": 2}
    assert notes(shared, "resubmits ") == ["1", "1"]


@pytest.mark.parametrize(
    ("name", "edit", "state", "tries"),
    [
        ("cleared", "clear_task_instances([ti], None)", "success", 2),
        ("reset", "ti.set_state(None)", "success", 2),
        ("skipped", "ti.set_state('skipped')", "skipped", 1),
    ],
)
def test_a_callback_that_edits_its_own_instance_finishes_first(shared, name, edit, state, tries):
    shared.define(
        name,
        f"""
        def edit(context):
            ti = context["ti"]
            {edit}

        def look(context):
            note("{name} " + context["dag_run"].get_task_instance("work").state)

        with DAG("{name}", **OPTIONS):
            @task(on_failure_callback=[edit, look])
            def work(ti=None):
                assert ti.try_number > 1

            work()
        """,
        AIRFLOW2,
    )
    assert shared.run(name) == "success"
    assert (shared.states(name), shared.tries(name)) == ({"work": state}, {"work": tries})
    assert notes(shared, f"{name} ") == ["running"]


@pytest.fixture
def edit(shared, request):
    """Runs a statement in a task of another DAG, after the run `run` of `dag` has failed."""
    name = request.node.name[-40:]
    shared.define(
        name,
        f"""
        with DAG("{name}", **OPTIONS) as dag:
            @task
            def each(n, ti=None):
                assert n != 1 or ti.try_number > 1

            each.expand(n=[0, 1, 2]) >> BashOperator(task_id="last", bash_command="true")

        with DAG("{name}_editor", **OPTIONS):
            @task
            def edit(dag_run=None):
                [run] = DagRun.find("{name}")
                exec(dag_run.conf["code"], globals() | {{"run": run}})

            edit()
        """,
        AIRFLOW2,
    )
    assert shared.run(name) == "failed"

    def run(code):
        """The edited run's state with its instances' states and tries, or else the editor's log."""
        run_id = shared.trigger(f"{name}_editor", None, conf={"code": code})["dag_run_id"]
        if shared.finish(f"{name}_editor", run_id) == "failed":
            return shared.log(f"{name}_editor", "edit", run_id)
        state = shared.finish(name)
        found = shared.get(f"/dags/{name}/dagRuns/r/taskInstances")["task_instances"]
        found.sort(key=lambda each: (each["task_id"], each["map_index"]))
        return state, [f"{each['state']} {each['try_number']}" for each in found]

    return run


def test_clearing_only_what_failed_reopens_the_run(edit):
    assert edit("assert len(dag.clear(only_failed=True, dry_run=True)) == 2")[0] == "failed"
    after = "success", ["success 1", "success 2", "success 1", "success 1"]
    assert edit("assert run.clear_number == 0 and dag.clear(only_failed=True) == 2") == after
    after[1][2] = "success 2"
    assert edit("assert run.clear_number == 1 and dag.clear(task_ids=[('each', 2)]) == 1") == after
    assert edit("assert dag.clear(task_ids=[]) == 0") == after


def test_set_state_changes_one_instance_and_the_dags_method_resumes_the_rest(edit):
    marked = edit("assert run.get_task_instance('each', map_index=1).set_state('skipped')")
    assert marked == ("failed", ["success 1", "skipped 1", "success 1", "upstream_failed 0"])
    resumed = edit("dag.set_task_instance_state(task_id='each', run_id='r', state='success')")
    assert resumed == ("success", ["success 1"] * 4)
    assert edit("run.set_state('failed')")[0] == "failed"


def test_the_functions_of_mark_tasks_change_nothing_without_commit(edit):
    mark = "mark_tasks.set_state(tasks=[(dag['each'], 1)], run_id='r', downstream=True, commit=%s)"
    assert edit(f"assert len({mark % False}) == 2")[1][1] == "failed 1"
    assert edit(mark % True) == ("failed", ["success 1"] * 3 + ["success 0"])
    assert edit("mark_tasks.set_dag_run_state_to_success(dag=dag, run_id='r', commit=True)")[0] == "success"


def test_edits_that_have_no_action_are_refused_by_name(edit):
    assert "ti.set_state() with the state 'queued'" in edit("run.task_instances[0].set_state('queued')")
    assert "dag.clear() with dag_run_state=False" in edit("dag.clear(dag_run_state=False)")


def test_a_file_cannot_clear_while_it_loads(shared):
    shared.write("clears_at_top.py", "from airflow import DAG\nDAG('top', schedule=None).clear()")
    error = until(lambda: shared.import_errors().get("clears_at_top.py"))
    assert "dag.clear() outside a task or a callback is not supported" in error["cause"]
