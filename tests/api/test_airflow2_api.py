"""What scripts written for Airflow 2 send."""

import base64

from tests.support.server import PASSWORD

LOGIN = {"Authorization": "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()}
DAG = """
with DAG("old", schedule_interval=None, start_date=datetime(2024, 1, 1), is_paused_upon_creation=True):
    BashOperator(task_id="t", bash_command='echo "say \\\\"{{ ds }}\\\\""; exit 1')
"""


def test_a_script_unpauses_triggers_polls_reads_and_marks(shared):
    def call(method, path, body=None, status=200, **headers):
        answer = shared.request(
            method, f"/api/v1{path}", body, LOGIN | {"Content-Type": "application/json"} | headers
        )
        assert answer.status == status, answer.body
        return answer.body

    shared.define("old", DAG, "from airflow import DAG\nfrom airflow.operators.bash import BashOperator\n")
    assert call("GET", "/health")["scheduler"]["status"] == "healthy"
    assert [
        (dag["is_active"], dag["is_paused"]) for dag in call("GET", "/dags?only_active=true")["dags"]
    ] == [(True, True)]
    call("PATCH", "/dags?only_active=true", {"is_paused": False}, 422)
    for paused in (False, True):
        changed = call("PATCH", "/dags?dag_id_pattern=ol&update_mask=is_paused", {"is_paused": paused})
        assert [(dag["is_active"], dag["is_paused"]) for dag in changed["dags"]] == [(True, paused)]
    assert not call("PATCH", "/dags/old?update_mask=is_paused", {"is_paused": False})["is_paused"]
    order = {"dag_run_id": "r", "execution_date": "2024-03-01T00:00:00+00:00", "conf": {"a": 1}}
    run = call("POST", "/dags/old/dagRuns", order)
    assert (run["execution_date"], run["external_trigger"], run["conf"]) == (
        "2024-03-01T00:00:00Z",
        True,
        {"a": 1},
    )
    call("POST", "/dags/old/dagRuns", order, 409)
    call("POST", "/dags/old/dagRuns", order | {"logical_date": "2024-03-02"}, 422)
    shared.finish("old")
    assert call("GET", "/dags/old/dagRuns/r")["state"] == "failed"
    for day, found in (("01", 1), ("02", 0)):
        listed = call(
            "GET", f"/dags/old/dagRuns?execution_date_gte=2024-03-{day}T00:00:00Z&order_by=-execution_date"
        )
        assert listed["total_entries"] == found

    task = "/dags/old/dagRuns/r/taskInstances/t"
    text = call("GET", f"{task}/logs/1", Accept="*/*")
    assert 'say "2024-03-01"' in text
    assert call("GET", f"{task}/logs/1", Accept="application/json")["content"] == text
    assert call("PATCH", task, {"new_state": "success"})["state"] == "failed"  # a dry run, as in Airflow 2
    assert call("PATCH", task, {"new_state": "success", "dry_run": False})["state"] == "success"
    assert shared.finish("old") == "success"
    clearing = {"dry_run": False, "only_failed": False, "include_subdags": True}
    assert (
        call("POST", "/dags/old/clearTaskInstances", clearing)["task_instances"][0]["execution_date"]
        == run["execution_date"]
    )
    assert shared.finish("old") == "failed"
    assert call("GET", "/dags/old/dagRuns/r/taskInstances")["task_instances"][0]["try_number"] == 2
