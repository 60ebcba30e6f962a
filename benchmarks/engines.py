"""Start Slipstream or Apache Airflow 3 on a scratch Postgres, and drive it through its REST API.

Both get the same treatment: a private cluster with default durability, loopback only, and
nothing but the public command line and HTTP API.
"""

import asyncio
import contextlib
import glob
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import asyncpg
import processes
from distance import further_away

PASSWORD = "benchmark-password"
SLOTS = 8
_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.socket() as s:
        s.bind(("127.0.0.1", 0))
        return s.getsockname()[1]


def wait_for(what: str, probe: Callable[[], Any], timeout: float, every: float = 0.1) -> Any:
    deadline = time.monotonic() + timeout
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"no {what} within {timeout:g} s")
        time.sleep(every)
    return found


@contextlib.contextmanager
def postgres() -> Iterator[str]:
    """Yield the URL of a throwaway cluster."""
    initdb = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=shutil.which("initdb"))
    if not initdb:
        raise SystemExit("PostgreSQL's server programs are not installed")
    user = "postgres" if os.geteuid() == 0 else None
    data, port = tempfile.mkdtemp(prefix="pg-"), free_port()
    if user:
        shutil.chown(data, user)

    def run(program: str, *args: str) -> None:
        command = [str(Path(initdb).with_name(program)), "-D", data, *args]
        subprocess.run(command, user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)

    run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
    options = f"-p {port} -k {data} -c listen_addresses=127.0.0.1 -c max_connections=300"
    run("pg_ctl", "-o", options, "-l", f"{data}/log", "-w", "start")
    try:
        yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
    finally:
        run("pg_ctl", "-m", "immediate", "stop")
        shutil.rmtree(data)


@contextlib.contextmanager
def redis() -> Iterator[str]:
    """Yield the URL of a throwaway Redis."""
    port = free_port()

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for("Redis", listens, 10)
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            process.kill()


