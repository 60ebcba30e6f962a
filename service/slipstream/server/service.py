"""The server's process, from wiring the scheduler and the API together until it is told to stop."""

import asyncio
import contextlib
import ctypes
import gc
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import structlog
from aiohttp import web

from slipstream.api.app import make_app
from slipstream.api.framework.shutdown import ANSWER_SECONDS, SHUTDOWN, Shutdown
from slipstream.core.settings import Settings
from slipstream.dag_processing.folder import DagFolder
from slipstream.executors.launcher import stop_tasks_in_our_container
from slipstream.scheduler.service import Mode, Scheduler
from slipstream.server import keys, login
from slipstream.server.environment import ProcessEnvironment
from slipstream.server.logging_setup import set_up_logging
from slipstream.server.wiring import connected, scheduling
from slipstream.services.context import Context
from slipstream.store.postgres.db import retry_on_outage
from slipstream.ui import pages
from slipstream.webhooks.service import send_webhooks

log = structlog.get_logger()

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ON_KILL_SECONDS = 1.5
_ARRIVAL_SECONDS = 0.05  # for the request of a client that has only just connected
_CANCEL_SECONDS = 0.1  # for a request that has been cancelled; aiohttp waits this long twice
# The longest that a stop waits after the grace period. The two together, and then the stop of the private
# cluster, must fit in the 10 s that Docker allows.
SECONDS_AFTER_GRACE = _ON_KILL_SECONDS + _ARRIVAL_SECONDS + ANSWER_SECONDS + 2 * _CANCEL_SECONDS
# These init programs run one command and exit when it does.
_INITS = ("tini", "tini-static", "docker-init", "dumb-init", "catatonit", "podman-init")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 4 << 20


@contextlib.contextmanager
def stop_signals_as_interrupts() -> Iterator[None]:
    """Turns SIGTERM into KeyboardInterrupt until the event loop handles signals, so that a stop during
    start-up still cleans up.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        yield


@contextlib.asynccontextmanager
async def serving_http(
    context: Context, scheduler: Scheduler, listener: socket.socket
) -> AsyncIterator[Shutdown]:
    app = make_app(context, scheduler, pages.routes)
    app[SHUTDOWN].on_close.append(scheduler.worker_api.end_long_polls)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_CANCEL_SECONDS)
    await runner.setup()
    try:
        site = web.SockSite(runner, listener, backlog=1024)
        await site.start()
        yield app[SHUTDOWN]
        # aiohttp's own shutdown stops reading from clients, so it could finish neither a request's body
        # nor a websocket's closing handshake.
        await site.stop()
        await asyncio.sleep(_ARRIVAL_SECONDS)
        await app[SHUTDOWN].close()
    finally:
        await runner.cleanup()


async def run_until_signalled(
    settings: Settings,
    listener: socket.socket,
    database_url: str,
    password: str | None,
    key: keys.Key,
    process_environment: ProcessEnvironment,
    private_data: Path | None,
) -> None:
    set_up_logging()
    _give_back_large_blocks()
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    url = url_of(listener)
    process_environment.announce()
    mode = Mode(
        source=DagFolder(settings), has_rivals=True, does_housekeeping=True, while_leading=send_webhooks
    )
    async with (
        connected(settings, database_url, key, process_environment) as context,
        scheduling(context, mode) as scheduler,
    ):
        how_to_log_in = await retry_on_outage(
            "set up the admin", lambda: login.set_up_admin(context, password)
        )
        async with login.local_access(context, url), serving_http(context, scheduler, listener) as shutdown:
            gc.freeze()  # what is loaded by now stays, so collections need not walk it
            _announce(url, how_to_log_in, settings, private_data)
            await signals.get()
            shutdown.is_stopping = True
            log.info("stopping; running tasks get a grace period", seconds=settings.grace_seconds)
            waits = [asyncio.create_task(scheduler.drain()), asyncio.create_task(signals.get())]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            if _container_ends_with_us():
                await _stop_tasks(settings.home)
    log.info("stopped")


def _give_back_large_blocks() -> None:
    """Makes glibc return large freed blocks to the system.

    By default it raises its thresholds and keeps them, which costs 16 MB for each thread that has ever
    checked a password.
    """
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        set_option(_M_TRIM_THRESHOLD, _LARGE_BYTES)


def _container_ends_with_us() -> bool:
    """Whether this process's exit ends process 1, after which the kernel kills all other processes.

    In doubt the answer is no, so that tasks keep running.
    """
    if os.getpid() == 1:
        return True
    try:
        init = Path("/proc/1/comm").read_text().strip()
        children = Path("/proc/1/task/1/children").read_text().split()
    except OSError:
        return False
    # The init program's first child is its command. The others are orphans that it has adopted.
    return init in _INITS and children[:1] == [str(os.getpid())]


async def _stop_tasks(home: Path) -> None:
    """Stops the tasks before the container's exit kills them, so that `on_kill` runs and each try records
    why.
    """
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_ON_KILL_SECONDS):
            await stop_tasks_in_our_container(home, "the server was stopped, and its container with it")


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _announce(url: str, how_to_log_in: str, settings: Settings, private_data: Path | None) -> None:
    facts = {"login": how_to_log_in, "dags": str(settings.dags), "home": str(settings.home)}
    if private_data:
        facts["database"] = str(private_data)
    if sys.stderr.isatty():
        lines = "".join(f"  {name:9} {fact}\n" for name, fact in facts.items())
        print(f"\nSlipstream is at {url}\n\n{lines}", file=sys.stderr)
    else:
        log.info("serving", url=url, **facts)
