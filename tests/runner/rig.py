"""A DAG folder, a home, and a server in memory, around the real executor and its real processes."""

import asyncio
import hashlib
import json
import os
import signal
import textwrap
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from slipstream.common.ids import job_id, log_path
from slipstream.core.dag.dialects import Dialect
from slipstream.core.states import RunState, RunType
from slipstream.executors.local import LocalExecutor
from slipstream.protocol.calls import FetchCode, Reply, ReportPid
from slipstream.protocol.jobs import Code, Parsed, ParseJob, RunInfo, TaskJob, TryInfo

NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)
RUN = RunInfo(
    dag_id="d",
    run_id="r",
    run_type=RunType.MANUAL,
    state=RunState.RUNNING,
    dialect=Dialect.NATIVE,
    logical_date=NOON,
    data_interval_start=NOON,
    data_interval_end=NOON,
    run_after=NOON,
    start_date=NOON,
    end_date=None,
    conf="{}",
)

HEAD = """\
import os, signal, subprocess, sys, time
from airflow import DAG
from airflow.operators.python import PythonOperator

def tell(name, value=""):
    path = os.path.join(os.environ["SCRATCH"], name)
    with open(path + ".new", "w") as file:
        file.write(str(value))
    os.rename(path + ".new", path)

def wait_for(name):
    while not os.path.exists(os.path.join(os.environ["SCRATCH"], name)):
        time.sleep(0.005)
"""


def dag_file(body="pass", *, top="", arguments=""):
    """A file whose DAG `d` has one task, `t`."""
    work = textwrap.indent(textwrap.dedent(body), "    ")
    task = f'PythonOperator(task_id="t", python_callable=work, {arguments})'
    return (
        f'{HEAD}\n{textwrap.dedent(top)}\ndef work(ti):\n{work}\nwith DAG("d", schedule=None):\n    {task}\n'
    )


def new_id():
    return job_id(NOON, os.urandom(10))


def task_job(code, task_id="t", run=RUN, **of_try):
    task = TryInfo(task_id=task_id, map_index=-1, try_number=1, max_tries=0, start_date=NOON, **of_try)
    return TaskJob(id=new_id(), code=code, run=run, task=task)


async def until(condition):
    async with asyncio.timeout(30):
        while not (value := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.005)
    return value


async def result(rig, code):
    outcome, log = await rig.run(code)
    assert outcome.state == "success", log
    return json.loads(outcome.xcoms["return_value"])


async def results(rig, code, count=3):
    return [await result(rig, code) for _ in range(count)]


def _stat(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None


def is_alive(pid):
    return (stat := _stat(pid)) is not None and stat[0] != b"Z"


def parent_of(pid):
    return (stat := _stat(pid)) and int(stat[1])


def children_of(pid):
    return [int(other) for other in os.listdir("/proc") if other.isdigit() and parent_of(other) == pid]


class Server:
    """A server in memory. Clear `committing` or `answering` to simulate a database outage."""

    def __init__(self, blobs, executor):
        self.executor = executor
        self.outcomes = defaultdict(asyncio.get_running_loop().create_future)
        self.offered = []
        self.calls = []
        self.reconnections = 0
        self.committing = asyncio.Event()
        self.committing.set()
        self.answering = asyncio.Event()
        self.answering.set()
        self._blobs = blobs
        self._running = asyncio.create_task(executor.run(self))

    async def finish(self, job_id, outcome):
        self.offered.append(job_id)
        await self.committing.wait()
        if not self.outcomes[job_id].done():
            self.outcomes[job_id].set_result(outcome)

    async def answer(self, job_id, call):
        if isinstance(call, FetchCode):
            known = call.digest in self._blobs
            return Reply(content=self._blobs[call.digest]) if known else Reply(refused="no such content")
        if isinstance(call, ReportPid):  # it comes only if a job is slow
            return Reply()
        self.calls.append((job_id, call))
        await self.answering.wait()
        return Reply()

    def reconnected(self):
        self.reconnections += 1

    async def outcome(self, job):
        return await asyncio.wait_for(self.outcomes[job.id], 60)

    async def close(self):
        self._running.cancel()
        with suppress(asyncio.CancelledError):
            await self._running


class Rig:
    def __init__(self, root):
        self.home = root / ("a long home 집 " * 8).strip()
        self.dags = root / "dags 폴더"
        self.scratch = root / "scratch"
        self.dags.mkdir()
        self.scratch.mkdir()
        self.blobs = {}
        self._servers = []

    @property
    def server(self):
        """The newest server, started on first use."""
        return self._servers[-1] if self._servers else self.start_server()

    @property
    def executor(self):
        return self.server.executor

    def start_server(self, **environment):
        environment = {**os.environ, "SCRATCH": str(self.scratch), **environment}
        self._servers.append(Server(self.blobs, LocalExecutor(self.home, self.dags, environment, 4)))
        return self._servers[-1]

    def write(self, name, content):
        (self.dags / name).parent.mkdir(parents=True, exist_ok=True)
        (self.dags / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def snapshot(self):
        files = (path for path in self.dags.rglob("*") if path.suffix in (".py", ".sh"))
        manifest = {str(path.relative_to(self.dags)): self._store(path.read_bytes()) for path in files}
        return self._store(json.dumps(manifest).encode())

    async def parse(self, content=None, *, file="dag.py", seconds=30):
        if content is not None:
            self.write(file, content)
        return await self.executor.ask(
            ParseJob(id=new_id(), file=file, snapshot=self.snapshot(), timeout=seconds)
        )

    async def code(self, content=None, *, file="dag.py"):
        parsed = await self.parse(content, file=file)
        assert isinstance(parsed, Parsed), parsed
        return Code(parsed.program, self.snapshot())

    def submit(self, code, **of_try):
        self.executor.submit(job := task_job(code, **of_try))
        return job

    async def start(self, body, **options):
        return self.submit(await self.code(dag_file(body, **options)))

    async def run(self, code):
        """The outcome and the log."""
        outcome = await self.server.outcome(job := self.submit(code))
        return outcome, self.log(job)

    def log(self, job):
        return self.log_file(job).read_text(errors="replace")

    def log_file(self, job):
        return self.home / "logs" / log_path(job.id)

    async def told(self, name):
        await until((self.scratch / name).exists)
        return (self.scratch / name).read_text()

    def release(self, name):
        (self.scratch / name).touch()

    def supervisor(self):
        """The pid of the supervisor that this process started for the home, or None if it has ended."""
        for pid in children_of(os.getpid()):
            with suppress(OSError):
                if os.fsencode(self.home) in Path(f"/proc/{pid}/cmdline").read_bytes():
                    return pid
        return None

    async def close(self):
        for server in self._servers:
            await server.close()
        if pid := self.supervisor():  # its fork servers then end whatever a failed test has left running
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _store(self, content):
        self.blobs[digest := hashlib.sha256(content).hexdigest()] = content
        return digest
