"""Runs a Celery worker in a thread. Its only Celery task passes an attempt's id to the `AttemptSink`.

A message is acknowledged as soon as its id is passed on. From then on the worker's lease covers the attempt,
so no time limit of the broker applies to a long task. A worker with no free slot subscribes to no queue and
reserves no message.
"""

import asyncio
import contextlib
import logging
import re
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NoReturn

import kombu
import structlog
from celery import Celery
from celery.exceptions import Reject
from celery.loaders.base import BaseLoader
from celery.worker.consumer import Consumer

from slipstream.common.ids import JOB_ID_PATTERN
from slipstream.executors import broker
from slipstream.worker.attempt_source import AttemptSink

log = structlog.get_logger()

# A message or a free slot ends a wait at once. Only a shutdown has to wait this long.
_STOP_CHECK_SECONDS = 0.2
_STOP_SECONDS = 1
_HEARTBEAT_SECONDS = 10
_DROPPED = "dropped a message that cannot be read"


class CeleryIntake:
    def __init__(self, broker_url: str, queues: Sequence[str]) -> None:
        self._url, self._queues = broker_url, queues

    async def run(self, attempt_sink: AttemptSink) -> NoReturn:
        bridge = _ThreadBridge(attempt_sink)
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()

        def work() -> None:
            try:
                _work(self._url, self._queues, bridge)
            finally:
                ended.set_result(None)

        # The thread is a daemon, so that an unresponsive broker cannot delay the worker's exit.
        threading.Thread(target=work, name="intake", daemon=True).start()
        thread = asyncio.wrap_future(ended)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(bridge.track_free_slots())
                await asyncio.shield(thread)
                raise RuntimeError("the Celery worker has crashed")
        finally:
            bridge.close()
            await asyncio.wait([thread], timeout=_STOP_SECONDS)
            thread.cancel()


class _ThreadBridge:
    """Passes attempts from Celery's thread to the `AttemptSink` on the event loop, and tracks whether a slot
    is free.
    """

    def __init__(self, attempt_sink: AttemptSink) -> None:
        self._attempt_sink, self._loop = attempt_sink, asyncio.get_running_loop()
        self._filled = asyncio.Event()
        self.room, self.closed = threading.Event(), threading.Event()

    async def track_free_slots(self) -> NoReturn:
        while True:
            await self._attempt_sink.room()
            self._filled.clear()
            self.room.set()
            await self._filled.wait()

    def close(self) -> None:
        self.closed.set()
        self.room.set()  # to wake the thread

    def offer_from_thread(self, attempt: str) -> bool:
        """Called from Celery's thread.

        Returns whether the sink took the attempt, and `room` then says if it can take another.
        """
        if self.closed.is_set():
            return False
        return asyncio.run_coroutine_threadsafe(self._offer(attempt), self._loop).result()

    async def _offer(self, attempt: str) -> bool:
        if self.closed.is_set():
            return False
        if taken := self._attempt_sink.has_room():
            self._attempt_sink.take(attempt)
        if not self._attempt_sink.has_room():
            self.room.clear()
            self._filled.set()
        return taken


def _work(url: str, queues: Sequence[str], bridge: _ThreadBridge) -> None:
    app = _App("slipstream", loader=_Loader, backend="disabled", fixups=())

    def attempt(attempt_id: str) -> None:
        if not bridge.offer_from_thread(attempt_id):
            raise Reject(requeue=True)

    # Celery would log each requeued message as a failure, with a traceback.
    logging.getLogger("celery.app.trace").setLevel(logging.ERROR)
    app.task(attempt, name=broker.TASK, shared=False, acks_late=True, ignore_result=True)
    # Unlike `app.Worker`, this leaves the process's signals, logging and title alone.
    app.WorkController(
        pool_cls="solo",
        concurrency=1,
        use_eventloop=False,
        consumer_cls=lambda *given, **options: _Consumer(url, queues, bridge, *given, **options),
    ).start()


# Tasks share this process's environment, so any CELERY_* variables in it are meant for another application
# and must be ignored.


