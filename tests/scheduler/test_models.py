"""The read-only uses of Airflow's models, through a real server."""

import pytest

AIRFLOW2 = """
from airflow import DAG
from airflow.decorators import task
from airflow.models import DagModel, DagRun, XCom
from airflow.utils.session import NEW_SESSION, provide_session
"""


@pytest.fixture(scope="module")
def ask(shared):
    """Evaluates an expression in a task, after three runs of another DAG, of which the second failed."""
    shared.define(
        "earlier",
        """
        from airflow.sdk import DAG, TaskGroup, task

        with DAG("earlier"):
            @task
            def work(ti=None, run_id=None):
                previous = [ti.get_previous_ti(), ti.get_previous_ti(state="success")]
                ti.xcom_push("previous", [each and each.run_id for each in previous])
                assert run_id != "r2"
                return run_id

            with TaskGroup("group"):
                task(lambda n: n, task_id="each").expand(n=[1, 2])
            work()
        """,
        "",
    )
    for day in (1, 2, 3):
        shared.run("earlier", f"r{day}", logical_date=f"2024-01-0{day}T00:00:00Z")
    shared.define(
        "asking",
        """
        @provide_session
        def runs_of(dag_id, session=NEW_SESSION, **filters):
            return DagRun.find(dag_id=dag_id, session=session, **filters)

        with DAG("asking", schedule=None, start_date=datetime(2024, 1, 1)):
            @task
            def answer(dag_run=None, ti=None):
                return [eval(text, globals() | {"dag_run": dag_run, "ti": ti}) for text in dag_run.conf["ask"]]
            answer()
        """,
        AIRFLOW2,
    )

    def check(expected):
        run_id = shared.trigger("asking", None, conf={"ask": list(expected)})["dag_run_id"]
        assert shared.finish("asking", run_id) == "success", shared.log("asking", "answer", run_id)
        return dict(zip(expected, shared.xcom("asking", "answer", run_id), strict=True))

    return check


def test_runs_are_found_by_state_date_and_type(ask):
    ids = "[run.run_id for run in runs_of('earlier', %s)]"
    expected = {
        ids % "": ["r1", "r2", "r3"],
        ids % "state='failed'": ["r2"],
        ids % "execution_date=[datetime(2024, 1, 1), datetime(2024, 1, 3)]": ["r1", "r3"],
        ids % "execution_start_date=datetime(2024, 1, 2)": ["r2", "r3"],
        ids % "external_trigger=False": [],
        "DagModel.get_dagmodel('earlier').is_paused": False,
        "DagModel.get_dagmodel('absent')": None,
        "DagModel.get_dagmodel('earlier').get_last_dagrun(include_externally_triggered=True).run_id": "r3",
        "ti.get_dr_count('earlier', states=['success'])": 2,
        "ti.get_dagrun_state('earlier', 'r2')": "failed",
    }
    assert ask(expected) == expected


def test_task_instances_of_any_run_can_be_read(ask):
    work = "runs_of('earlier')[0].get_task_instance('work')"
    expected = {
        "[[each.task_id, each.state] for each in dag_run.get_task_instances()]": [["answer", "running"]],
        "[each.task_id for each in runs_of('earlier')[1].get_task_instances(state=['failed'])]": ["work"],
        f"[{work}.try_number, {work}.duration >= 0, {work}.xcom_pull('work')]": [1, True, "r1"],
        f"{work}.log_url.partition('/dags/')[2]": "earlier/runs/r1/tasks/work?try_number=1",
        "dag_run.get_task_instance('absent')": None,
        "ti.get_ti_count('earlier', task_ids=['work'], states=['success'])": 2,
        "ti.get_task_states('earlier', task_group_id='group', run_ids=['r1'])": {
            "r1": {"group.each_0": "success", "group.each_1": "success"}
        },
    }
    assert ask(expected) == expected


def test_xcoms_of_any_run_can_be_read(ask):
    expected = {
        "XCom.get_one(dag_id='earlier', task_id='work', run_id='r3', key='previous')": ["r2", "r1"],
        "XCom.get_one(datetime(2024, 1, 1), 'previous', 'work', 'earlier')": [None, None],
        "XCom.get_value(ti_key=runs_of('earlier')[2].get_task_instance('work'))": "r3",
        "sorted(x.value for x in XCom.get_many(run_id='r1', dag_ids='earlier', task_ids='group.each'))": [
            1,
            2,
        ],
    }
    assert ask(expected) == expected
