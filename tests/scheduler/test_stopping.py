"""Every way to stop a task ends all of its processes, and says who asked."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.support import server as support
from tests.support.server import is_alive, process_tree, run_path, until

pytestmark = pytest.mark.slow

HYDRA = """
import ctypes, subprocess
from slipstream import BaseOperator

def spawn(name, script, **options):
    child = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, **options)
    note(f"{name} pid {int(child.stdout.readline())}")

class Hydra(BaseOperator):
    def execute(self, context):
        name = self.dag_id
        if context["ti"].try_number > 1:
            return survivors(name)
        note(f"{name} pid {os.getpid()}")
        spawn(name, "echo $$; exec sleep 600")
        spawn(name, "setsid sleep 600 & echo $!")
        spawn(name, "echo $$; kill -STOP $$", start_new_session=True)
        spawn(name, "trap '' TERM; echo $$; exec sleep 600", start_new_session=True, env={})
        note(f"{name} ready")
        if name == "suspended":
            os.kill(os.getpid(), signal.SIGSTOP)
        if name == "in_c":  # the second lock waits for ever, whatever signals come
            mutex = ctypes.create_string_buffer(128)
            for _ in range(2):
                ctypes.PyDLL(None).pthread_mutex_lock(mutex)
        if name == "threaded":
            import threading
            threading.Thread(target=time.sleep, args=[600]).start()
        time.sleep(600)

    def on_kill(self):
        note(f"{self.dag_id} on_kill with {len(survivors(self.dag_id))} alive")

def survivors(name):
    lines = Path(os.environ["SCRATCH"], "journal").read_text().splitlines()
    pids = [line.split()[-1] for line in lines if line.startswith(f"{name} pid")]
    return [pid for pid in pids if os.path.exists(f"/proc/{pid}")]

for name in ("cleared", "marked", "cancelled", "suspended", "in_c", "timed_out", "threaded", "overdue"):
    limit = timedelta(seconds=3)
    with DAG(name, dagrun_timeout=limit if name == "overdue" else None):
        timed = name in ("timed_out", "threaded")
        Hydra(task_id="t", execution_timeout=limit if timed else None, on_failure_callback=lambda context: None)
"""
REASONS = {
    "cleared": "cleared by admin",
    "marked": "marked failed by admin",
    "cancelled": "cancelled by admin",
    "suspended": "cancelled by admin",
    "in_c": "cancelled by admin): the process was killed by SIGKILL (peak memory",
    "timed_out": "execution_timeout of 3 s",
    "threaded": "execution_timeout of 3 s",
    "overdue": "dagrun_timeout of 3 s",
}


def test_each_kind_of_stop_calls_on_kill_and_ends_the_whole_tree_before_the_attempt_is_over(server):
    server.start("--parallelism=8").define("cleared", HYDRA)
    for name in REASONS:
        server.trigger(name)
    until(lambda: sum(line.endswith("ready") for line in server.journal()) == len(REASONS))
    clearing = {"dag_run_id": "r", "dry_run": False, "only_failed": False}
    server.call("POST", "/dags/cleared/clearTaskInstances", clearing)
    server.call("PATCH", run_path("marked", "r") + "/taskInstances/t", {"new_state": "failed"})
    for name in ("cancelled", "suspended", "in_c"):
        server.call("POST", run_path(name, "r") + "/cancel")
    pids = [line.split()[::2] for line in server.journal() if " pid " in line]
    assert len(pids) == 5 * len(REASONS)

    def all_over():
        live = server.sql(
            "SELECT dag_id FROM task_instance ti JOIN run ON run.id = ti.run WHERE attempt IS NOT NULL AND try_number = 1"
        )
        holding = {row["dag_id"] for row in live}
        assert {name for name, pid in pids if is_alive(pid)} <= holding
        return not holding

    until(all_over)
    assert server.finish("cleared") == "success"
    assert server.xcom("cleared", "t") == []
    for name, reason in REASONS.items():
        assert reason in server.log(name, "t").splitlines()[-1]
        assert server.journal().count(f"{name} on_kill with 5 alive") == (name != "in_c")


PATIENT = """
from slipstream import BaseOperator

class Patient(BaseOperator):
    def execute(self, context):
        note(f"try {context['ti'].try_number}")
        if self.task_id == "deaf":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        note("ready")
        gate("work")

    def on_kill(self):
        note("on_kill")

def call_back(context):
    note("ready")
    gate("work")
    note("called back")

with DAG("patient", default_args={"retries": 1, "retry_delay": 0}):
    Patient(task_id="polite")
    Patient(task_id="deaf")
    PythonOperator(task_id="done", python_callable=list, on_success_callback=call_back)
"""
CONTAINER = ["unshare", "--pid", "--fork", "--mount-proc"]


@pytest.mark.parametrize("under_init", [False, True])
def test_tasks_that_end_with_the_container_get_on_kill_and_their_tries_say_why(
    server, tmp_path, monkeypatch, under_init
):
    if subprocess.run([*CONTAINER, "true"], capture_output=True).returncode:
        pytest.skip("a PID namespace needs privileges")
    (tmp_path / "tini").symlink_to(shutil.which("sh"))  # it too runs one command and exits with it
    init = f"""{tmp_path}/tini -c '"$@"; exit' -""" if under_init else ""
    program = tmp_path / "contained"
    program.write_text(f'#!/bin/sh\nexec {" ".join(CONTAINER)} {init} {support.SLIPSTREAM} "$@"\n')
    program.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr(support, "SLIPSTREAM", str(program))
        server.start("--grace-seconds=0.1").define("patient", PATIENT)
    server.trigger("patient")
    until(lambda: server.journal().count("ready") == 3)
    processes = process_tree(server.process.pid)
    os.kill(processes[1 + under_init], signal.SIGTERM)
    assert server.process.wait(30) == 0
    assert not any(map(is_alive, processes))
    assert server.journal().count("on_kill") == 1
    server.open_gate("work")
    assert server.start().finish("patient") == "success"
    until(lambda: "called back" in server.journal())
    for task_id in ("polite", "deaf"):
        first = server.get(f"{run_path('patient', 'r')}/taskInstances/{task_id}/tries/1")
        assert "stopped (the server was stopped, and its container with it)" in first["reason"]
