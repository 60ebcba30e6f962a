"""A run that was ended before its tasks succeeds only once they have run, or somebody has marked them."""

import itertools

import pytest

from tests.support.server import run_path, until

_numbers = itertools.count()
BRANCHES = """
join = PythonOperator(task_id="join", python_callable=list, trigger_rule="none_failed")
for side in "ab":
    task(gate, task_id=f"{side}1")(NAME) >> EmptyOperator(task_id=f"{side}2") >> join
"""


@pytest.fixture
def name():
    return f"dag{next(_numbers)}"


def define(server, name, body, settings=""):
    lines = "".join(f"    {line}\n" for line in body.strip().splitlines())
    server.define(name, f"NAME = {name!r}\nwith DAG(NAME, {settings}):\n{lines}")


def cancel_when(server, name, *, running):
    server.trigger(name)
    path = run_path(name, "r")
    until(lambda: server.get(f"{path}/taskInstances?state=running")["total_entries"] == running)
    server.call("POST", f"{path}/cancel")
    assert server.finish(name) == "failed"
    server.open_gate(name)


def retry(server, name, *task_ids, **more):
    body = {"dag_run_id": "r", "task_ids": task_ids or None, "include_downstream": True, "dry_run": False}
    return server.call("POST", f"/dags/{name}/clearTaskInstances", body | more)


def mark(server, name, task_id, state):
    return server.call("PATCH", f"{run_path(name, 'r')}/taskInstances/{task_id}", {"new_state": state})


def names(instances):
    return sorted(instance["task_id"] for instance in instances)


def test_retrying_one_branch_does_not_make_up_for_the_other(shared, name):
    define(shared, name, BRANCHES)
    cancel_when(shared, name, running=2)
    assert retry(shared, name, "a1")["left_cut_short"] == 2
    assert shared.finish(name) == "failed"
    assert shared.states(name)["join"] == "upstream_failed" and shared.instances(name)["b2"]["cut_short"]
    assert "cut short" in shared.get(run_path(name, "r") + "/why")["steps"][0]["text"]

    again = retry(shared, name, "b1", include_downstream=False, include_cut_short=True)
    assert {"b1", "b2", "join"} <= set(names(again["task_instances"])) and not again["left_cut_short"]
    assert shared.finish(name) == "success" and set(shared.states(name).values()) == {"success"}


def test_marks_settle_only_the_tasks_that_they_name(shared, name):
    define(shared, name, BRANCHES.replace(" >> join", ""))
    cancel_when(shared, name, running=2)
    shared.call("PATCH", run_path(name, "r"), {"state": "queued"})
    assert shared.finish(name) == "failed"
    marked = shared.command("tasks", "mark", name, "r", "a1", "success")
    assert "frees a2 to run" in marked.stderr and "that it cut short" in marked.stdout
    assert shared.finish(name) == "failed" and shared.states(name)["a2"] == "success"
    assert mark(shared, name, "b2", "skipped")["total_entries"] == 1
    assert shared.finish(name) == "failed"
    retry(shared, name, "join")
    mark(shared, name, "b1", "skipped")
    assert shared.finish(name) == "success"


def test_the_command_line_says_what_a_clear_leaves_out(shared, name):
    define(shared, name, BRANCHES)
    cancel_when(shared, name, running=2)
    clear = ("tasks", "clear", name, "--run", "r", "--task", "a1", "--downstream", "--yes")
    assert "without 2 other task instances" in shared.command(*clear, "--dry-run").stdout
    assert "Cleared 5 task instances" in shared.command(*clear, "--cut-short").stdout
    assert shared.finish(name) == "success"


def test_what_fail_fast_stopped_is_still_owed_after_the_failure_is_mended(shared, name):
    body = """
task(lambda: 1 / is_open(NAME), task_id="broken", priority_weight=9)()
task(list, task_id="other", pool="no_such_pool")()
    """
    define(shared, name, body, "fail_fast=True")
    assert shared.run(name) == "failed"
    shared.open_gate(name)
    retry(shared, name, "broken")
    assert shared.finish(name) == "failed"
    assert shared.states(name) == {"broken": "success", "other": "skipped"}


def test_a_task_that_went_ahead_on_part_of_a_map_runs_again_with_the_rest(shared, name):
    body = """
each = task(lambda n: gate(NAME) or n, task_id="each", max_active_tis_per_dag=1).expand(n=[1, 2, 3])
task(lambda parts: sum(parts), task_id="total", trigger_rule="all_done")(each)
    """
    define(shared, name, body)
    cancel_when(shared, name, running=1)
    retry(shared, name, ["each", 0])
    assert shared.finish(name) == "failed" and shared.xcom(name, "total") == 1
    assert names(retry(shared, name)["task_instances"]) == ["each", "each", "total"]
    assert shared.finish(name) == "success" and shared.xcom(name, "total") == 6


def test_a_task_of_a_mapped_group_is_still_cut_short_once_the_group_has_expanded(shared, name):
    body = """
from slipstream import task_group
@task_group
def group(n):
    task(str, task_id="first")(n), task(str, task_id="second")(n)
group.expand(n=task(lambda: gate(NAME) or [1, 2], task_id="source")())
    """
    define(shared, name, body)
    cancel_when(shared, name, running=1)
    retry(shared, name, "source", "group.first", include_downstream=False)
    assert shared.finish(name) == "failed"
    assert names(retry(shared, name)["task_instances"]) == ["group.second"] * 2
    assert shared.finish(name) == "success"


@pytest.mark.parametrize("revival", ["retry", "mark"])
def test_work_is_not_taken_up_again_without_the_setup_that_its_teardown_undid(shared, name, revival):
    body = """
cluster = Path(os.environ["SCRATCH"], NAME)
create = task(lambda: cluster.mkdir(), task_id="create")()
drop = task(lambda: cluster.rmdir(), task_id="drop")().as_teardown(setups=create)
create >> task(gate, task_id="wait")(NAME) >> task(lambda: os.listdir(cluster), task_id="use")() >> drop
    """
    define(shared, name, body)
    shared.trigger(name)
    until(lambda: shared.states(name)["wait"] == "running")
    shared.call("POST", run_path(name, "r") + "/cancel")
    assert shared.finish(name) == "failed"
    shared.open_gate(name)
    if revival == "retry":
        assert names(retry(shared, name)["task_instances"]) == ["create", "drop", "use", "wait"]
    else:
        assert names(mark(shared, name, "wait", "success")["resumed"]) == ["create", "drop", "use"]
    assert shared.finish(name) == "success" and not (shared.scratch / name).exists()


def test_a_run_that_the_first_release_let_succeed_half_done_can_be_completed(shared, name):
    define(shared, name, BRANCHES.replace("none_failed", "all_success"))
    cancel_when(shared, name, running=2)
    retry(shared, name, "a1")
    shared.finish(name)
    # The first release passed the skip of b2 on to join, and then called the run a success.
    run = "(SELECT id FROM run WHERE dag_id = $1)"
    shared.sql(f"UPDATE task_instance SET state = 'skipped' WHERE task_id = 'join' AND run = {run}", name)
    shared.sql("UPDATE run SET state = 'success' WHERE dag_id = $1", name)
    assert names(retry(shared, name)["task_instances"]) == ["b1", "b2", "join"]
    assert shared.finish(name) == "success" and shared.states(name)["join"] == "success"
