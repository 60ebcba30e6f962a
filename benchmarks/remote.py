"""Time Celery: the hop and the fan beside Airflow, and one scheduler under 2,000 slots.

    .venv/bin/python benchmarks/remote.py beside .venv/bin/slipstream /path/to/airflow-venv/bin/airflow
    .venv/bin/python benchmarks/remote.py slots .venv/bin/slipstream [seconds that a task sleeps ...]

`beside` is overhead.py on one Redis, with two workers of four slots for each engine. Airflow needs its
Celery provider. In `slots` the workers are simulated: they take real messages from Redis and make a real
worker's requests, but sleep where that would fork. Both need redis-server.
"""

import asyncio
import contextlib
import itertools
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

import asyncpg
import engines
import msgspec
import overhead
import uvloop
from engines import Engine, engine
from msgspec.structs import replace
from redis.asyncio import Redis

from slipstream.core import remote
from slipstream.core.jobs import Outcome
from slipstream.executors.broker import queue_named
from slipstream.worker.uplink import Uplink

WORKERS, SLOTS_EACH = 20, 100
TASKS_A_RUN, RUNS_AT_ONCE = 500, 12
WINDOW_SECONDS = 15
SLEEPERS = f"""
from slipstream import DAG, BashOperator

with DAG("sleepers", max_active_tasks={WORKERS * SLOTS_EACH}):
    for number in range({TASKS_A_RUN}):
        BashOperator(task_id=f"t{{number}}", bash_command="sleep 1")
"""
LOG = b"a line of the task's log, of an ordinary length for one\n" * 4


def beside(*programs: str) -> None:
    results = {}
    with engines.redis() as broker:
        for program in programs:
            with engine(program, overhead.DAGS) as e:
                e.use_celery(broker, workers=2)
                results[e.name] = overhead.measure(e)
    overhead.report(results, as_json=False)


class Crowd:
    """The simulated workers, and a user who triggers a run for each that ends."""

    def __init__(self, e: Engine, broker: Redis, uplink: Uplink, tasks: asyncio.TaskGroup) -> None:
        self._engine, self._broker, self._uplink, self._tasks = e, broker, uplink, tasks
        self._random, self._runs = random.Random(0), itertools.count()
        self.sleep_seconds = 0.0
        self.slowest_renewal = 0.0  # an idle server holds each for a sixth of the lease
        self.sleeping = self.completed = 0
        self.waits: list[float] = []  # for the answers to claims and outcomes

    def trigger(self) -> None:
        self._tasks.create_task(asyncio.to_thread(self._engine.trigger, "sleepers", f"r{next(self._runs)}"))

    async def renew(self, name: str) -> NoReturn:
        request = remote.Renew(
            worker=name,
            name=name,
            queues=("default",),
            slots=SLOTS_EACH,
            is_draining=False,
            stopping=frozenset(),
            waits=True,
        )
        while True:
            await self._uplink.ask(replace(request, waits=False), remote.Renewal)
            began = time.monotonic()
            await self._uplink.ask(request, remote.Renewal)
            self.slowest_renewal = max(self.slowest_renewal, time.monotonic() - began)

    async def take(self, name: str) -> NoReturn:
        room, queue = asyncio.Semaphore(SLOTS_EACH), queue_named("default").name
        while await room.acquire():
            _, message = await self._broker.brpop(queue)
            attempt = msgspec.json.decode(message)["headers"]["id"]
            self._tasks.create_task(self._run(name, attempt)).add_done_callback(lambda _: room.release())

    async def _ask(self, request: remote.Claim | remote.Finish, answer: object) -> object:
        began = time.monotonic()
        answered = await self._uplink.ask(request, answer)
        self.waits.append(time.monotonic() - began)
        return answered

    async def _run(self, name: str, attempt: str) -> None:
        if not await self._ask(remote.Claim(worker=name, attempt=attempt, supervisor=name), dict | None):
            return
        self.sleeping += 1
        await asyncio.sleep(self.sleep_seconds * self._random.uniform(0.5, 1.5))
        self.sleeping -= 1
        finish = remote.Finish(
            worker=name, attempt=attempt, offset=0, data=LOG, outcome=Outcome(state="success"), seconds_ago=0
        )
        await self._ask(finish, int | None)
        self.completed += 1
        if self.completed % TASKS_A_RUN == 0:
            self.trigger()


