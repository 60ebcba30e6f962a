"""Concurrency keys, priorities and rate limits, on a real server."""

import signal
from datetime import UTC, datetime, timedelta

from tests.support.server import run_path, until

NOTING = """
with DAG("{}", {}):
    @task({})
    def t(dag_run=None):
        note(f"{{dag_run.dag_id}} {{dag_run.run_id}}")
        gate(dag_run.dag_id)

    t()
"""


def define(server, dag_id, arguments, of_task=""):
    server.define(dag_id, NOTING.format(dag_id, arguments, of_task))


def started(server, dag_id):
    return [line.split()[1] for line in server.journal() if line.split()[0] == dag_id]


def why(server, dag_id, run_id):
    steps = server.get(run_path(dag_id, run_id) + "/why")["steps"]
    return [step["kind"] for step in steps], " ".join(step["text"] for step in steps)


def test_keys_take_turns_and_priority_orders_a_key_also_after_a_kill(server):
    define(server.start(), "d", "max_active_runs=1")
    for run_id in ("a1", "a2", "a3", "a4", "cancelled", "deleted"):
        server.trigger("d", run_id, concurrency_key="a", priority=int(run_id == "a4"))
    until(lambda: started(server, "d"))
    server.stop(signal.SIGKILL)
    server.start()
    server.trigger("d", "b1", concurrency_key="b")
    server.trigger("d", "b2", concurrency_key="b")
    server.trigger("d", "plain")
    server.call("PATCH", run_path("d", "cancelled"), {"state": "failed"})
    server.call("DELETE", run_path("d", "deleted"), status=204)
    kinds, text = why(server, "d", "a3")
    assert kinds[:2] == ["turn", "max_active_runs"]
    assert "behind 2 queued runs with the concurrency key 'a'" in text and "takes turns" in text
    server.open_gate("d")
    server.finish_runs("d", 8)
    assert started(server, "d") == ["a1", "a4", "b1", "plain", "a2", "b2", "a3"]


def test_a_key_has_its_own_limit_which_a_cleared_run_obeys_too(shared):
    define(shared, "each", "max_active_runs_per_key=1")
    for run_id, key in (("a1", "a"), ("a2", "a"), ("b1", "b"), ("n1", None), ("n2", None)):
        shared.trigger("each", run_id, concurrency_key=key)
    until(lambda: sum(run["state"] == "running" for run in shared.runs("each")) == 4)
    kinds, text = why(shared, "each", "a2")
    assert kinds[:2] == ["max_active_runs_per_key", "running"] and "'a' is held by a1" in text
    shared.call("PATCH", run_path("each", "a1"), {"state": "failed"})
    until(lambda: shared.get(run_path("each", "a2"))["state"] == "running")
    shared.call("POST", run_path("each", "a1") + "/clear", {"dry_run": False})
    assert "'a' is held by a2" in why(shared, "each", "a1")[1]
    shared.open_gate("each")
    runs = {run["dag_run_id"]: run for run in shared.finish_runs("each", 5)}
    assert runs["a1"]["state"] == "success" and runs["a1"]["start_date"] >= runs["a2"]["end_date"]


def test_a_backlog_of_callers_does_not_starve_the_schedule(shared):
    define(shared, "mixed", "max_active_runs=1")
    for number in range(5):
        shared.trigger("mixed", f"a{number}", concurrency_key="a")
    until(lambda: started(shared, "mixed"))
    define(shared, "mixed", 'max_active_runs=1, schedule="@once", start_date=datetime(2024, 1, 1)')
    until(lambda: len(shared.runs("mixed")) == 6)
    shared.open_gate("mixed")
    shared.finish_runs("mixed", 6)
    assert started(shared, "mixed")[1].startswith("scheduled")


def test_a_run_with_priority_gives_way_to_the_one_that_it_depends_on(shared):
    define(shared, "past", "max_active_runs_per_key=1", "depends_on_past=True")
    shared.set_paused("past", True)
    shared.open_gate("past")
    for day in (1, 2, 3):
        shared.trigger("past", f"d{day}", logical_date=f"2024-01-0{day}", concurrency_key="a", priority=day)
    shared.set_paused("past", False)
    shared.finish_runs("past", 3)
    assert started(shared, "past") == ["d1", "d2", "d3"]


def test_a_run_with_a_key_waits_for_its_date_and_holds_nobody_up(shared):
    define(shared, "later", "")
    shared.open_gate("later")
    soon = datetime.now(UTC) + timedelta(seconds=1)
    shared.trigger("later", "never", concurrency_key="a", priority=9, logical_date="2999-01-01")
    shared.trigger("later", concurrency_key="a", run_after=soon.isoformat())
    assert shared.finish("later") == "success" and started(shared, "later") == ["r"]
    assert datetime.fromisoformat(shared.get(run_path("later", "r"))["start_date"]) >= soon


def test_a_rate_limit_spaces_starts(shared):
    define(shared, "spaced", "run_rate_limit=(2, timedelta(seconds=0.5))")
    shared.open_gate("spaced")
    for number in range(6):
        shared.trigger("spaced", f"r{number}", concurrency_key="a" if number % 2 else None)
    starts = sorted(datetime.fromisoformat(run["start_date"]) for run in shared.finish_runs("spaced", 6))
    assert all(
        later - start >= timedelta(seconds=0.5) for start, later in zip(starts, starts[2:], strict=False)
    )


def test_a_rate_limit_holds_across_a_clear_a_deletion_and_a_kill_and_for_backfills(server):
    daily = 'schedule="@daily", start_date=datetime(2024, 1, 1), is_paused_upon_creation=False'
    server.start("--use-job-schedule=false")
    define(server, "d", f"run_rate_limit=(2, timedelta(hours=1)), {daily}")
    server.open_gate("d")
    for run_id, hour in (("r", 1), ("deleted", 2)):
        assert server.run("d", run_id, logical_date=f"2024-01-01T0{hour}:00") == "success"
    server.call("DELETE", run_path("d", "deleted"), status=204)
    server.call("POST", run_path("d", "r") + "/clear", {"dry_run": False})
    server.call("POST", "/backfills", {"dag_id": "d", "from_date": "2024-01-01", "to_date": "2024-01-01"})
    server.stop(signal.SIGKILL)
    server.start("--use-job-schedule=false")
    server.define("other", 'with DAG("other"): EmptyOperator(task_id="t")')
    assert server.run("other") == "success"  # so the leader has looked at its queues
    for run in server.runs("d"):
        kinds, text = why(server, "d", run["dag_run_id"])
        assert kinds == ["run_rate_limit"] and "2 starts within 1:00:00. The next run may start at" in text
    define(server, "d", f"run_rate_limit=(4, timedelta(hours=1)), {daily}")
    assert [run["state"] for run in server.finish_runs("d", 2)] == ["success"] * 2
