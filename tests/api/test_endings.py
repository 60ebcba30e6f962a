"""A run, the answer to a wait and the event of a run's end say how it ended."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

import pytest

from slipstream.common.limits import LISTED_FAILURES
from tests.support.server import run_path, until
from tests.support.streams import Socket

FAILS = """
def fails(name, text="card declined", **settings):
    def fail():
        raise ValueError(text)
    return PythonOperator(task_id=name, python_callable=fail, **settings)
"""
DECLINED = "ValueError: card declined"


@pytest.fixture
def name(request):
    return "".join(letter for letter in request.node.name if letter.isalnum())


def define(server, name, body, settings=""):
    lines = "".join(f"    {line}\n" for line in body.strip().splitlines())
    server.define(name, f"{FAILS}\nNAME = {name!r}\nwith DAG(NAME, {settings}):\n{lines}")


def failure(task_id, error=DECLINED, map_index=-1):
    return {"task_id": task_id, "map_index": map_index, "error": error}


def ending(cause, *failed):
    root = failed[0] if cause == "failed" else failure(None, None, None)
    return {"cause": cause, **root, "failed_tasks": list(failed), "failed_task_count": len(failed)}


def ends(server, name, count=1):
    with Socket(server, f"/events?after=0&dag_id={name}&type=run&state=failed&state=success") as events:
        return [events.read()["ending"] for _ in range(count)]


def ended(server, name):
    """The run once it has ended. Its event must say the same."""
    server.finish(name)
    run = server.get(run_path(name, "r"))
    assert ends(server, name) == [run["ending"]]
    return run


def wait_until_running(server, name, task_id):
    until(lambda: server.states(name)[task_id] == "running")


def test_every_answer_names_the_root_task(shared, name):
    define(shared, name, 'fails("charge") >> EmptyOperator(task_id="ship")')
    waited = shared.call("POST", f"/dags/{name}/dagRuns?wait=60", {"dag_run_id": "r"})
    line = json.loads(shared.get(run_path(name, "r") + "/wait"))
    for answer in (waited, line, ended(shared, name), *shared.runs(name)):
        assert answer["ending"] == ending("failed", failure("charge"))
        assert answer["reason"] == f"charge failed: {DECLINED}"
    assert "ending" not in shared.request("GET", "/api/v1" + run_path(name, "r")).body


def test_a_retry_that_succeeds_is_no_failure(shared, name):
    body = "task(lambda ti: 1 / (ti.try_number - 1), task_id='t', retries=1, retry_delay=timedelta(0))()"
    define(shared, name, body)
    assert shared.trigger(name)["ending"] is None
    run = ended(shared, name)
    assert (run["ending"], run["reason"]) == (ending("succeeded"), None)


def test_handled_failures_are_listed_up_to_a_limit(shared, name):
    body = f"""
many = task(lambda n: 1 / 0, task_id="many").expand(n=list(range({LISTED_FAILURES + 1})))
many >> EmptyOperator(task_id="refund", trigger_rule="one_failed")
"""
    define(shared, name, body)
    shared.trigger(name)
    run = ended(shared, name)
    told = run["ending"]
    assert (told["cause"], told["task_id"], told["failed_task_count"]) == ("succeeded", None, 21)
    errors = [task["error"] for task in told["failed_tasks"]]
    assert errors == ["ZeroDivisionError: division by zero"] * LISTED_FAILURES
    assert "and 20 more failed, which did not fail the run" in run["reason"]


def test_a_handled_failure_is_not_the_root_wherever_one_is_named(shared, name):
    body = 'fails("a", "handled") >> EmptyOperator(task_id="h", trigger_rule="one_failed") >> fails("b")'
    define(shared, name, body)
    shared.trigger(name)
    expected = ending("failed", failure("b"), failure("a", "ValueError: handled"))
    assert ended(shared, name)["ending"] == expected
    (shown,) = (run for run in shared.get("/overview?limit=100")["failing"]["first"] if run["dag_id"] == name)
    assert (shown["task_id"], shown["reason"]) == ("b", DECLINED)
    assert shared.get(run_path(name, "r") + "/why")["steps"][-1]["text"].endswith(f"{DECLINED}.")
    assert "Root failure: b: " in shared.command("run", shared.dags / f"{name}.py").stdout


def test_the_tasks_that_fail_fast_stops_have_not_failed(shared, name):
    define(shared, name, 'task(gate, task_id="slow")(NAME)\nfails("charge")', "fail_fast=True")
    shared.trigger(name)
    assert ended(shared, name)["ending"] == ending("failed", failure("charge"))


def test_a_map_that_is_too_long_is_the_root(shared, name):
    body = """
