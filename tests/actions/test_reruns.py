"""Clearing, marking, cancelling and timing out, and runs that depend on the past."""

import itertools
import os
import signal

import pytest

from tests.support.server import is_alive, run_path, until

_numbers = itertools.count()


@pytest.fixture
def name():
    return f"dag{next(_numbers)}"


def define_three(server, name, version="v1", steps=("extract", "load", "report")):
    source = f"""
    def step(ti):
        assert ti.task_id != "load" or is_open("{name}"), "the warehouse is down"
        return f"{version} try {{ti.try_number}}"
    from slipstream import chain
    with DAG("{name}"):
        chain(*[PythonOperator(task_id=task_id, python_callable=step) for task_id in {steps}])
    """
    server.define(name, source)


@pytest.fixture
def failed(shared, name):
    """A DAG whose run `r` has failed at the second of three tasks."""
    define_three(shared, name)
    assert shared.run(name, logical_date="2024-03-01") == "failed"
    return name


def clear(server, dag_id, **body):
    cleared = server.call("POST", f"/dags/{dag_id}/clearTaskInstances", {"dry_run": False, **body})
    return [instance["task_id"] for instance in cleared["task_instances"]]


def test_clearing_previews_by_default_and_then_reruns_only_what_failed(shared, failed):
    preview = shared.call("POST", f"/dags/{failed}/clearTaskInstances", {"dag_run_id": "r"})
    assert [instance["state"] for instance in preview["task_instances"]] == ["failed", "upstream_failed"]
    assert shared.finish(failed) == "failed"
    shared.open_gate(failed)
    assert clear(shared, failed, dag_run_id="r") == ["load", "report"]
    assert shared.finish(failed) == "success"
    assert shared.tries(failed) == {"extract": 1, "load": 2, "report": 1}
    assert "the warehouse is down" in shared.log(failed, "load", try_number=1)


def test_a_clear_reaches_up_down_and_across_dates(shared, failed):
    shared.run(failed, "next", logical_date="2024-03-02T18:00Z")
    look = {"dry_run": True, "only_failed": False, "task_ids": ["load"]}
    assert clear(shared, failed, **look, dag_run_id="r", include_upstream=True) == ["extract", "load"]
    assert clear(shared, failed, **look, dag_run_id="r", include_downstream=True) == ["load", "report"]
    assert clear(shared, failed, **look, dag_run_id="r", include_future=True) == ["load", "load"]
    assert clear(shared, failed, **look, dag_run_id="r", include_past=True) == ["load"]
    assert clear(shared, failed, **look, start_date="20240302", end_date="2024/03/02") == ["load"]
    path = f"/dags/{failed}/clearTaskInstances"
    assert "laod" in shared.call("POST", path, {"task_ids": ["laod"]}, status=404)["detail"]
    shared.call("POST", path, {"start_date": "2024-03-02", "end_date": "2024-03-01"}, status=422)


def test_a_clear_takes_the_newest_code_unless_told_otherwise(shared, failed):
    define_three(shared, failed, "v2", ("extract", "load", "publish"))
    shared.open_gate(failed)
    clear(shared, failed, dag_run_id="r", run_on_latest_version=False)
    assert shared.finish(failed) == "success" and shared.xcom(failed, "report") == "v1 try 1"
    preview = shared.call("POST", run_path(failed, "r") + "/clear", {})
    assert preview["added"] == [{"dag_run_id": "r", "task_id": "publish"}]
    shared.call("POST", run_path(failed, "r") + "/clear", {"dry_run": False})
    assert shared.finish(failed) == "success" and shared.xcom(failed, "load") == "v2 try 3"
    assert shared.states(failed) == {
        "extract": "success",
        "load": "success",
        "report": "removed",
        "publish": "success",
    }
    history = shared.get(run_path(failed, "r") + "/taskInstances/load/tries")["task_instances"]
    assert [shown["dag_version"]["version_number"] for shown in history] == [1, 1, 2]


@pytest.mark.parametrize(("state", "report"), [("success", "success"), ("skipped", "skipped")])
def test_marking_a_failed_task_frees_what_it_had_stopped(shared, failed, state, report):
    path = run_path(failed, "r") + "/taskInstances/load"
    assert (
        shared.call("PATCH", path + "/dry_run", {"new_state": state})["task_instances"][0]["state"]
        == "failed"
    )
    shared.call("PATCH", path, {"new_state": state, "note": "loaded by hand"})
    assert shared.finish(failed) == "success"
    assert shared.states(failed) == {"extract": "success", "load": state, "report": report}
    assert shared.instances(failed)["load"]["note"] == "loaded by hand"


def test_marking_a_run_as_a_success_marks_its_tasks(shared, failed):
    assert shared.call("PATCH", run_path(failed, "r"), {"state": "success"})["state"] == "success"
    assert set(shared.states(failed).values()) == {"success"}


def define_stubborn(server, name, settings=""):
    """Its first try holds a lock, and has a child in a session of its own that ignores TERM."""
    source = f"""
    import fcntl, subprocess
    def hold(ti, run_id):
        lock = open(os.environ["SCRATCH"] + "/{name}.lock", "w")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if (run_id, ti.try_number) == ("r", 1):
            child = subprocess.Popen(["bash", "-c", "trap '' TERM; sleep 600"], start_new_session=True, pass_fds=[lock.fileno()])
            note(f"{name} {{child.pid}}")
            time.sleep(600)
    with DAG("{name}", {settings}):
        PythonOperator(task_id="hold", python_callable=hold) >> EmptyOperator(task_id="after")
    """
    server.define(name, source)
    server.trigger(name)
    (line,) = until(lambda: [line for line in server.journal() if line.startswith(f"{name} ")])
    return line.split()[1]


