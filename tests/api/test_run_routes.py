"""Waiting for runs, and deleting runs and DAGs."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.server import run_path, until

SUMS = """
with DAG("sums"):
    @task
    def numbers(dag_run=None):
        gate(dag_run.run_id)
        return [1, 2]

    @task
    def double(n):
        return 2 * n

    double.expand(n=numbers())
"""
DAILY = """
with DAG("daily", schedule="@daily", start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, 2), catchup=True):
    PythonOperator(task_id="t", python_callable=lambda ds: note(ds))
"""


def test_a_trigger_waits_for_its_result_or_for_as_long_as_it_says(shared):
    shared.define("sums", SUMS)
    path = "/dags/sums/dagRuns?result=double&result=numbers&wait="
    early = shared.call("POST", f"{path}0.05", {"dag_run_id": "held"})
    assert early["state"] in ("queued", "running") and early["results"] is None
    with ThreadPoolExecutor() as client:
        answer = client.submit(shared.call, "POST", f"{path}50", {"dag_run_id": "r"})
        until(lambda: len(shared.runs("sums")) == 2)
        shared.open_gate("r")
        assert answer.result()["results"] == {"double": [2, 4], "numbers": [1, 2]}
    assert (
        "did you mean 'double'"
        in shared.call("POST", "/dags/sums/dagRuns?wait=1&result=doubel", {}, 404)["detail"]
    )
    assert len(shared.runs("sums")) == 2

    mapped_over = run_path("sums", "r") + "/taskInstances/numbers/xcomEntries/return_value"
    shared.call("PATCH", mapped_over, {"value": [3]}, 409)
    for busy in (run_path("sums", "held"), "/dags/sums"):
        assert "held is running" in shared.call("DELETE", busy, status=409)["detail"]
    assert shared.xcom("sums", "numbers") == [1, 2]


def test_a_deleted_run_is_not_made_again_and_a_deleted_dag_comes_back_new(shared):
    shared.define("daily", DAILY)
    shared.set_paused("daily", False)
    first, second = shared.finish_runs("daily", 2)
    shared.call("DELETE", run_path("daily", first["dag_run_id"]), status=204)
    assert shared.run("daily", "later", logical_date="2024-01-02") == "success"
    assert {run["dag_run_id"] for run in shared.runs("daily")} == {second["dag_run_id"], "later"}
    assert shared.get("/dags/daily/dagRuns/~/taskInstances?limit=0")["total_entries"] == 2

    shared.call("DELETE", "/dags/daily")
    assert until(lambda: shared.dag("daily"))["is_paused"] and not shared.runs("daily")
    shared.set_paused("daily", False)
    shared.finish_runs("daily", 2)
    assert sorted(shared.journal()) == ["2024-01-01"] * 2 + ["2024-01-02"] * 3


def test_old_runs_show_from_their_own_version(shared):
    shared.define(
        "renamed", 'with DAG("renamed"): PythonOperator(task_id="old", python_callable=lambda: 1, queue="q")'
    )
    shared.run("renamed")
    shared.define("renamed", 'with DAG("renamed"): EmptyOperator(task_id="new")')
    old = run_path("renamed", "r") + "/taskInstances/old"
    assert shared.get(old)["queue"] == "q"
    for below in (
        "tries",
        "tries/1",
        "logs/1",
        "xcomEntries/return_value",
        "why",
        "dependencies",
        "listMapped",
    ):
        assert shared.get(f"{old}/{below}")


def test_the_result_of_a_map_over_nothing_is_an_empty_list(shared):
    shared.define("nothing", SUMS.replace("sums", "nothing").replace("[1, 2]", "[]"))
    shared.open_gate("empty")
    waited = shared.call("POST", "/dags/nothing/dagRuns?wait=50&result=double", {"dag_run_id": "empty"})
    assert waited["results"] == {"double": []}
