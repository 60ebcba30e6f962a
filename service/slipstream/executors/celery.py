"""The Celery executor, which publishes attempts' ids to the broker from a thread, since the client blocks."""

import asyncio
import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Collection
from typing import NoReturn

from kombu import Producer

from slipstream.core.settings import Remote
from slipstream.executors import broker
from slipstream.executors.remote_executor import ExecutorEvents, LaunchRequest

_CHECK_SECONDS = 2
_MOST_WAITING = 100_000  # The leader resends the attempts that do not fit.
_BATCH = 64  # small, so that workers begin while the rest is written


class CeleryExecutor:
    def __init__(self, remote: Remote) -> None:
        self._url = remote.broker_url or ""
        self._waiting: dict[str, str] = {}  # attempt id -> queue name, in the order of sending
        self._changed = threading.Condition(threading.Lock())
        self._ended = threading.Event()

    async def run(self, executor_events: ExecutorEvents) -> NoReturn:
        loop = asyncio.get_running_loop()
        reports: asyncio.Queue[str | None] = asyncio.Queue()

        def report(why: str | None) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(reports.put_nowait, why)

        # The thread is a daemon, so that an unresponsive broker cannot delay the server's exit.
        threading.Thread(
            target=self._keep_publishing, args=[report], name="celery-publisher", daemon=True
        ).start()
        try:
            reported: str | None = ""
            while True:
                if (why := await reports.get()) != reported:
                    executor_events.set_trouble(reported := why)
        finally:
            self._ended.set()
            with self._changed:
                self._changed.notify()

    def send(self, launch_request: LaunchRequest) -> None:
        with self._changed:
            if len(self._waiting) < _MOST_WAITING:
                self._waiting[launch_request.attempt] = launch_request.queue
                self._changed.notify()

    def keep_only(self, attempts: Collection[str]) -> None:
        with self._changed:
            for attempt in self._waiting.keys() - attempts:
                del self._waiting[attempt]

    def _keep_publishing(self, report: Callable[[str | None], None]) -> None:
        while not self._ended.is_set():
            try:
                with broker.connected(self._url) as connection:
                    self._publish(Producer(connection.default_channel, serializer="json"), report)
            except broker.BrokerError as error:
                report(str(error))
                self._ended.wait(broker.RETRY_SECONDS)

    def _publish(self, producer: Producer, report: Callable[[str | None], None]) -> None:
        while not self._ended.is_set():
            # A broker may respond and still refuse messages, so the health check also publishes the pending
            # ones.
            self._publish_batch(producer, wait_seconds=0)
            broker.queue_named("default").declare(channel=producer.channel)  # a round trip on both brokers
            report(None)
            next_check = time.monotonic() + _CHECK_SECONDS
            while (left := next_check - time.monotonic()) > 0 and not self._ended.is_set():
                self._publish_batch(producer, wait_seconds=left)

    def _publish_batch(self, producer: Producer, wait_seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended.is_set(), wait_seconds)
            if not (first := list(itertools.islice(self._waiting.items(), _BATCH))):
                return
            # A batch holds messages for one queue only, so that a queue which the broker forbids blocks no
            # other.
            name = first[0][1]
            batch = {attempt: self._waiting.pop(attempt) for attempt, its_queue in first if its_queue == name}
        queue = broker.queue_named(name)
        try:
            producer.maybe_declare(queue)
            with producer.batch():
                for attempt in batch:
                    producer.publish(
                        broker.body_of(attempt),
                        headers=broker.headers_of(attempt),
                        correlation_id=attempt,
                        routing_key=queue.name,
                        delivery_mode="transient",  # Postgres is the durable record of the attempt.
                    )
        except Exception:
            with self._changed:
                self._waiting |= batch
            raise
