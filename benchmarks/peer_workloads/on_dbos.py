"""The chain and the fan on DBOS, which runs each step in the application's process and commits it."""

import asyncio
import os

from dbos import DBOS
from serving import CHAIN, FAN, SLOTS, serve
from stamp import stamp

link = DBOS.step()(stamp)


@DBOS.step()
async def blade(run_id: str) -> None:
    stamp(run_id)


@DBOS.workflow()
def chain(run_id: str) -> None:
    for _ in range(CHAIN):
        link(run_id)


@DBOS.workflow()
async def fan(run_id: str) -> None:
    """Concurrent steps are its fastest way: a queue would poll, and make a workflow of each."""
    slots = asyncio.Semaphore(SLOTS)

    async def in_a_slot() -> None:
        async with slots:
            await blade(run_id)

    await blade(run_id)
    await asyncio.gather(*(in_a_slot() for _ in range(FAN)))
    await blade(run_id)


database = os.environ["BENCHMARK_DATABASE"]
DBOS(config={"name": "peer", "system_database_url": database, "enable_otlp": False, "log_level": "ERROR"})
DBOS.launch()
with asyncio.Runner() as loop:
    serve(chain=chain, fan=lambda run_id: loop.run(fan(run_id)))
    DBOS.destroy()
