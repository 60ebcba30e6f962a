"""Airflow's ORM can be imported and named, but not queried."""

import pytest

SOURCE = """
    from airflow import DAG, settings
    from airflow.decorators import task
    from airflow.jobs.job import Job
    from airflow.models import DagBag, DagModel, DagRun, ImportError, Log, SlaMiss, TaskFail, TaskInstance, XCom
    from airflow.utils.session import NEW_SESSION, create_session, provide_session

    COLUMNS = [Log.dttm, Job.latest_heartbeat, XCom.execution_date, DagModel.last_parsed_time,
               DagRun.execution_date, TaskInstance.start_date]
    session = settings.Session()

    @provide_session
    def count(model, session: settings.SASession = NEW_SESSION):
        return session.query(model).count()

    with DAG("d"):
        @task
        def t(columns):
            with create_session() as opened:
                return %s
        t(COLUMNS)
"""


@pytest.mark.parametrize(
    ("use", "named"),
    [
        ("count(DagRun)", "session.query"),
        ("opened.add(1)", "session.add"),
        ("columns[0] < 1", "Log.dttm"),
        ("DagRun.dag_id == 'd'", "DagRun.dag_id"),
        ("TaskFail.task_id.in_([])", "TaskFail.task_id"),
    ],
)
def test_a_real_use_fails_by_name(rig, use, named):
    assert f"querying Airflow's database ({named}) is not supported" in rig.error(
        *rig.load(SOURCE % use), "t"
    )


def test_a_task_cannot_make_a_dagbag(rig):
    error = rig.error(*rig.load(SOURCE % "DagBag()"), "t")
    assert "DagBag in a file or a task that is being run is not supported" in error


def test_settings_follow_the_configuration(rig, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", "/srv/airflow")
    monkeypatch.setenv("AIRFLOW__CORE__DAGS_FOLDER", "/srv/dags")
    use = "settings.json.dumps([settings.TIMEZONE.name, settings.AIRFLOW_HOME, settings.DAGS_FOLDER])"
    assert rig.result(*rig.load(SOURCE % use), "t") == '["UTC", "/srv/airflow", "/srv/dags"]'
