"""Wires a worker together."""

import asyncio
import contextlib
import fcntl
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

import structlog

from slipstream.common.errors import SlipstreamError
from slipstream.executors.launcher import has_supervisor
from slipstream.server.logging_setup import set_up_logging
from slipstream.worker.relay import WorkerSettings
from slipstream.worker.server_client import Uplink
from slipstream.worker.service import Worker

log = structlog.get_logger()

_LOCK = "worker.lock"


@contextlib.contextmanager
def own_home(home: Path) -> Iterator[None]:
    """Locks and prepares a worker's home.

    A worker deletes logs once it has uploaded them, so it must never use a server's home.
    """
    if (home / "logs").exists() and not (home / _LOCK).exists():
        raise SlipstreamError(f"{home} is a server's home; give the worker a --home of its own")
    with contextlib.ExitStack() as stack:
        try:
            home.mkdir(0o700, parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((home / _LOCK).open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not has_supervisor(home):  # unpacked code is never fsynced, and the host may have crashed
                for unpacked in ("code", "versions"):
                    shutil.rmtree(home / unpacked, ignore_errors=True)
            for private in ("logs", "code", "versions"):
                (home / private).mkdir(0o700, exist_ok=True)
                (home / private).chmod(0o700)  # a volume's mount may have opened it to a group
        except BlockingIOError:
            raise SlipstreamError(
                f"another worker is using {home}; give this one a --home of its own"
            ) from None
        except OSError as error:
            raise SlipstreamError(f"cannot use the home {home}: {error.strerror}") from error
        yield


async def work(
    settings: WorkerSettings, server_url: str, token: str, broker_url: str, attempt: str | None
) -> None:
    set_up_logging()
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    async with Uplink(server_url, token) as uplink:
        if attempt:
            await Worker(settings, uplink).run_one(attempt, signals)
        else:
            from slipstream.worker.celery import CeleryIntake

            log.info(
                "working",
                name=settings.name,
                queues=",".join(settings.queues),
                slots=settings.slots,
                home=str(settings.home),
            )
            await Worker(settings, uplink).serve(CeleryIntake(broker_url, settings.queues), signals)
    log.info("stopped")
