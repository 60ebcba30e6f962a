"""Each callback's state, error and log can be seen, whichever process calls it."""

import json

import pytest

from tests.support.server import NATIVE, run_path, until

IMPORTS = f"""{NATIVE}
from slipstream import BaseNotifier, DeadlineAlert, DeadlineReference, SyncCallback

def fine(*_):
    print("all is well")

def broken(*_):
    raise OSError("the pager is down")

def dies(_):
    os.kill(os.getpid(), signal.SIGKILL)

def held(context):
    gate(context["dag"].dag_id)

class Chat(BaseNotifier):
    def notify(self, context):
        broken()

"""
DOWN = "OSError: the pager is down"


@pytest.fixture
def name(request):
    return "".join(letter for letter in request.node.name if letter.isalnum())


def define(server, name, task="", dag="", command="true"):
    operator = f"BashOperator(task_id='t', bash_command={command!r}, {task})"
    server.define(name, f"with DAG({name!r}, {dag}):\n    {operator}\n", IMPORTS)


def listed(server, name, query="", run_id="r"):
    return server.get(f"{run_path(name, run_id)}/callbacks{query}")["callbacks"]


def brief(callbacks):
    return [(each["kind"], each["name"], each["state"], each["error"]) for each in callbacks]


def settled(server, name, count, run_id="r"):
    def ended():
        found = listed(server, name, "?state=success&state=failed", run_id)
        return len(found) == count and found

    return until(ended, f"the end of {count} callbacks")


def log_of(server, callback):
    path = f"{run_path(callback['dag_id'], callback['dag_run_id'])}/callbacks/logs/{callback['log_id']}"
    return "\n".join(line["event"] for line in server.get(path)["content"])


def why(server, name):
    return " ".join(step["text"] for step in server.get(run_path(name, "r") + "/why")["steps"])


def test_each_function_of_a_task_and_a_run_has_its_own_result(shared, name):
    task = "on_execute_callback=fine, on_success_callback=[broken, fine]"
    define(shared, name, task, "on_success_callback=[fine, Chat()]")
    assert shared.run(name) == "success"
    found = settled(shared, name, 5)
    assert brief(found) == [
        ("execute", "fine", "success", None),
        ("success", "broken", "failed", DOWN),
        ("success", "fine", "success", None),
        ("success", "fine", "success", None),
        ("success", "Chat", "failed", DOWN),
    ]
    assert [(each["task_id"], each["try_number"]) for each in found] == [("t", 1)] * 3 + [(None, None)] * 2
    assert listed(shared, name, "?task_id=t") == found[:3] and found[0]["duration"] >= 0
    assert log_of(shared, found[1]) == shared.log(name, "t")
    assert "all is well" in log_of(shared, found[4]) and DOWN in log_of(shared, found[4])
    assert f"success callback Chat of {name}/r failed at " in why(shared, name)
    assert "callback broken" in shared.why(name) and "Chat" not in shared.why(name)
    metrics = shared.request("GET", "/metrics").body
    assert f'slipstream_callback_failures_total{{dag_id="{name}"}} 2.0' in metrics
    assert f'slipstream_callback_successes_total{{dag_id="{name}"}} 3.0' in metrics

    table = shared.command("runs", "callbacks", name, "r").stdout
    assert DOWN in table and f"--log {found[1]['log_id']}" in table
    assert "Traceback" in shared.command("runs", "callbacks", name, "r", "--log", found[4]["log_id"]).stdout
    assert (
        json.loads(shared.command("runs", "callbacks", name, "r", "--task=t", "--json").stdout) == found[:3]
    )

    shared.run(name, "other")
    shared.call("GET", f"{run_path(name, 'other')}/callbacks/logs/{found[4]['log_id']}", status=404)
    shared.call("GET", f"{run_path(name, 'r')}/callbacks/logs/..", status=404)
    shared.call("GET", f"{run_path(name, 'unknown')}/callbacks", status=404)
    (file,) = shared.home.glob(f"logs/*/{found[4]['log_id']}.log")
    shared.call("DELETE", run_path(name, "r"), status=204)
    until(lambda: not file.exists(), "the removal of the log")


