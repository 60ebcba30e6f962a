"""The Celery executor and the worker's intake on real brokers, with neither a server nor a supervisor."""

import asyncio
import contextlib
import json
import pickle
import signal
import socket
import ssl
import threading
import uuid

import kombu
import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from redis import Redis as RedisClient
from structlog.testing import capture_logs

from slipstream.core.settings import Remote
from slipstream.executors import broker as protocol
from slipstream.executors.celery import CeleryExecutor
from slipstream.executors.remote_executor import LaunchRequest
from slipstream.worker.celery import CeleryIntake
from tests.support.brokers import PASSWORD, Redis
from tests.support.server import free_port, until

TOKEN = "the-token-of-one-attempt"


@pytest.fixture
def queue():
    return str(uuid.uuid4())


class ExecutorEvents:
    def __init__(self):
        self.reports = []

    def set_trouble(self, why):
        self.reports.append(why)


class AttemptSink:
    def __init__(self, slots):
        self.slots, self.taken, self.changed = slots, [], asyncio.Event()

    def has_room(self):
        return len(self.taken) < self.slots

    async def room(self):
        while not self.has_room():
            self.changed.clear()
            await self.changed.wait()

    def take(self, attempt):
        assert self.has_room()
        self.taken.append(attempt)

    def resize(self, slots):
        self.slots = slots
        self.changed.set()


async def eventually(probe):
    return await asyncio.to_thread(until, probe, seconds=40)


@contextlib.asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


@contextlib.asynccontextmanager
async def sending(url):
    remote_executor, executor_events = CeleryExecutor(Remote(broker_url=url)), ExecutorEvents()
    async with running(remote_executor.run(executor_events)):
        await eventually(lambda: executor_events.reports)
        yield remote_executor, executor_events


@contextlib.asynccontextmanager
async def working(url, queues, slots):
    attempt_sink = AttemptSink(slots)
    async with running(CeleryIntake(url, queues).run(attempt_sink)):
        yield attempt_sink


def send(remote_executor, queue, count=1):
    attempts = [str(uuid.uuid4()) for _ in range(count)]
    for attempt in attempts:
        remote_executor.send(
            LaunchRequest(attempt, queue, '{"key": "secret"}', TOKEN, "a_dag", "a_run", "a_task", -1, 1)
        )
    return attempts


async def first_report(url):
    async with sending(url) as (_, executor_events):
        return executor_events.reports[0]


@given(st.text(st.characters(), max_size=300), st.text(st.characters(), max_size=3))
def test_each_text_names_a_queue_of_its_own(text, more):
    name = protocol.queue_named(text).name
    assert name.startswith("slipstream.") and name.isascii() and len(name) <= 255
    assert (name == protocol.queue_named(text + more).name) == (not more)


async def test_any_text_routes_to_the_workers_of_that_queue(broker):
    names = ["", "a b/c.*#", "큐" * 200, "큐" * 201, "x\x06\x163", "amq.direct"]
    async with (
        sending(broker.url) as (remote_executor, _),
        working(broker.url, names[::2], 9) as one,
        working(broker.url, names[1::2], 9) as other,
    ):
        sent = [send(remote_executor, name)[0] for name in names]
        await eventually(lambda: len(one.taken + other.taken) == len(names))
    assert (set(one.taken), set(other.taken)) == (set(sent[::2]), set(sent[1::2]))


async def test_a_message_is_json_and_holds_only_the_id(broker, queue):
    async with sending(broker.url) as (remote_executor, _):
        [attempt] = send(remote_executor, queue)
        await eventually(lambda: broker.waiting(queue) == 1)
    with kombu.Connection(broker.url) as connection:
        message = protocol.queue_named(queue)(connection.default_channel).get(no_ack=True)
    assert message.content_type == "application/json"
    assert json.loads(message.body) == [[attempt], {}, {}]
    assert message.headers == {"lang": "py", "task": "slipstream.attempt", "id": attempt}
    assert not any(word in repr(message.properties) for word in (TOKEN, "secret", "a_dag", PASSWORD))


