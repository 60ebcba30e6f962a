"""The read-only uses of Airflow's models, through a real server."""

import pytest

from tests.support.server import until

AIRFLOW2 = """
from airflow import DAG
from airflow.decorators import task
from airflow.models import DagModel, DagRun, TaskInstance, Variable, XCom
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
                names = globals() | {"dag_run": dag_run, "ti": ti, "dag": ti.task.dag}
                return [eval(text, names) for text in dag_run.conf["ask"]]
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


def test_a_try_and_its_run_have_what_alerts_read(ask):
    work = "runs_of('earlier')[1].get_task_instance('work')"
    expected = {
        "[ti.prev_attempted_tries, ti.next_try_number, ti.test_mode, ti.executor_config]": [1, 2, False, {}],
        "ti.pid == os.getpid() and ti.hostname == os.uname().nodename": True,
        "dag_run.queued_at <= ti.queued_dttm <= ti.start_date": True,
        "ti.log_url.startswith(ti.mark_success_url) and ti.job_id == str(ti.id)": True,
        "[dag_run.clear_number, dag_run.is_backfill, dag_run.triggering_user_name]": [0, False, "admin"],
        "runs_of('earlier')[0].id < runs_of('earlier')[1].id < dag_run.id": True,
        "dag_run.get_previous_scheduled_dagrun(dag_run.id)": None,
        f"[{work}.operator_name, {work}.pool, {work}.priority_weight]": ["@task", "default_pool", 1],
        f"{work}.pid not in (None, ti.pid) and {work}.hostname == ti.hostname": True,
        f"{work}.previous_ti.run_id": "r1",
        f"{work}.get_previous_execution_date('success').day": 1,
        f"({work}.end_date - {work}.get_previous_start_date()).total_seconds() > 0": True,
        "[hasattr(ti, 'absent'), hasattr(dag_run, 'absent'), hasattr(dag, 'absent')]": [False] * 3,
    }
    assert ask(expected) == expected


def test_variables_are_listed_by_prefix(ask):
    expected = {
        "[Variable.set(key, 1) for key in ('a_2', 'a_1', 'ab')] and Variable.keys('a_')": ["a_1", "a_2"]
    }
    assert ask(expected) == expected


def test_a_dag_knows_its_runs(ask):
    expected = {
        "dag.get_active_runs() == [dag_run.logical_date] == [dag.get_latest_execution_date()]": True,
        "[dag.get_num_active_runs(), dag.get_num_active_runs(external_trigger=False)]": [1, 0],
        "dag.get_dagrun(dag_run.logical_date).run_id == dag_run.run_id": True,
        "dag.get_dagrun(run_id='absent')": None,
        "[each.run_id for each in dag.get_task_instances(state='running')] == [ti.run_id]": True,
        "[dag.get_is_paused(), dag.catchup, str(dag.relative_fileloc)]": [False, False, "asking.py"],
        "dag.get_run_data_interval(dag_run).end == dag_run.data_interval_end": True,
        "[DagModel.get_current('earlier').relative_fileloc, ti.dag_model.next_dagrun]": ["earlier.py", None],
    }
    assert ask(expected) == expected


def test_a_task_instance_can_be_made_from_its_task_and_its_run(ask):
    made = "TaskInstance(ti.task, dag_run.logical_date)"
    expected = {
        f"[{made}.state, {made}.try_number, {made}.current_state()]": [None, 0, "running"],
        f"{made}.run_id == ti.run_id and isinstance({made}, TaskInstance)": True,
        f"[[it.refresh_from_db(), it.state, it.try_number] for it in [{made}]]": [[None, "running", 1]],
        "TaskInstance(task=ti.task, run_id='absent').current_state()": None,
        f"{made}.get_template_context()['run_id'] == ti.run_id and {made}.is_eligible_to_retry()": True,
        f"{made}.xcom_pull('answer', default='nothing yet')": "nothing yet",
        "TaskInstance.get_task_instance('earlier', 'r2', 'work', -1).state": "failed",
    }
    assert ask(expected) == expected


def test_a_runs_type_has_the_name_that_its_version_of_airflow_gives_it(shared):
    shared.define(
        "typed",
        """
        from slipstream import DAG, Asset, TriggerDagRunOperator, task

        @task
        def kind(dag_run=None):
            note(f"typed {dag_run.dag_id} {dag_run.run_type}")

        for dialect in ("airflow2", "airflow3"):
            for name, schedule in (("fed", [Asset("typed")]), ("started", None)):
                with DAG(f"{name}_{dialect}", schedule=schedule, dialect=dialect, start_date=datetime(2024, 1, 1)):
                    kind()

        with DAG("typed"):
            for dialect in ("airflow2", "airflow3"):
                TriggerDagRunOperator(task_id=dialect, trigger_dag_id=f"started_{dialect}")
            task(lambda: None, task_id="feed", outlets=[Asset("typed")])()
        """,
        "",
    )
    assert shared.run("typed") == "success"
    until(lambda: len(shared.journal()) == 4)
    assert sorted(shared.journal()) == [
        "typed fed_airflow2 dataset_triggered",
        "typed fed_airflow3 asset_triggered",
        "typed started_airflow2 manual",
        "typed started_airflow3 operator_triggered",
    ]


@pytest.mark.parametrize(("schedule", "previous"), [(None, "first"), ("@yearly", None)])
def test_airflow2_passes_over_manual_runs_only_in_a_dag_that_catches_up(shared, schedule, previous):
    name = f"previous_{previous}"
    shared.define(
        name,
        f"""
        yesterday = datetime.now() - timedelta(1)
        with DAG("{name}", schedule={schedule!r}, start_date=yesterday, dialect="airflow2"):
            task(lambda ti=None: [ti.previous_ti and ti.previous_ti.run_id], task_id="t")()
        """,
    )
    shared.set_paused(name, False)
    assert [shared.run(name, run_id) for run_id in ("first", "second")] == ["success"] * 2
    assert shared.xcom(name, "t", "second") == [previous]


def test_a_task_reads_a_runs_note_only_if_its_dag_trusts_triggers(shared):
    source = """
        with DAG("noted", trusts_trigger_text=%s):
            BashOperator(task_id="t", bash_command="echo {{ dag_run.note }}")
    """
    shared.define("noted", source % False)
    assert shared.run("noted", note="a; echo b") == "failed"
    assert "dag_run.note in a task" in shared.log("noted", "t")
    shared.define("noted", source % True)
    assert shared.run("noted", "trusted", note="a") == "success"
    assert shared.xcom("noted", "t", "trusted") == "a"
