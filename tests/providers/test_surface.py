"""What providers get from the SDK besides hooks and operators: decorators, the guard, testing a connection."""

import pytest

from tests.providers.kit import Flow, connect, fresh_name

TAME, HOSTILE = "north", "x' OR '1'='1"
QUERIES = """
    @task.sql(conn_id=DB)
    def returned(dag_run):
        return f"SELECT '{dag_run.conf['region']}', '{{{{ ds }}}}'"

    returned()
    SQLExecuteQueryOperator(task_id="templated", conn_id=DB, sql="SELECT '{{ dag_run.conf.region }}'")
    SQLExecuteQueryOperator(
        task_id="apart", conn_id=DB, sql="SELECT :region", parameters={"region": "{{ dag_run.conf.region }}"}
    )
    SQLTableCheckOperator(
        task_id="clause",
        conn_id=DB,
        table="sqlite_master",
        checks={"empty": {"check_statement": "COUNT(*) = 0"}},
        partition_clause="name = '{{ dag_run.conf.region }}'",
    )
"""


def queries(live, database, region):
    imports = "from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator, SQLTableCheckOperator"
    flow = Flow(live, imports, QUERIES, DB=database("sqlite").id)
    live.trigger(flow.name, logical_date="2024-03-01T00:00:00Z", conf={"region": region})
    return flow


@pytest.mark.parametrize("region", [TAME, "{{ 6 * 7 }}"])
def test_a_triggers_text_reaches_a_query_as_text(live, database, region):
    flow = queries(live, database, region).finish()
    assert [list(row) for row in flow.value("returned")] == [[region, "2024-03-01"]]


def test_a_triggers_text_does_not_become_sql(live, database):
    guarded = ["returned", "templated", "clause"]
    flow = queries(live, database, HOSTILE).finish(failing=guarded)
    assert all("would become code" in flow.log(task) for task in guarded)
    assert [list(row) for row in flow.value("apart")] == [[HOSTILE]]


def test_a_folder_is_tested_with_no_provider(live, tmp_path):
    for folder, exists in {tmp_path: True, tmp_path / "missing": False}.items():
        fields = {"connection_id": "folder", "conn_type": "fs", "extra": f'{{"path": "{folder}"}}'}
        answer = live.call("POST", "/connections/test", fields, 200)
        assert answer["status"] is exists and str(folder) in answer["message"]


def test_a_connection_is_tested_as_sent_or_with_its_stored_password(live, postgres):
    def tried(**fields):
        return live.call("POST", "/connections/test", {"connection_id": name, **good, **fields}, 200)

    name, good = fresh_name(), postgres(fresh_name()).connection
    assert tried()["status"]
    refused = tried(password="not-the-password")
    assert not refused["status"]
    assert "password authentication failed" in refused["message"]
    assert "not-the-password" not in refused["message"]
    connect(live, good, name)
    assert tried(password="***")["status"]
