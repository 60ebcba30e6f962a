"""A Celery worker, in a thread of this process, whose one task hands an attempt's id to the bench.

A message is acknowledged as soon as it is handed over. From then on the lease answers for the attempt, so no
broker's time limit applies to a long task. A worker without room is subscribed to nothing, and holds nothing.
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
from slipstream.worker.intake import AttemptSink

log = structlog.get_logger()

_STOP_CHECK_SECONDS = 0.2  # messages and free slots end a wait at once; only a stop has to wait this out
_STOP_SECONDS = 1
_HEARTBEAT_SECONDS = 10
_DROPPED = "dropped a message that cannot be read"


class CeleryIntake:
    def __init__(self, broker_url: str, queues: Sequence[str]) -> None:
        self._url, self._queues = broker_url, queues

    async def run(self, attempt_sink: AttemptSink) -> NoReturn:
        hatch = _Hatch(attempt_sink)
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()

        def work() -> None:
            try:
                _work(self._url, self._queues, hatch)
            finally:
                ended.set_result(None)

        # A daemon, so that a silent broker cannot hold up the worker's exit.
        threading.Thread(target=work, name="intake", daemon=True).start()
        thread = asyncio.wrap_future(ended)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(hatch.tend())
                await asyncio.shield(thread)
                raise RuntimeError("the Celery worker has crashed")
        finally:
            hatch.close()
            await asyncio.wait([thread], timeout=_STOP_SECONDS)
            thread.cancel()


class _Hatch:
    """Between Celery's thread and the bench's event loop."""

    def __init__(self, attempt_sink: AttemptSink) -> None:
        self._attempt_sink, self._loop = attempt_sink, asyncio.get_running_loop()
        self._filled = asyncio.Event()
        self.room, self.closed = threading.Event(), threading.Event()

    async def tend(self) -> NoReturn:
        while True:
            await self._attempt_sink.room()
            self._filled.clear()
            self.room.set()
            await self._filled.wait()

    def close(self) -> None:
        self.closed.set()
        self.room.set()  # to wake the thread

    def pass_through(self, attempt: str) -> bool:
        """From the thread. Whether the bench took it; `room` then says if it can take another."""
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


def _work(url: str, queues: Sequence[str], hatch: _Hatch) -> None:
    app = _App("slipstream", loader=_Loader, backend="disabled", fixups=())

    def attempt(attempt_id: str) -> None:
        if not hatch.pass_through(attempt_id):
            raise Reject(requeue=True)

    # It logs each message that is given back as a failure, with a traceback.
    logging.getLogger("celery.app.trace").setLevel(logging.ERROR)
    app.task(attempt, name=broker.TASK, shared=False, acks_late=True, ignore_result=True)
    # Unlike `app.Worker`, this leaves the process's signals, logging and title alone.
    app.WorkController(
        pool_cls="solo",
        concurrency=1,
        use_eventloop=False,
        consumer_cls=lambda *given, **options: _Consumer(url, queues, hatch, *given, **options),
    ).start()


# The environment is the tasks' too. Its CELERY_* variables are meant for some other application.


class _Loader(BaseLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        return {"accept_content": ["json"]}


class _App(Celery):  # type: ignore[misc]
    def connection_for_read(self, *_: object, **__: object) -> kombu.Connection:
        """Never opened: the worker asks it only for its classes of errors."""
        return kombu.Connection("amqp://")


class _Consumer(Consumer):  # type: ignore[misc]
    """Celery's own loop prefetches a fixed number of messages. This one takes them while there is room."""

    class Blueprint(Consumer.Blueprint):  # type: ignore[misc]
        default_steps = ()  # no gossip, mingle, events or remote control

    event_dispatcher = None
    # Acknowledgements wait for `perform_pending_operations`.
    call_soon_ack = Consumer.call_soon

    def __init__(self, url: str, queues: Sequence[str], hatch: _Hatch, *given: Any, **options: Any) -> None:
        super().__init__(*given, **options)
        self._url, self._hatch = url, hatch
        self._queues = [broker.queue_named(name) for name in queues]
        self._trouble: str | None = ""

    def start(self) -> None:
        self.update_strategies()
        while not self._hatch.closed.is_set():
            try:
                with broker.connected(self._url, _HEARTBEAT_SECONDS) as connection:
                    self._consume(connection)
            except broker.BrokerError as error:
                if str(error) != self._trouble and not self._hatch.closed.is_set():
                    log.warning("waiting for the broker", why=str(error))
                self._trouble = str(error)
                self._pending_operations.clear()
                self._hatch.closed.wait(broker.RETRY_SECONDS)

    def _consume(self, connection: kombu.Connection) -> None:
        hatch, dispatch = self._hatch, self.create_task_handler()
        arrived: deque[kombu.Message] = deque()
        channel = connection.default_channel
        channel.brpop_timeout = _STOP_CHECK_SECONDS  # Redis: closing waits for the pop under way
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

        while not hatch.closed.is_set():
            if not hatch.room.wait(_STOP_CHECK_SECONDS):
                _listen(connection, 0)
                continue
            first, *rest = subscription.queues
            subscription.queues = [*rest, first]  # in turns, since the first one is served first
            subscription.consume()
            while hatch.room.is_set() and not hatch.closed.is_set():
                self.perform_pending_operations()
                if arrived:
                    _run(arrived.popleft(), dispatch)
                elif not _listen(connection, _STOP_CHECK_SECONDS):
                    return
            subscription.cancel()  # first, since RabbitMQ answers an acknowledgement with the next message
            self.perform_pending_operations()
            while arrived:
                arrived.popleft().requeue()


def _listen(connection: kombu.Connection, seconds: float) -> bool:
    """Whether the connection is still fit for use."""
    connection.heartbeat_check()
    try:
        with contextlib.suppress(TimeoutError):
            connection.drain_events(timeout=seconds)
    except (ValueError, LookupError, TypeError, AttributeError):
        # On Redis the envelope is JSON too, and kombu trips over a bad one after it has left the list.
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
        message.headers = broker.headers_of(attempt)  # others could make Celery hold it back
        dispatch(message)
    else:
        _drop(message)


def _drop(message: kombu.Message) -> None:
    log.warning(_DROPPED)
    message.ack()
