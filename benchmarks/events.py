"""Time how long a change takes to reach many websocket clients.

    python benchmarks/events.py .venv/bin/slipstream

Each change pauses or unpauses a DAG. The time runs from just before that request is sent until a
client has decoded the event, so it includes the request and its commit. All clients share one
process, whose own work is in the figures too. It needs aiohttp and uvloop, which Slipstream brings.
"""

import argparse
import asyncio
import contextlib
import json
import statistics
import time

import aiohttp
import uvloop
from engines import Engine, engine
from overhead import DAGS, report

WANTED = "dag_id=single&state=paused&state=unpaused&keepalive=15"
WARM_UP = 10  # changes that are not counted


async def measure(e: Engine, clients: int, changes: int) -> dict[str, float]:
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
            for _ in range(clients)
        ]

        async def arrival(socket: aiohttp.ClientWebSocketResponse, state: str) -> float:
            while (event := json.loads(await socket.receive_str()))["type"] == "keepalive":
                pass
            if event["state"] != state:
                raise RuntimeError(f"expected {state}, and got {event}")
            return time.perf_counter()

        for number in range(WARM_UP + changes):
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
    return {"clients": clients, "p50_ms": percentiles[49], "p99_ms": percentiles[98], "max_ms": max(delays)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--clients", type=int, default=500)
    parser.add_argument("--changes", type=int, default=300)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with engine(args.program, DAGS) as e:
        e.start()
        e.unpause("single")
        e.trigger("single", "warm-up")
        e.finish("single", "warm-up", timeout=60)
        report({e.name: uvloop.run(measure(e, args.clients, args.changes))}, args.json)


if __name__ == "__main__":
    main()
