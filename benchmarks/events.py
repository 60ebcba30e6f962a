"""Time how long a change takes to reach many websocket clients.

    python benchmarks/events.py

Each change pauses or unpauses a DAG. The time runs from just before that request is sent until a
client has decoded the event, so it includes the request and its commit. All clients share one
process, whose own work is in the figures too. It needs aiohttp and uvloop, which Slipstream brings.
"""

import asyncio
import contextlib
import json
import statistics
import time
from collections.abc import Iterator

import aiohttp
import uvloop
from engines import Engine, engine
from results import Figure, Table, alone
from stamps import DAGS, timed_run
from suite import Options, run_alone

WANTED = "dag_id=single&state=paused&state=unpaused&keepalive=15"
CLIENTS, CHANGES = 500, 300
WARM_UP = 10  # changes that are not counted


async def time_changes(e: Engine) -> dict[str, Figure]:
    api = f"http://127.0.0.1:{e.port}{e.api}"
    delays: list[float] = []
    async with contextlib.AsyncExitStack() as stack:
        session = await stack.enter_async_context(
            aiohttp.ClientSession(
                headers={"Authorization": e.authorization},
                connector=aiohttp.TCPConnector(limit=0),
                raise_for_status=True,
            )
        )
        sockets = [
            await stack.enter_async_context(session.ws_connect(f"{api}/events?{WANTED}"))
            for _ in range(CLIENTS)
        ]

        async def arrival(socket: aiohttp.ClientWebSocketResponse, state: str) -> float:
            while (event := json.loads(await socket.receive_str()))["type"] == "keepalive":
                pass
            if event["state"] != state:
                raise RuntimeError(f"expected {state}, and got {event}")
            return time.perf_counter()

        for number in range(WARM_UP + CHANGES):
            paused = number % 2 == 0
            arrivals = asyncio.gather(
                *(arrival(each, "paused" if paused else "unpaused") for each in sockets)
            )
            await asyncio.sleep(0.05)
            began = time.perf_counter()
            async with session.patch(f"{api}/dags/single", json={"is_paused": paused}):
                times = await asyncio.wait_for(arrivals, 30)
            if number >= WARM_UP:
                delays += (1000 * (at - began) for at in times)
    percentiles = statistics.quantiles(delays, n=100)
    times = {"Median": percentiles[49], "p99": percentiles[98], "Slowest": max(delays)}
    return {name: Figure(ms, "ms") for name, ms in times.items()}


def measure(options: Options) -> Iterator[Table]:
    with engine(options.slipstream, DAGS) as e:
        e.start()
        e.unpause("single")
        timed_run(e, "single", "warm-up")
        yield Table(f"From a request to {CLIENTS} websocket clients", alone(uvloop.run(time_changes(e))))


if __name__ == "__main__":
    run_alone(measure)
