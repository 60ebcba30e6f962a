"""A real `slipstream serve` process, driven as its users drive it: through files and HTTP."""

import asyncio
import contextlib
import hashlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import asyncpg

PASSWORD = "a password for tests"
SLIPSTREAM = str(Path(sys.executable).with_name("slipstream"))

# Put before each test DAG. `note` and `gate` let a test see and steer what tasks do.
PRELUDE = """\
import os, signal, sys, time
from datetime import datetime, timedelta
from pathlib import Path

def note(line):
    with open(Path(os.environ["SCRATCH"], "journal"), "a") as journal:
        journal.write(f"{line}\\n")

def is_open(name):
    return Path(os.environ["SCRATCH"], "gate-" + name).exists()

def gate(name):
    while not is_open(name):
        time.sleep(0.01)

"""
NATIVE = "from slipstream import DAG, BashOperator, EmptyOperator, PythonOperator, task\n"


def until(probe, what="the condition", seconds=60):
    """Wait for `probe` to give something true, and return it."""
    began = time.monotonic()
    while not (found := probe()):
        waited = time.monotonic() - began
        assert waited < seconds, f"timed out waiting for {what}"
        time.sleep(min(0.02 + waited / 10, 0.2))  # a probe takes CPU from what it waits for
    return found


def kill_together(pids):
    """Stops all the processes and then kills them, so that none of them sees another die."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def process_tree(pid):
    """A process and its descendants."""
    pids = [pid]
    for parent in pids:
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{parent}/task").glob("*/children"):
                pids += map(int, children.read_text().split())
    return pids


class Response(NamedTuple):
    status: int
    body: Any


def run_path(dag_id, run_id):
    return f"/dags/{quote(dag_id)}/dagRuns/{quote(run_id, safe='')}"


class Server:
    def __init__(self, folder, database_url):
        self.dags, self.home, self.scratch = folder / "dags", folder / "home", folder / "scratch"
        for made in (self.dags, self.scratch):
            made.mkdir(exist_ok=True)
        self.database_url = database_url
        self.output = folder / "server.log"
        self.process = self.token = self.port = None
        self._started = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        crashed = self.process is not None and self.process.poll() not in (None, 0, -signal.SIGKILL)
        self.kill_everything()
        log = self.output.read_text() if self.output.exists() else ""
        print(log[-6000:])
        assert not crashed
        assert "Traceback" not in log

    # The process.

    def start(self, *flags, **options):
        self.launch(*flags, **options)
        until(self._healthy, "a healthy server")
        self.token = json.loads((self.home / "access.json").read_text())["token"]
        return self

    def launch(self, *flags, clock=None, port=None, **variables):
        """`clock` is the time at which the server believes that it starts."""
        self.port = port or free_port()
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("SLIPSTREAM_")
        }
        environment |= {"SLIPSTREAM_ADMIN_PASSWORD": PASSWORD, "SCRATCH": str(self.scratch)}
        environment |= {
            "SLIPSTREAM_DATABASE_URL": self.database_url or "",
            "TEST_CLOCK": clock or "",
            **variables,
        }
        program = [sys.executable, str(Path(__file__).with_name("warped.py"))] if clock else [SLIPSTREAM]
        command = [
            *program,
            "serve",
            f"--dags={self.dags}",
            f"--home={self.home}",
            f"--port={self.port}",
            *flags,
        ]
        with self.output.open("ab") as output:
            self.process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)

    def _healthy(self):
        assert self.process.poll() is None, self.output.read_text()
        with contextlib.suppress(OSError):
            return self.request("GET", "/health").status == 200

    def stop(self, how=signal.SIGTERM):
        """Signal the server alone, and return its exit code."""
        self._remember_processes()
        self.process.send_signal(how)
        return self.process.wait(60)

    def kill_everything(self):
        """Kills the server and all that it has started, as a power cut would."""
        self._remember_processes()
        kill_together(self._started)
        if self.process:
            self.process.wait()
        until(lambda: not any(map(is_alive, self._started)), "the processes to end")
        self._started.clear()

    def _remember_processes(self):
        roots = {*filter(is_alive, self._started)}
        if self.process and self.process.poll() is None:
            roots.add(self.process.pid)
        self._started = {pid for root in roots for pid in process_tree(root)}

    def command(self, *arguments, **options):
        """Run a `slipstream` command beside this server."""
        environment = os.environ | {"SLIPSTREAM_HOME": str(self.home)}
        options.setdefault("input", "")
        return subprocess.run(
            [SLIPSTREAM, *arguments], env=environment, capture_output=True, text=True, **options
        )

    def sql(self, query, *arguments):
        async def fetch():
            connection = await asyncpg.connect(
                self.database_url, server_settings={"search_path": "slipstream"}
            )
            try:
                return await connection.fetch(query, *arguments)
            finally:
                await connection.close()

        with ThreadPoolExecutor(1) as thread:  # Playwright has a loop running in this one
            return thread.submit(asyncio.run, fetch()).result()

    @contextlib.contextmanager
    def holding(self, statement):
        """Keep a transaction open in which a statement has run."""
        with asyncio.Runner() as runner:
            connection = runner.run(
                asyncpg.connect(self.database_url, server_settings={"search_path": "slipstream"})
            )
            runner.run(connection.execute(f"BEGIN; {statement}"))
            try:
                yield
            finally:
                runner.run(connection.close())

    # HTTP.

    def request(self, method, path, body=None, headers=None):
        headers = {"Authorization": f"Bearer {self.token}"} | (headers or {})
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, data, headers)
            response = connection.getresponse()
            content = response.read()
        text = content if response.headers.get_content_type() == "application/msgpack" else content.decode()
        is_json = text and response.headers.get_content_type() == "application/json"
        return Response(response.status, json.loads(text) if is_json else text)

    def call(self, method, path, body=None, status=200):
        response = self.request(method, "/api/v2" + path, body)
        assert response.status == status, response.body
        return response.body

    def get(self, path):
        return self.call("GET", path)

    def dag(self, dag_id):
        """The DAG, or None."""
        response = self.request("GET", f"/api/v2/dags/{quote(dag_id)}")
        return response.body if response.status == 200 else None

    def import_errors(self):
        return {error["filename"]: error for error in self.get("/importErrors?limit=1000")["import_errors"]}

    # DAG files.

    def write(self, name, source):
        """Write a file in one step, as editors do."""
        path = self.dags / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".draft-{uuid.uuid4().hex}")  # several threads may write at once
        draft.write_bytes(source if isinstance(source, bytes) else textwrap.dedent(source).encode())
        draft.replace(path)

    def define(self, dag_id, source, imports=NATIVE):
        """Write or rewrite the file of one DAG, and wait until the server has taken it in."""
        content = (PRELUDE + imports + textwrap.dedent(source)).encode()
        self.write(f"{dag_id}.py", content)

        def parsed():
            error = self.import_errors().get(f"{dag_id}.py")
            assert not error or "timetable of" in error["cause"], error["stack_trace"]
            current = "SELECT FROM dag JOIN dag_version ON id = version WHERE strpos(program, $1) > 0"
            return self.dag(dag_id) and self.sql(current, hashlib.sha256(content).hexdigest())

        until(parsed, f"the DAG {dag_id}")
        return self.dag(dag_id)

    def open_gate(self, name):
        (self.scratch / f"gate-{name}").touch()

    def journal(self):
        path = self.scratch / "journal"
        return path.read_text().splitlines() if path.exists() else []

    # Runs.

    def set_paused(self, dag_id, paused, **more):
        return self.call("PATCH", f"/dags/{quote(dag_id)}", {"is_paused": paused, **more})

    def trigger(self, dag_id, run_id="r", **fields):
        return self.call("POST", f"/dags/{quote(dag_id)}/dagRuns", {"dag_run_id": run_id, **fields})

    def runs(self, dag_id):
        return self.get(f"/dags/{quote(dag_id)}/dagRuns?order_by=logical_date&limit=10000")["dag_runs"]

    def finish(self, dag_id, run_id="r"):
        """Wait for a run to end, and return its state."""

        def ended():
            state = self.get(run_path(dag_id, run_id))["state"]
            return state if state in ("success", "failed") else None

        return until(ended, f"the end of {dag_id}/{run_id}")

    def finish_runs(self, dag_id, count):
        """Wait until a DAG has at least this many runs and all have ended, and return them."""

        def ended():
            runs = self.runs(dag_id)
            return len(runs) >= count and all(run["end_date"] for run in runs) and runs

        return until(ended, f"{count} ended runs of {dag_id}")

    def run(self, dag_id, run_id="r", **fields):
        self.trigger(dag_id, run_id, **fields)
        return self.finish(dag_id, run_id)

    def instances(self, dag_id, run_id="r"):
        page = self.get(run_path(dag_id, run_id) + "/taskInstances?limit=10000")
        return {instance["task_id"]: instance for instance in page["task_instances"]}

    def states(self, dag_id, run_id="r"):
        return {task_id: instance["state"] for task_id, instance in self.instances(dag_id, run_id).items()}

    def tries(self, dag_id, run_id="r"):
        return {name: instance["try_number"] for name, instance in self.instances(dag_id, run_id).items()}

    def why(self, dag_id, task_id="t"):
        steps = self.get(f"{run_path(dag_id, 'r')}/taskInstances/{task_id}/why")["steps"]
        return " ".join(step["text"] for step in steps)

    def xcom(self, dag_id, task_id, run_id="r", key="return_value"):
        return self.get(f"{run_path(dag_id, run_id)}/taskInstances/{quote(task_id)}/xcomEntries/{key}")[
            "value"
        ]

    def log(self, dag_id, task_id, run_id="r", try_number=1):
        page = self.get(f"{run_path(dag_id, run_id)}/taskInstances/{quote(task_id)}/logs/{try_number}")
        return "\n".join(message["event"] for message in page["content"])
