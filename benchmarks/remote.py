"""Time Celery: the hop and the fan beside Airflow, and one scheduler under 2,000 slots.

    python benchmarks/remote.py

The first is overhead.py on one Redis, with two workers of four slots for each engine. In the second the
workers are simulated: they take real messages from Redis and make a real worker's requests, but sleep where
that would fork. Both need redis-server.
"""

import asyncio
import itertools
import os
import random
import statistics
import time
from collections.abc import Iterator
from typing import NoReturn

import asyncpg
import engines
import msgspec
import uvloop
from engines import Engine, engine
from msgspec.structs import replace
from overhead import figures_of
from processes import cpu_seconds
from redis.asyncio import Redis
from results import Figure, Row, Table, side_by_side
from stamps import DAGS, dag_folder
from suite import Options, run_alone

from slipstream.executors.broker import queue_named
from slipstream.protocol import remote
from slipstream.protocol.jobs import Outcome
from slipstream.worker.server_client import Uplink

WORKERS, SLOTS_EACH = 20, 100
TASKS_A_RUN, RUNS_AT_ONCE = 500, 12
WINDOW_SECONDS, SLEEP_SECONDS = 15, (10, 4, 1)
SLEEPERS = f"""
from slipstream import DAG, BashOperator

with DAG("sleepers", max_active_tasks={WORKERS * SLOTS_EACH}):
    for number in range({TASKS_A_RUN}):
        BashOperator(task_id=f"t{{number}}", bash_command="sleep 1")
"""
LOG = b"a line of the task's log, of an ordinary length for one\n" * 4


def beside(programs: list[str]) -> Table:
    sides = {}
    with engines.redis() as broker:
        for program in programs:
            with engine(program, DAGS) as e:
                e.use_celery(broker, workers=2)
                sides[e.name] = figures_of(e)
    return Table("On Celery", side_by_side(sides))


class SimulatedWorkers:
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


async def watch(e: Engine, simulated: SimulatedWorkers, broker: Redis, database: asyncpg.Connection) -> Row:
    """Completions are counted in the database."""
    count = "SELECT count(*) FROM slipstream.task_instance WHERE state = 'success'"
    parts = {
        "the server": [e.processes[0].pid],
        "Postgres": [row["pid"] for row in await database.fetch("SELECT pid FROM pg_stat_activity")],
        "Redis": [(await broker.info())["process_id"]],
        "the workers": [os.getpid()],
    }

    async def totals() -> dict[str, float]:
        used = {name: cpu_seconds(pids) for name, pids in parts.items()}
        return {"completions": await database.fetchval(count)} | used

    simulated.waits, simulated.slowest_renewal = [], 0
    before, began, sleeping = await totals(), time.monotonic(), []
    while time.monotonic() - began < WINDOW_SECONDS:
        await asyncio.sleep(0.1)
        sleeping.append(simulated.sleeping)
    after, took = await totals(), time.monotonic() - began
    rates = {name: (after[name] - before[name]) / took for name in after}
    return {
        "A task sleeps": Figure(simulated.sleep_seconds, "s"),
        "Completions": Figure(rates["completions"], "tasks/s"),
        "Slots in use": Figure(round(statistics.mean(sleeping))),
        **{f"CPU of {name}": Figure(100 * rates[name], "%") for name in parts},
        "Median answer": Figure(1000 * statistics.median(simulated.waits), "ms"),
        "Slowest answer": Figure(1000 * max(simulated.waits), "ms"),
        "Slowest renewal": Figure(simulated.slowest_renewal, "s"),
        "Memory": Figure(e.memory_mb(), "MB"),
    }


async def load(e: Engine, broker_url: str) -> list[Row]:
    rows, database = [], await asyncpg.connect(e.database)
    async with (
        Redis.from_url(broker_url, socket_timeout=None) as broker,
        Uplink(e.env["SLIPSTREAM_SERVER_URL"], engines.PASSWORD) as uplink,
        asyncio.TaskGroup() as tasks,
    ):
        welcome = await uplink.ask(remote.Greet(), remote.WorkerConfig)
        uplink.patience = welcome.lease_seconds
        simulated = SimulatedWorkers(e, broker, uplink, tasks)
        loops = [
            tasks.create_task(loop(f"w{n}"))
            for n in range(WORKERS)
            for loop in (simulated.renew, simulated.take)
        ]
        for _ in range(RUNS_AT_ONCE):
            simulated.trigger()
        for simulated.sleep_seconds in SLEEP_SECONDS:
            await asyncio.sleep(5 + 1.5 * simulated.sleep_seconds)
            rows.append(await watch(e, simulated, broker, database))
        for loop in loops:
            loop.cancel()
    if failed := await database.fetchval("SELECT count(*) FROM slipstream.attempt WHERE state <> 'success'"):
        raise RuntimeError(f"{failed} attempts failed")
    await database.close()
    return rows


def slots(program: str) -> Table:
    with dag_folder({"sleepers": SLEEPERS}) as dags, engines.redis() as broker, engine(program, dags) as e:
        e.use_celery(broker, workers=0)
        e.start()
        e.unpause("sleepers")
        return Table(f"{WORKERS * SLOTS_EACH:,} slots on simulated workers", uvloop.run(load(e, broker)))


def measure(options: Options) -> Iterator[Table]:
    yield beside(options.programs)
    yield slots(options.slipstream)


if __name__ == "__main__":
    run_alone(measure)