async def test_another_celery_application_is_left_alone(broker, queue, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "theirs://")
    monkeypatch.setenv("CELERY_RESULT_BACKEND", "theirs://")
    monkeypatch.setenv("CELERY_CONFIG_MODULE", "theirs")
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    with kombu.Connection(broker.url) as connection, connection.SimpleQueue(queue) as theirs:
        theirs.put("theirs")
        async with (
            sending(broker.url) as (remote_executor, _),
            working(broker.url, [queue], 9) as attempt_sink,
        ):
            sent = send(remote_executor, queue)
            await eventually(lambda: attempt_sink.taken == sent)
            assert [signal.getsignal(number) for number in signal.valid_signals()] == handlers
        assert theirs.qsize() == 1


async def test_a_full_worker_holds_nothing_and_goes_on_once_it_has_room(broker, queue):
    async with sending(broker.url) as (remote_executor, _), working(broker.url, [queue], 2) as full:
        sent = send(remote_executor, queue, 5)
        await eventually(lambda: len(full.taken) == 2 and broker.waiting(queue) == 3)
        async with working(broker.url, [queue], 2) as other:
            await eventually(lambda: len(other.taken) == 2)
            full.resize(3)
            await eventually(lambda: len(full.taken) == 3)
    assert (full.taken, other.taken) == ([sent[0], sent[1], sent[4]], sent[2:4])


async def test_a_worker_that_lost_its_room_gives_the_message_back(broker, queue):
    async with sending(broker.url) as (remote_executor, _), working(broker.url, [queue], 2) as attempt_sink:
        send(remote_executor, queue)
        await eventually(lambda: attempt_sink.taken)
        attempt_sink.resize(0)
        sent = send(remote_executor, queue)
        await eventually(lambda: broker.waiting(queue) == 1)
        async with working(broker.url, [queue], 1) as other:
            await eventually(lambda: other.taken == sent)


async def test_a_busy_queue_does_not_starve_another(broker, queue):
    async with sending(broker.url) as (remote_executor, _):
        busy, quiet = set(send(remote_executor, queue, 20)), set(send(remote_executor, queue + "2", 20))
        await eventually(lambda: broker.waiting(queue + "2") == 20)
    async with working(broker.url, [queue, queue + "2"], 0) as attempt_sink:
        for slots in range(1, 13):
            attempt_sink.resize(slots)
            await eventually(lambda: not attempt_sink.has_room())
    assert len(busy & {*attempt_sink.taken}) >= 2 and len(quiet & {*attempt_sink.taken}) >= 2


async def test_a_worker_stopped_in_a_stream_loses_and_repeats_nothing(broker, queue):
    async with sending(broker.url) as (remote_executor, _):
        async with working(broker.url, [queue], 999) as stopped:
            sent = send(remote_executor, queue, 500)
            await eventually(lambda: stopped.taken)
        async with working(broker.url, [queue], 999) as next_one:
            await eventually(lambda: len(stopped.taken + next_one.taken) >= 500)
    assert sorted(stopped.taken + next_one.taken) == sorted(sent)
    await eventually(
        lambda: not {"intake", "celery-publisher"} & {thread.name for thread in threading.enumerate()}
    )


async def test_a_message_that_cannot_be_read_is_dropped_with_one_line(broker, queue, caplog):
    attempt, target = str(uuid.uuid4()), protocol.queue_named(queue)
    ours, pickled = protocol.headers_of(attempt), "application/x-python-serialize"
    bad = [
        {"body": "text"},
        {"body": b"{", "content_type": "application/json", "headers": ours},
        {"body": pickle.dumps(protocol.body_of(attempt)), "content_type": pickled, "headers": ours},
        {"body": protocol.body_of(attempt), "headers": ours | {"task": "celery.starmap"}},
        {"body": protocol.body_of("no id"), "headers": protocol.headers_of("no id")},
        {"body": [[attempt], {}, {"chain": [{"task": "other"}]}], "headers": ours},
        {"body": protocol.body_of(attempt), "headers": ours | {"compression": "application/x-gzip"}},
    ]
    with kombu.Connection(broker.url) as connection:
        for message in bad:
            connection.Producer().publish(routing_key=target.name, declare=[target], **message)
    if isinstance(broker, Redis):
        with RedisClient.from_url(broker.url) as client:
            client.lpush(target.name, *(envelopes := [b"\xff", "no JSON", "{}", "[]", "1"]))
        bad += envelopes
    with capture_logs() as lines:
        async with (
            sending(broker.url) as (remote_executor, _),
            working(broker.url, [queue], 9) as attempt_sink,
        ):
            sent = send(remote_executor, queue)
            await eventually(lambda: attempt_sink.taken == sent)
    warnings = [line["event"] for line in lines if line["log_level"] != "info"]
    assert warnings == ["dropped a message that cannot be read"] * len(bad)
    assert not caplog.records
    assert broker.waiting(queue) == 0