class _Loader(BaseLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        return {"accept_content": ["json"]}


class _App(Celery):  # type: ignore[misc]
    def connection_for_read(self, *_: object, **__: object) -> kombu.Connection:
        """This connection is never opened. Celery's worker only reads its error classes."""
        return kombu.Connection("amqp://")


class _Consumer(Consumer):  # type: ignore[misc]
    """A consumer that takes messages only while a slot is free.

    Celery's own loop prefetches a fixed number.
    """

    class Blueprint(Consumer.Blueprint):  # type: ignore[misc]
        default_steps = ()  # no gossip, mingle, events or remote control

    event_dispatcher = None
    # Acknowledgements wait for `perform_pending_operations`.
    call_soon_ack = Consumer.call_soon

    def __init__(
        self, url: str, queues: Sequence[str], bridge: _ThreadBridge, *given: Any, **options: Any
    ) -> None:
        super().__init__(*given, **options)
        self._url, self._bridge = url, bridge
        self._queues = [broker.queue_named(name) for name in queues]
        self._trouble: str | None = ""

    def start(self) -> None:
        self.update_strategies()
        while not self._bridge.closed.is_set():
            try:
                with broker.connected(self._url, _HEARTBEAT_SECONDS) as connection:
                    self._consume(connection)
            except broker.BrokerError as error:
                if str(error) != self._trouble and not self._bridge.closed.is_set():
                    log.warning("waiting for the broker", why=str(error))
                self._trouble = str(error)
                self._pending_operations.clear()
                self._bridge.closed.wait(broker.RETRY_SECONDS)

    def _consume(self, connection: kombu.Connection) -> None:
        bridge, dispatch = self._bridge, self.create_task_handler()
        arrived: deque[kombu.Message] = deque()
        channel = connection.default_channel
        # On Redis, closing the channel waits for the BRPOP in progress.
        channel.brpop_timeout = _STOP_CHECK_SECONDS
        subscription = self.app.amqp.TaskConsumer(
            channel,
            queues=self._queues,
            prefetch_count=1,
            on_message=arrived.append,
            on_decode_error=lambda message, _: _drop(message),
        )
        if self._trouble is not None:
            log.info("connected to the broker")
        self._trouble = None

        while not bridge.closed.is_set():
            if not bridge.room.wait(_STOP_CHECK_SECONDS):
                _drain_events(connection, 0)
                continue
            first, *rest = subscription.queues
            # Rotate the queues for fairness, since the first one is served first.
            subscription.queues = [*rest, first]
            subscription.consume()
            while bridge.room.is_set() and not bridge.closed.is_set():
                self.perform_pending_operations()
                if arrived:
                    _run(arrived.popleft(), dispatch)
                elif not _drain_events(connection, _STOP_CHECK_SECONDS):
                    return
            # Cancel before acknowledging, since RabbitMQ answers an acknowledgement with the next message.
            subscription.cancel()
            self.perform_pending_operations()
            while arrived:
                arrived.popleft().requeue()


def _drain_events(connection: kombu.Connection, seconds: float) -> bool:
    """Process the broker's events for up to `seconds`, and return whether the connection is still usable."""
    connection.heartbeat_check()
    try:
        with contextlib.suppress(TimeoutError):
            connection.drain_events(timeout=seconds)
    except (ValueError, LookupError, TypeError, AttributeError):
        # On Redis the message envelope is JSON too, and kombu raises on a malformed one after it has been
        # popped from the list.
        log.warning(_DROPPED)
        return False
    return True


def _run(message: kombu.Message, dispatch: Callable[[kombu.Message], None]) -> None:
    try:
        attempt = message.headers["id"]
        is_ours = message.headers["task"] == broker.TASK and re.match(JOB_ID_PATTERN, attempt)
        is_ours = is_ours and message.decode() == broker.body_of(attempt)
    except (kombu.exceptions.KombuError, LookupError, TypeError):
        is_ours = False
    if is_ours:
        message.headers = broker.headers_of(attempt)  # Other headers could make Celery delay the message.
        dispatch(message)
    else:
        _drop(message)


def _drop(message: kombu.Message) -> None:
    log.warning(_DROPPED)
    message.ack()