numbers = task(lambda: list(range(400)), task_id="numbers")()
task(lambda a, b: 1, task_id="wide").expand(a=numbers, b=numbers)
"""
    define(shared, name, body)
    shared.trigger(name)
    told = ended(shared, name)["ending"]
    assert (told["task_id"], told["failed_task_count"]) == ("wide", 1) and "160,000" in told["error"]


def test_a_killed_task_and_a_marked_task_are_roots(shared, name):
    define(shared, name, 'task(gate, task_id="t")(NAME) >> task(lambda: os.abort(), task_id="dies")()')
    shared.trigger(name)
    wait_until_running(shared, name, "t")
    shared.call("PATCH", run_path(name, "r") + "/taskInstances/t", {"new_state": "failed"})
    told = ended(shared, name)["ending"]
    assert told["task_id"] == "t" and told["error"] == "a person marked it"
    shared.call("PATCH", run_path(name, "r") + "/taskInstances/t", {"new_state": "success"})
    first, second = ends(shared, name, 2)
    assert first == told and second["task_id"] == "dies" and "SIGABRT" in second["error"]


def test_a_lost_task_is_the_root(server):
    define(server.start(), "d", 'task(gate, task_id="t")(NAME)')
    server.trigger("d")
    wait_until_running(server, "d", "t")
    server.kill_everything()
    lost = failure("t", "lost: its supervisor or host died")
    assert ended(server.start(), "d")["ending"] == ending("failed", lost)


def test_a_cancel_is_still_the_cause_after_a_teardown_has_failed(shared, name):
    define(shared, name, 'task(gate, task_id="t")(NAME) >> fails("tidy").as_teardown()')
    shared.trigger(name)
    wait_until_running(shared, name, "t")
    shared.call("POST", run_path(name, "r") + "/cancel")
    run = ended(shared, name)
    assert run["ending"] == ending("cancelled", failure("tidy"))
    assert run["reason"].startswith("cancelled by ")


def test_each_event_keeps_the_ending_of_its_time(shared, name):
    define(shared, name, 'task(gate, task_id="t")(NAME)', "dagrun_timeout=timedelta(seconds=0.2)")
    shared.trigger(name)
    assert ended(shared, name)["ending"] == ending("timed_out")
    shared.set_paused(name, True)
    shared.call("POST", run_path(name, "r") + "/clear", {"dry_run": False})
    assert shared.get(run_path(name, "r"))["ending"] is None
    shared.call("POST", run_path(name, "r") + "/cancel")
    assert shared.call("PATCH", run_path(name, "r"), {"state": "success"})["ending"] == ending("marked")
    assert ends(shared, name, 3) == [ending("timed_out"), ending("cancelled"), ending("marked")]


def test_the_runs_of_a_cancelled_backfill_are_cancelled(shared, name):
    settings = 'schedule="@daily", start_date=datetime(2024, 1, 1), is_paused_upon_creation=True'
    define(shared, name, 'task(gate, task_id="t")(NAME)', settings)
    dates = {"from_date": "2024-01-01T00:00:00Z", "to_date": "2024-01-02T00:00:00Z"}
    backfill = shared.call("POST", "/backfills", {"dag_id": name, **dates, "max_active_runs": 1})
    until(lambda: shared.runs(name)[0]["state"] == "running")
    shared.call("PUT", f"/backfills/{backfill['id']}/cancel")
    shared.open_gate(name)
    assert [run["ending"] for run in shared.finish_runs(name, 2)] == [
        ending("succeeded"),
        ending("cancelled"),
    ]


def test_a_secret_that_is_learnt_later_is_masked(shared, name):
    define(shared, name, 'fails("t", "refused tok-4f9a1c77")')
    shared.trigger(name)
    assert "tok-4f9a1c77" in ended(shared, name)["reason"]
    shared.call("POST", "/variables", {"key": "api_token", "value": "tok-4f9a1c77"}, 201)
    run = ended(shared, name)
    assert run["ending"] == ending("failed", failure("t", "ValueError: refused ***"))
    assert run["reason"] == "t failed: ValueError: refused ***"


def test_a_waiter_learns_that_its_run_was_deleted(shared, name):
    define(shared, name, 'EmptyOperator(task_id="t")', "is_paused_upon_creation=True")
    with ThreadPoolExecutor(1) as thread:
        waited = thread.submit(shared.call, "POST", f"/dags/{name}/dagRuns?wait=60", {"dag_run_id": "r"}, 404)
        until(lambda: shared.runs(name))
        url = f"http://127.0.0.1:{shared.port}/api/v2{run_path(name, 'r')}/wait"
        with urlopen(Request(url, headers={"Authorization": f"Bearer {shared.token}"})) as lines:
            assert json.loads(lines.readline())["ending"] is None
            shared.call("DELETE", run_path(name, "r"), status=204)
            last = json.loads(lines.readlines()[-1])
        assert last == {"state": None, "reason": "the run has been deleted", "ending": None}
        assert "deleted" in waited.result()["detail"]
