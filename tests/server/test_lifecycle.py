"""Starting, stopping, crashing and standing by."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from slipstream.store.cluster.private import data_folder
from tests.support.server import NATIVE, PRELUDE, SLIPSTREAM, Server, free_port, is_alive, process_tree, until

pytestmark = pytest.mark.slow

LONG = """
with DAG("long", default_args={"retries": 1, "retry_delay": 0}):
    @task
    def work(ti=None):
        note(f"work {ti.try_number} {os.getpid()}")
        gate("work")
        return "done"
    task(note, task_id="after")(work())
"""


def start_long_run(server, *flags, **variables):
    """Returns the id of the task's process."""
    server.start(*flags, **variables).define("long", LONG)
    server.trigger("long")
    return int(until(server.journal)[0].split()[2])


def tries(server):
    return [line.rsplit(" ", 1)[0] for line in server.journal()]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_running_task_survives_a_restart_on_the_same_try(server, how, ends_meanwhile):
    pid = start_long_run(server, "--grace-seconds=0")
    assert server.stop(how) == (0 if how == signal.SIGTERM else -how)
    if ends_meanwhile:
        server.open_gate("work")
        until(lambda: not is_alive(pid))
    server.start().open_gate("work")
    assert server.finish("long") == "success"
    assert tries(server) == ["work 1", "done"]


def test_after_a_power_cut_the_lost_try_is_retried(server):
    start_long_run(server)
    server.kill_everything()
    server.open_gate("work")
    assert server.start().finish("long") == "success"
    assert tries(server) == ["work 1", "work 2", "done"]
    first = server.get("/dags/long/dagRuns/r/taskInstances/work/tries/1")
    assert first["state"] == "failed" and "lost" in first["reason"]


@pytest.mark.parametrize("supervisor_leaves", [False, True])
def test_a_launch_that_never_reached_the_supervisor_is_sent_again(server, supervisor_leaves):
    start_long_run(server)
    server.set_paused("long", True)
    server.trigger("long", "unsent")
    processes = process_tree(server.process.pid)
    server.stop(signal.SIGKILL)
    if supervisor_leaves:
        server.open_gate("work")
        until(lambda: not any(map(is_alive, processes)))
    # What a server leaves that dies between its commit and its message.
    server.sql(
        """
        WITH begun AS (UPDATE run SET state = 'running', started_at = now() WHERE run_id = 'unsent' RETURNING id),
        launched AS (
            UPDATE task_instance SET state = 'running', try_number = 1, attempt = $1
            WHERE run = (SELECT id FROM begun) AND task_id = 'work' RETURNING id, run
        )
        INSERT INTO attempt (id, log, instance, run, try_number, version, home, supervisor, started_at)
        SELECT $1, $1, launched.id, launched.run, 1, version, home, supervisor, now() FROM launched, attempt
        """,
        uuid.UUID(int=1),
    )
    server.start().set_paused("long", False)
    server.open_gate("work")
    assert server.finish("long", "unsent") == "success"
    assert server.instances("long", "unsent")["work"]["try_number"] == 1


def test_sigterm_waits_for_running_tasks_and_starts_no_more(server):
    start_long_run(server, "--grace-seconds=60")
    server.process.terminate()
    until(lambda: "stopping" in server.output.read_text())
    server.open_gate("work")
    assert server.process.wait(30) == 0
    states = server.sql("SELECT task_id, state FROM task_instance")
    assert dict(states) == {"work": "success", "after": "scheduled"}
    assert all("event" in json.loads(line) for line in server.output.read_text().splitlines())


def test_it_survives_the_loss_of_its_database(server):
    start_long_run(server)
    name = server.sql("SELECT current_database()")[0][0]
    admin = Server(server.scratch, server.database_url.replace(name, "postgres"))
    admin.sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    admin.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", name)
    server.open_gate("work")
    until(lambda: server.request("GET", "/health").status == 503)
    assert server.request("GET", "/health").body["metadatabase"]["status"] == "unhealthy"
    assert server.request("GET", "/health/live").status == 200
    assert server.request("GET", "/api/v2/dags").status == 503
    admin.sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert server.finish("long") == "success"
    assert tries(server) == ["work 1", "done"]


def test_a_standby_takes_over_from_a_frozen_leader_which_then_stands_by(server, tmp_path):
    start_long_run(server)
    with Server(tmp_path, server.database_url) as standby:
        standby.output = tmp_path / "standby.log"
        standby.start()
        assert "standing by" in standby.output.read_text()
        os.kill(server.process.pid, signal.SIGSTOP)
        server.open_gate("work")
        assert standby.finish("long") == "success"
        assert standby.get("/monitor/heartbeats")["gaps"]
        os.kill(server.process.pid, signal.SIGCONT)
        until(lambda: "starts over" in server.output.read_text())
        assert server.run("long", "again") == "success"
    assert tries(server) == ["work 1", "done"] * 2


def test_health_fails_while_the_leader_does_not_beat(server):
    server.start()
    server.sql("CREATE RULE mute AS ON INSERT TO heartbeat DO INSTEAD NOTHING")
    server.sql("UPDATE heartbeat SET at = at - interval '1 hour'")
    stale = server.request("GET", "/health")
    assert stale.status == 503 and "last heartbeat" in stale.body["reason"]
    server.sql("DROP RULE mute ON heartbeat")
    until(lambda: server.request("GET", "/health").status == 200)


def test_with_no_settings_it_keeps_its_own_database_and_password():
    with (
        tempfile.TemporaryDirectory(prefix="slipstream-test-") as folder,
        Server(Path(folder), None) as server,
    ):
        Path(folder).chmod(0o711)
        server.start(SLIPSTREAM_ADMIN_PASSWORD="").write("long.py", PRELUDE + NATIVE + LONG)
        until(lambda: server.dag("long"))
        (password,) = re.findall(r"with password (\S+)", server.output.read_text())
        server.trigger("long")
        server.stop(signal.SIGKILL)
        server.start(SLIPSTREAM_ADMIN_PASSWORD="").open_gate("work")
        assert (
            server.request("POST", "/auth/token", {"username": "admin", "password": password}).status == 201
        )
        assert server.finish("long") == "success"
        postmaster = (data_folder(server.home) / "postmaster.pid").read_text().split()[0]
        assert server.stop() == 0 and not is_alive(postmaster)
        assert server.output.read_text().count(password) == 1


def test_a_busy_port_or_an_absent_database_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        for flags, cause in [
            ([f"--port={busy.getsockname()[1]}"], "address already in use"),
            (
                ["--port=0", f"--database-url=postgresql://me:secret@127.0.0.1:{free_port()}/db"],
                "cannot connect",
            ),
            (["--port=0", "--database-url=mysql://me:secret@127.0.0.1/db"], "malformed"),
        ]:
            command = [SLIPSTREAM, "serve", f"--home={tmp_path}", f"--dags={tmp_path}", *flags]
            ended = subprocess.run(command, capture_output=True, text=True)
            (line,) = ended.stderr.splitlines()
            assert ended.returncode == 1 and cause in line and "secret" not in line