def cpu_seconds(pids: list[int]) -> float:
    ticks = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")


async def watch(e: Engine, crowd: Crowd, broker: Redis, database: asyncpg.Connection) -> dict[str, float]:
    """Completions are counted in the database."""
    count = "SELECT count(*) FROM slipstream.task_instance WHERE state = 'success'"
    parts = {
        "server": [e.processes[0].pid],
        "postgres": [row["pid"] for row in await database.fetch("SELECT pid FROM pg_stat_activity")],
        "redis": [(await broker.info())["process_id"]],
        "workers": [os.getpid()],
    }

    async def totals() -> dict[str, float]:
        used = {f"{name}_cpu_%": 100 * cpu_seconds(pids) for name, pids in parts.items()}
        return {"completions_per_s": await database.fetchval(count)} | used

    crowd.waits, crowd.slowest_renewal = [], 0
    before, began, sleeping = await totals(), time.monotonic(), []
    while time.monotonic() - began < WINDOW_SECONDS:
        await asyncio.sleep(0.1)
        sleeping.append(crowd.sleeping)
    after, took = await totals(), time.monotonic() - began
    rates = {name: (after[name] - before[name]) / took for name in after}
    return rates | {
        "slots_sleeping": statistics.mean(sleeping),
        "median_answer_ms": 1000 * statistics.median(crowd.waits),
        "slowest_answer_ms": 1000 * max(crowd.waits),
        "slowest_renewal_s": crowd.slowest_renewal,
        "server_mb": e.memory_mb(),
    }


async def load(e: Engine, broker_url: str, sleeps: list[float]) -> dict[str, dict[str, float]]:
    results, database = {}, await asyncpg.connect(e.database)
    async with (
        Redis.from_url(broker_url, socket_timeout=None) as broker,
        Uplink(e.env["SLIPSTREAM_SERVER_URL"], engines.PASSWORD) as uplink,
        asyncio.TaskGroup() as tasks,
    ):
        welcome = await uplink.ask(remote.Greet(), remote.Welcome)
        uplink.patience = welcome.lease_seconds
        crowd = Crowd(e, broker, uplink, tasks)
        loops = [
            tasks.create_task(loop(f"w{n}")) for n in range(WORKERS) for loop in (crowd.renew, crowd.take)
        ]
        for _ in range(RUNS_AT_ONCE):
            crowd.trigger()
        for crowd.sleep_seconds in sleeps:
            await asyncio.sleep(5 + 1.5 * crowd.sleep_seconds)
            results[f"sleep {crowd.sleep_seconds:g} s"] = await watch(e, crowd, broker, database)
        for loop in loops:
            loop.cancel()
    if failed := await database.fetchval("SELECT count(*) FROM slipstream.attempt WHERE state <> 'success'"):
        raise RuntimeError(f"{failed} attempts failed")
    await database.close()
    return results


def slots(program: str, *sleeps: str) -> None:
    with tempfile.TemporaryDirectory() as dags, engines.redis() as broker:
        Path(dags, "sleepers.py").write_text(SLEEPERS)
        with engine(program, Path(dags)) as e:
            e.use_celery(broker, workers=0)
            e.start()
            e.unpause("sleepers")
            results = uvloop.run(load(e, broker, [*map(float, sleeps)] or [10, 4, 1]))
    overhead.report(results, as_json=False)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("beside", "slots"):
        sys.exit(__doc__)
    (beside if sys.argv[1] == "beside" else slots)(*sys.argv[2:])
