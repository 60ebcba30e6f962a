"""Runs that people clear, mark and cancel at random, across restarts. The tasks themselves keep the record."""

import random
import signal

import pytest

from tests.support.server import run_path, until

pytestmark = pytest.mark.slow

SOURCE = """
import fcntl, random
from slipstream import PokeReturnValue, get_current_context, task_group

def alone():
    ti = get_current_context()["ti"]
    lock = open(f"{os.environ['SCRATCH']}/{ti.run_id}-{ti.task_id}-{ti.map_index}", "w")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        note(f"overlap {ti}")
    time.sleep(random.random() / 50)
    return lock

with DAG("busy", max_active_runs=3, default_args={"retries": 1, "retry_delay": 0.02}):
    @task
    def spread():
        with alone():
            return list(range(random.randrange(4)))
    @task(pool="narrow")
    def work(item):
        with alone():
            assert is_open("calm") or random.random() > 0.2
            return item
    @task.sensor(mode="reschedule", poke_interval=0.02)
    def settle(item):
        with alone():
            return PokeReturnValue(random.random() > 0.4, item)
    @task_group
    def each(item):
        return settle(work(item))
    @task(trigger_rule="none_failed")
    def gather(items):
        alone().close()
    items = spread()
    last = gather(each.expand(item=items))
    create, drop = (PythonOperator(task_id=name, python_callable=lambda: alone().close()) for name in ("create", "drop"))
    create >> items
    last >> drop.as_teardown(setups=create)
"""
TASKS = ["create", "spread", "each.work", "each.settle", "gather", "drop"]


def meddle(server, chance, run_id):
    path, task_id = "/api/v2" + run_path("busy", run_id), chance.choice(TASKS)
    clearing = {"dag_run_id": run_id, "dry_run": False, "only_failed": False, "task_ids": [task_id]}
    clearing["include_downstream"] = chance.random() < 0.7
    method, where, body = chance.choice(
        [
            *[("POST", "/api/v2/dags/busy/clearTaskInstances", clearing)] * 4,
            (
                "PATCH",
                f"{path}/taskInstances/{task_id}",
                {"new_state": chance.choice(["success", "failed", "skipped"])},
            ),
            ("PATCH", path, {"state": chance.choice(["success", "failed", "queued"])}),
            ("POST", f"{path}/cancel", None),
        ]
    )
    assert server.request(method, where, body).status in (200, 409)


def test_no_attempts_overlap_and_every_run_ends(server):
    chance, runs = random.Random(1), [f"r{n}" for n in range(4)]
    server.start().call("POST", "/pools", {"name": "narrow", "slots": 2}, status=201)
    server.define("busy", SOURCE)
    for run_id in runs:
        server.trigger("busy", run_id)
    for step in range(1, 100):
        meddle(server, chance, chance.choice(runs))
        seen, wanted = last_event(server), chance.randrange(6)
        until(
            lambda goal=seen + wanted: (
                last_event(server) >= goal or all(run["end_date"] for run in server.runs("busy"))
            )
        )
        if step % 40 == 0:
            server.stop(signal.SIGKILL)
            server.start()
    server.finish_runs("busy", 4)
    server.open_gate("calm")
    server.call("POST", "/dags/busy/clearTaskInstances", {"dry_run": False, "only_failed": False})
    assert [run["state"] for run in server.finish_runs("busy", 4)] == ["success"] * 4
    assert server.journal() == [] and not server.sql("SELECT FROM attempt WHERE state IS NULL")
    assert "starts over" not in server.output.read_text()


def last_event(server):
    return server.sql("SELECT last_id FROM event_counter")[0][0]