def test_clearing_a_running_task_stops_all_of_it_before_the_next_try(shared, name):
    child = define_stubborn(shared, name)
    path = f"/dags/{name}/clearTaskInstances"
    shared.call(
        "POST", path, {"only_running": True, "prevent_running_task": True, "dry_run": False}, status=409
    )
    assert clear(shared, name, only_running=True) == ["hold"]
    assert shared.finish(name) == "success"
    assert shared.tries(name)["hold"] == 2 and not is_alive(child)
    assert "cleared by admin" in shared.log(name, "hold")


def test_a_daemon_outlives_a_success_but_not_one_that_a_clear_has_overruled(shared, name):
    """The first try handles the stop and returns, and the second succeeds undisturbed."""
    source = f"""
    import signal, subprocess
    def start(ti):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        note(f"{name} {{subprocess.Popen(['sleep', '60']).pid}}")
        if ti.try_number == 1:
            signal.sigwait([signal.SIGTERM])
    with DAG("{name}"):
        PythonOperator(task_id="start", python_callable=start)
    """

    def daemons():
        return [int(line.split()[1]) for line in shared.journal() if line.startswith(f"{name} ")]

    shared.define(name, source)
    shared.trigger(name)
    until(daemons)
    clear(shared, name, only_running=True)
    assert shared.finish(name) == "success"
    assert list(map(is_alive, daemons())) == [False, True]
    os.kill(daemons()[1], signal.SIGKILL)


def test_a_daemon_ends_if_its_task_succeeds_between_a_clear_and_the_stop(server):
    source = """
    import subprocess
    def start():
        if not is_open("end"):
            note(str(subprocess.Popen(["sleep", "60"]).pid))
        while not is_open("end"):
            time.sleep(0.005)
    with DAG("d"):
        PythonOperator(task_id="start", python_callable=start)
    """
    server.start()
    server.define("d", source)
    server.trigger("d")
    (daemon,) = until(server.journal)
    # The row changes as in a clear, but with no event that would have the leader stop the task.
    server.sql("UPDATE task_instance SET state = 'restarting', overruled = 'cleared by admin'")
    server.open_gate("end")
    until(lambda: server.sql("SELECT 1 FROM attempt WHERE state IS NOT NULL"))
    assert not is_alive(daemon)


def test_a_cancelled_run_stops_and_a_rerun_of_its_failures_completes_it(shared, name):
    child = define_stubborn(shared, name)
    cancelled = shared.call("POST", run_path(name, "r") + "/cancel")
    assert (cancelled["state"], cancelled["reason"]) == ("failed", "cancelled by admin")
    assert shared.states(name) == {"hold": "failed", "after": "skipped"}
    shared.call("POST", run_path(name, "r") + "/cancel", status=409)
    assert clear(shared, name, only_failed=True) == ["hold", "after"]
    assert shared.finish(name) == "success" and not is_alive(child)


def test_a_run_that_times_out_is_stopped_before_the_next_starts_and_alerts_once(shared, name):
    alert = f"lambda context: note('alert {name} ' + context['reason'])"
    child = define_stubborn(
        shared, name, f"dagrun_timeout=timedelta(seconds=3), max_active_runs=1, on_failure_callback={alert}"
    )
    assert shared.run(name, "next") == "success" and not is_alive(child)
    assert "dagrun_timeout" in shared.get(run_path(name, "r"))["reason"]
    assert shared.states(name) == {"hold": "skipped", "after": "skipped"}
    until(lambda: not shared.sql("SELECT FROM callback"))
    assert shared.journal().count(f"alert {name} timed_out") == 1


def define_days(server, name, days, settings, fails="False", **first):
    source = f"""
    def step(ti, ds):
        note(f"{name} {{ds[-2:]}} {{ti.task_id}}")
        assert not ({fails})
    with DAG("{name}", schedule="@daily", start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, {days}),
             catchup=True, is_paused_upon_creation=False, {settings}):
        PythonOperator(task_id="a", python_callable=step, **{first}) >> PythonOperator(task_id="b", python_callable=step)
    """
    server.define(name, source)
    return lambda: [line.removeprefix(f"{name} ") for line in server.journal() if line.startswith(f"{name} ")]


@pytest.mark.parametrize(("setting", "breaks"), [("depends_on_past", "a"), ("wait_for_downstream", "b")])
def test_a_run_that_waits_for_an_older_one_gives_it_its_place(shared, name, setting, breaks):
    fails = f"(ds, ti.task_id, ti.try_number) == ('2024-01-01', '{breaks}', 1)"
    journal = define_days(shared, name, 3, "max_active_runs=1", fails, **{setting: True})
    until(lambda: [run["state"] for run in shared.runs(name)] == ["failed", "running"])
    before = len(journal())
    clear(shared, name)
    assert [run["state"] for run in shared.finish_runs(name, 3)] == ["success"] * 3
    assert journal()[before:] == ["01 a", "01 b", "02 a", "02 b", "03 a", "03 b"][breaks == "b" :]


def test_depends_on_past_orders_runs_that_are_active_together(shared, name):
    journal = define_days(shared, name, 20, "", depends_on_past=True)
    shared.finish_runs(name, 20)
    assert [line for line in journal() if line.endswith("a")] == [f"{day:02} a" for day in range(1, 21)]


def test_thirty_cleared_runs_queue_oldest_first_under_the_limit(shared, name):
    journal = define_days(shared, name, 30, "max_active_runs=1")
    shared.finish_runs(name, 30)
    assert len(clear(shared, name, only_failed=False)) == 60
    shared.finish_runs(name, 30)
    assert journal() == [f"{day:02} {task_id}" for day in range(1, 31) for task_id in "ab"] * 2