@pytest.mark.parametrize("owner", ["task", "dag"])
def test_a_slow_callback_is_running_and_the_next_is_pending(shared, name, owner):
    define(shared, name, **{owner: "on_success_callback=[held, fine]"})
    shared.trigger(name)
    expected = [("success", "held", "running", None), ("success", "fine", "pending", None)]
    until(lambda: brief(listed(shared, name)) == expected, "a running callback")
    assert "callback held of" in why(shared, name) and "is running" in why(shared, name)
    shared.open_gate(name)
    assert [each["state"] for each in settled(shared, name, 2)] == ["success", "success"]


def test_a_set_that_waits_for_its_turn_is_pending(shared, name):
    define(shared, name, dag="on_success_callback=held")
    for number in range(5):
        shared.run(name, f"r{number}")
    assert brief(listed(shared, name, run_id="r4")) == [("success", None, "pending", None)]
    assert 'slipstream_callback_jobs{state="pending"} 1.0' in shared.request("GET", "/metrics").body
    shared.open_gate(name)
    assert brief(settled(shared, name, 1, "r4")) == [("success", "held", "success", None)]


@pytest.mark.parametrize("owner", ["task", "dag"])
def test_a_callback_whose_process_is_killed_has_failed(shared, name, owner):
    define(shared, name, **{owner: "on_success_callback=[fine, dies, fine]"})
    assert shared.run(name) == "success"
    first, killed, last = settled(shared, name, 3)
    assert (first["state"], killed["state"], last["state"]) == ("success", "failed", "failed")
    assert "SIGKILL" in killed["error"] and last["error"] == f"it was not called: {killed['error']}"


def test_a_callback_that_is_stopped_says_why(shared, name):
    define(shared, name, "on_success_callback=held")
    shared.trigger(name)
    until(lambda: listed(shared, name, "?state=running"))
    shared.call("POST", run_path(name, "r") + "/cancel")
    assert settled(shared, name, 1)[0]["error"].startswith("stopped (cancelled by ")


def test_the_callback_of_a_task_that_died_belongs_to_its_try(shared, name):
    define(shared, name, "on_execute_callback=dies, on_failure_callback=broken")
    assert shared.run(name) == "failed"
    died, called = settled(shared, name, 2)
    assert "SIGKILL" in died["error"] and brief([called]) == [("failure", "broken", "failed", DOWN)]
    assert (called["task_id"], called["try_number"]) == ("t", 1) and called["log_id"] != died["log_id"]


def test_alerts_are_callbacks_too(shared, name):
    deadline = "DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, timedelta(0), SyncCallback(Chat))"
    schedule = "schedule='@once', start_date=datetime(2024, 1, 1), is_paused_upon_creation=False"
    dag = f"{schedule}, deadline={deadline}, sla_miss_callback=fine"
    define(shared, name, "sla=timedelta(seconds=1)", dag, "sleep 60")
    (run,) = until(lambda: shared.runs(name))
    found = sorted(settled(shared, name, 2, run["dag_run_id"]), key=lambda each: each["kind"])
    assert brief(found) == [("deadline", "Chat", "failed", DOWN), ("sla", "fine", "success", None)]
    assert [each["task_id"] for each in found] == [None, "t"]


def test_a_file_that_no_longer_loads_fails_the_set_and_errors_are_masked(shared, name):
    source = f"""
    if is_open({name!r}):
        raise ValueError("refused tok-51c9e0d2")
    with DAG({name!r}, on_success_callback=fine):
        EmptyOperator(task_id="t")
    """
    shared.define(name, source, IMPORTS)
    shared.open_gate(name)
    shared.run(name)
    assert brief(settled(shared, name, 1)) == [
        ("success", None, "failed", "ValueError: refused tok-51c9e0d2")
    ]
    shared.call("POST", "/variables", {"key": "pager_token", "value": "tok-51c9e0d2"}, 201)
    assert listed(shared, name)[0]["error"] == "ValueError: refused ***"


def test_a_callback_that_is_lost_has_failed_and_is_called_again(server):
    define(server.start(), "d", dag="on_success_callback=held")
    server.trigger("d")
    until(lambda: brief(listed(server, "d")) == [("success", "held", "running", None)])
    server.kill_everything()
    server.open_gate("d")
    lost, again = settled(server.start(), "d", 2)
    assert lost["error"].startswith("lost: ") and again["state"] == "success"
