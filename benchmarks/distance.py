"""A proxy on loopback that adds latency to a database: it delays all bytes by half of a round trip."""

import asyncio
import contextlib
import multiprocessing
import selectors
import socket
import statistics
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

import asyncpg


async def _relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    later = asyncio.get_running_loop().call_later
    with contextlib.suppress(ConnectionError):
        while data := await source.read(1 << 20):
            later(delay, sink.write, data)
    later(delay, sink.close)


async def _serve(listener: socket.socket, port: int, delay: float) -> None:
    async def connect(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_relay(from_client, to_server, delay), _relay(from_server, to_client, delay))

    await (await asyncio.start_server(connect, sock=listener)).serve_forever()


def _run(listener: socket.socket, port: int, delay: float) -> None:
    # epoll would round each wait up to a whole millisecond.
    asyncio.SelectorEventLoop(selectors.SelectSelector()).run_until_complete(_serve(listener, port, delay))


@contextlib.contextmanager
def further_away(database: str, round_trip_ms: float) -> Iterator[str]:
    """Yield another URL of the same database."""
    port = urlsplit(database).port
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = multiprocessing.Process(target=_run, args=(listener, port, round_trip_ms / 2000))
        proxy.start()
        try:
            yield database.replace(f":{port}/", f":{listener.getsockname()[1]}/")
        finally:
            proxy.kill()
            proxy.join()


async def round_trip_ms(database: str) -> float:
    connection, took = await asyncpg.connect(database), []
    for _ in range(100):
        began = time.perf_counter()
        await connection.execute("SELECT 1")
        took.append(time.perf_counter() - began)
    await connection.close()
    return 1000 * statistics.median(took)