async def test_both_ends_outlast_the_broker_and_what_waits_is_sent_once(broker, queue):
    async with (
        sending(broker.url) as (remote_executor, executor_events),
        working(broker.url, [queue], 9) as attempt_sink,
    ):
        first = send(remote_executor, queue)
        await eventually(lambda: attempt_sink.taken == first)
        broker.kill()
        await eventually(
            lambda: (
                executor_events.reports[-1] == f"the broker at 127.0.0.1:{broker.port} refuses connections"
            )
        )
        kept, _ended = send(remote_executor, queue, 2)
        remote_executor.send(LaunchRequest(kept, queue, "", "", "", "", "", -1, 1))
        remote_executor.keep_only({kept})
        await asyncio.to_thread(broker.start)
        await eventually(lambda: executor_events.reports[-1] is None)
        last = send(remote_executor, queue)
        await eventually(lambda: last[0] in attempt_sink.taken)
    assert attempt_sink.taken == [*first, kept, *last]


@pytest.mark.large
async def test_a_silent_broker_is_noticed_and_outlasted(broker, queue):
    async with (
        sending(broker.url) as (remote_executor, executor_events),
        working(broker.url, [queue], 9) as attempt_sink,
    ):
        with capture_logs() as lines, broker.frozen():
            await eventually(lambda: "has not answered for 5 s" in (executor_events.reports[-1] or ""))
            await eventually(lambda: any(line["event"] == "waiting for the broker" for line in lines))
            sent = send(remote_executor, queue)
        await eventually(lambda: attempt_sink.taken == sent and executor_events.reports[-1] is None)


async def test_a_wrong_password_is_named_and_not_shown(broker):
    why = await first_report(broker.url.replace(PASSWORD, "hunter2"))
    assert why == f"the broker at 127.0.0.1:{broker.port} refuses the user name or password in the broker URL"


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("http://:hunter2@127.0.0.1:PORT", "or amqps://, not http://"),
        ("hunter2@127.0.0.1:PORT", "must begin with redis://"),
        ("redis://:hunter2", "not of the form redis://USER:PASSWORD@HOST"),
        ("redis://:hunter2/x@127.0.0.1:PORT", "percent-encoded"),
        ("amqp://127.0.0.1:PORT#hunter2@127.0.0.1:PORT", "percent-encoded"),
        ("amqp://me:x;hunter2@127.0.0.1:PORT", "percent-encoded"),
        ("amqp://me:[hunter2@127.0.0.1:PORT", "percent-encoded"),
        ("redis://:hunter2@127.0.0.1:PORT/main", "number of a Redis database"),
        ("redis://127.0.0.1:PORT/0?pass=hunter2", "an option after its ?"),
        ("redis://:hunter2@127.0.0.1:PORT", "refuses connections"),
        ("amqp://me:hunter2@127.0.0.1:PORT", "refuses connections"),
    ],
)
async def test_a_wrong_url_is_explained_without_its_password(url, words):
    why = await first_report(url.replace("PORT", str(free_port())))
    assert words in why
    assert "hunter2" not in why


@pytest.mark.parametrize("scheme", ["rediss", "amqps"])
@pytest.mark.parametrize("name", ["127.0.0.1", "other.example"])
async def test_tls_checks_the_name_in_the_certificate(scheme, name, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))

    def hear(listener):
        with contextlib.suppress(OSError), context.wrap_socket(listener.accept()[0], True) as peer:
            return peer.recv(100)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"{scheme}://me:hunter2@127.0.0.1:{listener.getsockname()[1]}"
        heard, why = await asyncio.gather(asyncio.to_thread(hear, listener), first_report(url))
    assert bool(heard) == (name == "127.0.0.1")
    assert ("certificate verify failed" in why) == (name != "127.0.0.1")