class Engine:
    """One orchestrator. `program` is the path of a `slipstream` or an `airflow` executable."""

    def __init__(self, program: str, dags: Path, home: Path, database: str) -> None:
        self.program = os.path.abspath(shutil.which(program) or program)
        self.dags, self.home, self.database = dags, home, database
        self.port = free_port()
        self.processes: list[subprocess.Popen[bytes]] = []
        self.env = {**os.environ, "BENCHMARK_SCRATCH": str(home)}
        self.env["PATH"] = f"{Path(self.program).parent}:{self.env['PATH']}"
        self.api, self.health, self.authorization = "/api/v2", "/api/v2/monitor/health", ""
        airflow = Path(self.program).name == "airflow"
        self.commands = self._airflow() if airflow else self._slipstream()

    def _slipstream(self) -> list[list[str]]:
        self.name = "slipstream"
        self.env |= {"SLIPSTREAM_DATABASE_URL": self.database, "SLIPSTREAM_ADMIN_PASSWORD": PASSWORD}
        flags = {"dags": self.dags, "home": self.home, "port": self.port, "parallelism": SLOTS}
        return [["serve", *(f"--{flag}={value}" for flag, value in flags.items())]]

    def _airflow(self) -> list[list[str]]:
        """LocalExecutor, with the polling intervals turned down as its tuning guide advises."""
        url = f"http://127.0.0.1:{self.port}"
        settings = {
            "core__dags_folder": self.dags,
            "core__executor": "LocalExecutor",
            "core__load_examples": False,
            "core__parallelism": SLOTS,
            "database__sql_alchemy_conn": self.database.replace("://", "+psycopg2://"),
            "scheduler__scheduler_idle_sleep_time": 0.05,
            "scheduler__max_tis_per_query": SLOTS,
            "scheduler__max_dagruns_per_loop_to_schedule": 100,
        }
        self.env["AIRFLOW_HOME"] = str(self.home)
        self.name = "Airflow " + self.cli("version").split()[-1]
        passwords = self.home / "passwords.json"
        passwords.write_text(json.dumps({"admin": PASSWORD}))
        settings |= {
            "core__simple_auth_manager_passwords_file": passwords,
            "core__execution_api_server_url": f"{url}/execution/",
            "api__base_url": url,
            "api_auth__jwt_secret": os.urandom(64).hex(),
        }
        self.env |= {f"AIRFLOW__{key.upper()}": str(value) for key, value in settings.items()}
        self.cli("db", "migrate")
        return [
            ["scheduler", "-s"],
            ["dag-processor"],
            ["api-server", "-H", "127.0.0.1", "-p", str(self.port)],
        ]

    def use_celery(self, broker: str, workers: int) -> None:
        """Call this before `start`. The slots are divided among the workers."""
        slots = [f"{SLOTS // workers}" for _ in range(workers)]
        if self.name == "slipstream":
            self.env |= {
                "SLIPSTREAM_EXECUTOR": "celery",
                "SLIPSTREAM_BROKER_URL": broker,
                "SLIPSTREAM_SERVER_URL": f"http://127.0.0.1:{self.port}",
                "SLIPSTREAM_WORKER_TOKEN": PASSWORD,
            }
            self.commands += [
                ["worker", f"--home=worker-{n}", f"--parallelism={count}"] for n, count in enumerate(slots)
            ]
        else:
            self.env |= {"AIRFLOW__CORE__EXECUTOR": "CeleryExecutor", "AIRFLOW__CELERY__BROKER_URL": broker}
            self.commands += [
                ["celery", "worker", "-s", "-c", count, "-H", f"{n}@localhost", "--pid", f"worker-{n}.pid"]
                for n, count in enumerate(slots)
            ]

    def cli(self, *args: str) -> str:
        done = subprocess.run([self.program, *args], env=self.env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{args} failed: {done.stderr[-2000:]}")
        return done.stdout

    def start(self) -> float:
        """Start, log in, and return the seconds until the scheduler reported healthy."""
        began = time.monotonic()
        with open(self.home / "engine.log", "ab") as log:
            self.processes = [
                subprocess.Popen(
                    [self.program, *command],
                    env=self.env,
                    cwd=self.home,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                for command in self.commands
            ]
        wait_for("healthy scheduler", self._healthy, 120, every=0.02)
        took = time.monotonic() - began
        login = self.request("POST", "/auth/token", {"username": "admin", "password": PASSWORD})
        self.authorization = f"Bearer {login['access_token']}"
        return took

    def _healthy(self) -> bool:
        if any(process.poll() is not None for process in self.processes):
            raise RuntimeError("it exited:\n" + (self.home / "engine.log").read_text()[-2000:])
        try:
            return self.request("GET", self.health)["scheduler"]["status"] == "healthy"
        except OSError:
            return False

    def tree(self) -> list[int]:
        """The ids of the processes that `start` began, and of their descendants."""
        return processes.with_descendants(process.pid for process in self.processes if process.poll() is None)

    def postgres_tree(self) -> list[int]:
        async def postmaster() -> int:
            async with asyncpg.create_pool(self.database, min_size=1) as pool:
                return int((await pool.fetchval("SELECT pg_read_file('postmaster.pid')")).split()[0])

        return processes.with_descendants([asyncio.run(postmaster())])

    def memory_mb(self) -> float:
        """The memory of the whole process tree, without Postgres."""
        return processes.memory_mb(self.tree())

    def kill(self) -> None:
        """SIGKILL the whole tree, as a power cut would."""
        for pid in self.tree():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in self.processes:
            process.wait()

    def request(self, method: str, path: str, body: Any = None) -> Any:
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        if self.authorization:
            headers["Authorization"] = self.authorization
        data = None if body is None else json.dumps(body).encode()
        url = f"http://127.0.0.1:{self.port}{path}"
        with _http.open(urllib.request.Request(url, data, headers, method=method), timeout=60) as r:
            return json.loads(r.read() or "null")

    def get(self, path: str) -> Any:
        """The resource, or None where there is none."""
        try:
            return self.request("GET", self.api + path)
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
            return None

    def collect(self, path: str, key: str) -> list[Any]:
        """Every page of a collection."""
        rows: list[Any] = []
        while True:
            page = self.get(f"{path}{'&' if '?' in path else '?'}limit=100&offset={len(rows)}")
            rows += page[key]
            if not page[key] or len(rows) >= page["total_entries"]:
                return rows

    def count(self, path: str) -> int:
        return self.get(f"{path}{'&' if '?' in path else '?'}limit=1")["total_entries"]

    def set_paused(self, dag_id: str, is_paused: bool) -> None:
        self.request("PATCH", f"{self.api}/dags/{dag_id}?update_mask=is_paused", {"is_paused": is_paused})

    def unpause(self, dag_id: str) -> None:
        wait_for(f"DAG {dag_id}", lambda: self.get(f"/dags/{dag_id}"), 120)
        self.set_paused(dag_id, False)

    def trigger(self, dag_id: str, run_id: str, **conf: object) -> None:
        run = {"dag_run_id": run_id, "logical_date": None, "conf": conf}
        self.request("POST", f"{self.api}/dags/{dag_id}/dagRuns", run)

    def finish(self, dag_id: str, run_id: str, every: float = 0.25) -> str:
        """Wait for a run to end and return its state."""

        def ended() -> str | None:
            state = self.get(f"/dags/{dag_id}/dagRuns/{run_id}")["state"]
            return state if state in ("success", "failed") else None

        return wait_for(f"end of {dag_id}/{run_id}", ended, 900, every)

    def succeed(self, dag_id: str, run_id: str, every: float = 0.25) -> None:
        if self.finish(dag_id, run_id, every) != "success":
            raise RuntimeError(f"{dag_id}/{run_id} failed on {self.name}")


@contextlib.contextmanager
def engine(program: str, dags: Path, round_trip_ms: float = 0) -> Iterator[Engine]:
    """Yield an engine that is set up but not started, with the given latency to its database."""
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="engine-", ignore_cleanup_errors=True))
        database = stack.enter_context(postgres())
        if round_trip_ms:
            database = stack.enter_context(further_away(database, round_trip_ms))
        made = Engine(program, dags.resolve(), Path(home), database)
        stack.callback(made.kill)
        yield made
