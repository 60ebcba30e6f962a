"""Dry runs change nothing, and count all that they do not list."""

from tests.support.server import run_path, until


def test_the_ending_of_a_run_is_previewed_as_it_then_happens(shared):
    source = """
        with DAG("tidy", schedule=None):
            wait = task(lambda: gate("never"), task_id="wait")()
            wait >> [EmptyOperator(task_id="a"), EmptyOperator(task_id="b")]
            wait >> task(lambda: None, task_id="sweep")().as_teardown()
    """
    shared.define("tidy", source)
    shared.trigger("tidy")
    run = run_path("tidy", "r")
    until(lambda: shared.states("tidy")["wait"] == "running")
    before = shared.states("tidy")

    assert shared.call("PATCH", run + "/dry_run", {"state": "success"})["becoming"] == {"success": 3}
    ending = shared.call("POST", run + "/cancel/dry_run?limit=1")
    assert (len(ending["task_instances"]), ending["total_entries"]) == (1, 3)
    assert ending["becoming"] == {"failed": 1, "skipped": 2}
    assert ending["awaits_teardowns"]
    assert shared.states("tidy") == before

    shared.call("POST", run + "/cancel")
    assert shared.finish("tidy") == "failed"
    assert shared.states("tidy") == {"wait": "failed", "a": "skipped", "b": "skipped", "sweep": "success"}
    shared.call("POST", run + "/cancel/dry_run", status=409)
    assert shared.call("PATCH", run + "/dry_run", {"state": "failed"})["total_entries"] == 0

    marking = shared.call("PATCH", run + "/taskInstances/wait/dry_run?limit=1", {"new_state": "success"})
    assert (len(marking["resumed"]), marking["total_resumed"]) == (1, 2)
    clearing = shared.call("POST", "/dags/tidy/clearTaskInstances?limit=0", {"only_failed": False})
    assert (clearing["task_instances"], clearing["total_entries"]) == ([], 4)


def test_a_backfills_preview_counts_what_it_would_run_again(shared):
    source = """
        with DAG("days", schedule="@daily", start_date=datetime(2024, 1, 1)):
            EmptyOperator(task_id="work")
    """
    shared.define("days", source)
    order = {"dag_id": "days", "from_date": "2024-03-01", "to_date": "2024-03-02"}
    shared.call("POST", "/backfills", order)
    shared.finish_runs("days", 2)
    wider = order | {"to_date": "2024-03-05", "reprocess_behavior": "completed"}
    plan = shared.call("POST", "/backfills/dry_run?limit=1", wider)
    assert (len(plan["backfills"]), plan["total_entries"], plan["run_again"]) == (1, 5, 2)
