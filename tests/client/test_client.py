"""`Client` and `AsyncClient`, against a real server."""

import asyncio
import contextlib
import itertools
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from slipstream.client import (
    ApiError,
    AsyncClient,
    Client,
    ConflictError,
    EventsLostError,
    NotFoundError,
    RunFailedError,
    SlipstreamError,
    UnavailableError,
    WaitTimeoutError,
)
from tests.client.kit import ORDER, OnLoop, loop_in_thread, losing_answers
from tests.support.server import free_port, until

pytestmark = pytest.mark.filterwarnings(
    "error::pytest.PytestUnraisableExceptionWarning", "error::ResourceWarning"
)


def url_of(server):
    return f"http://127.0.0.1:{server.port}"


@pytest.fixture(scope="module")
def shop(shared):
    shared.define("order", ORDER)
    return shared


@pytest.fixture(params=["sync", "async"])
def connect(request, shop):
    with contextlib.ExitStack() as closing:
        loop = closing.enter_context(loop_in_thread())

        def make(url=None, token=None, **options):
            login = (url or url_of(shop), token or shop.token)
            is_sync = request.param == "sync"
            made = Client(*login, **options) if is_sync else OnLoop(AsyncClient(*login, **options), loop)
            return closing.enter_context(made)

        yield make


def test_a_run_gives_its_result(connect):
    client, date = connect(), datetime.now(UTC)
    run = client.trigger(
        "order", conf={"amount": 2**70}, logical_date=date, concurrency_key="acme", priority=3
    )
    assert (run.ending, run.logical_date, run.concurrency_key, run.priority) == (None, date, "acme", 3)
    done = client.wait("order", run.run_id, results=["charge"])
    assert (done.state, done.ending.cause) == ("success", "succeeded")
    assert done.results == {"charge": {"charged": 2**70}}
    assert client.wait("order", run.run_id, timeout=0) == client.get_run("order", run.run_id)


def test_a_failure_is_raised_with_its_cause(connect):
    client = connect()
    run = client.trigger("order", conf={"card": "bad"})
    with pytest.raises(RunFailedError, match="card declined") as raised:
        client.wait("order", run.run_id)
    ending = pickle.loads(pickle.dumps(raised.value)).ending
    assert (ending.cause, ending.task_id, ending.error) == ("failed", "charge", "ValueError: card declined")
    with pytest.raises(ConflictError, match="already ended"):
        client.cancel("order", run.run_id)


def test_a_wait_times_out_and_a_cancel_ends_the_run(connect):
    client = connect()
    run = client.trigger("order", conf={"gate": "never"})
    with pytest.raises(WaitTimeoutError):
        client.wait("order", run.run_id, timeout=0.2)
    assert client.cancel("order", run.run_id).ending.cause == "cancelled"
    assert client.cancel("order", run.run_id).ending.cause == "cancelled"
    with pytest.raises(RunFailedError) as raised:
        client.wait("order", run.run_id)
    assert raised.value.ending.cause == "cancelled"


def test_a_trigger_whose_answer_is_lost_makes_one_run(shop, connect):
    before = len(shop.runs("order"))
    with losing_answers(shop, 2) as (url, connections):
        connect(url).trigger("order")
    assert (len(connections), len(shop.runs("order"))) == (3, before + 1)

    with losing_answers(shop, 1) as (url, _), pytest.raises(UnavailableError) as raised:
        connect(url, retry_for=0).trigger("order")
    connect().trigger("order", idempotency_key=raised.value.idempotency_key)
    assert len(shop.runs("order")) == before + 2


def test_another_write_whose_answer_is_lost_is_not_repeated(shop, connect):
    with losing_answers(shop, 1) as (url, connections), pytest.raises(UnavailableError):
        connect(url).request("POST", "/dags/order/dagRuns", {})
    assert len(connections) == 1


def test_ids_stay_ids(shop, connect):
    client = connect()
    client.trigger("order", run_id="a+b:c")
    assert client.wait("order", "a+b:c").run_id == "a+b:c"
    shop.call("DELETE", "/dags/order/dagRuns/a+b:c", status=204)
    with pytest.raises(NotFoundError, match=r"no run '\.\.'"):
        client.get_run("order", "..")
    with pytest.raises(NotFoundError, match=r"no DAG 'order/dagRuns\?é #'"):
        client.trigger("order/dagRuns?é #")
    for wildcard in ("~", ""):
        with pytest.raises(SlipstreamError, match="is not the id"):
            client.events(dag_id=wildcard)


def test_mistakes_are_named_at_once(connect):
    with pytest.raises(ApiError, match="dag_run_id: ") as raised:
        connect().trigger("order", run_id="a b")
    assert pickle.loads(pickle.dumps(raised.value)).status == 422
    with pytest.raises(ApiError) as raised:
        connect(token="wrong").get_run("order", "r")
    assert raised.value.status == 401
    with pytest.raises(ValueError, match="not JSON compliant"):
        connect().trigger("order", conf={"amount": float("nan")})
    with pytest.raises(SlipstreamError, match="idempotency_key: "):
        connect().trigger("order", idempotency_key="a\r\nX-Other: b")
    with pytest.raises(UnavailableError, match="is the server running"):
        connect(f"http://127.0.0.1:{free_port()}", retry_for=0.1).get_run("order", "r")


def test_closing_ends_the_calls_that_are_under_way(shop, connect):
    client = connect(retry_for=3600)
    run = client.trigger("order", conf={"gate": "never"})
    with ThreadPoolExecutor() as threads, client.events(dag_id="quiet") as events:
        calls = [threads.submit(next, events), threads.submit(client.wait, "order", run.run_id)]
        until(lambda: shop.states("order", run.run_id)["charge"] == "running")
        client.close()
        assert [str(call.exception()) for call in calls] == ["the client is closed"] * 2
    connect().cancel("order", run.run_id)


def test_threads_share_a_client(connect):
    client = connect()

    def charge(amount):
        run = client.trigger("order", conf={"amount": amount})
        return client.wait("order", run.run_id, results=["charge"]).results["charge"]["charged"]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(charge, range(8))) == list(range(8))


async def test_both_work_in_a_running_loop_and_a_cancelled_read_loses_no_event(shop):
    async with AsyncClient(url_of(shop), shop.token) as client, client.events(run_id="loop") as events:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.05)
        with Client(url_of(shop), shop.token) as blocking:
            blocking.trigger("order", run_id="loop")
            assert blocking.wait("order", "loop").state == "success"
        assert (await anext(events)).state == "queued"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_calls_and_events_go_on_across_a_restart(server, how):
    server.start("--grace-seconds=0").define("order", ORDER)
    login = (url_of(server), server.token)

    def until_both_end(events):
        seen = []
        while sum(event.ending is not None for event in seen) < 2:
            seen.append(next(events))
        return seen

    with (
        loop_in_thread() as loop,
        ThreadPoolExecutor() as threads,
        Client(*login) as blocking,
        OnLoop(AsyncClient(*login), loop) as awaiting,
    ):
        clients = (blocking, awaiting)
        followed = [
            threads.submit(until_both_end, each.events(dag_id="order").__enter__()) for each in clients
        ]
        blocking.trigger("order", run_id="before", conf={"gate": "go"})
        waits = [threads.submit(each.wait, "order", "before") for each in clients]
        until(lambda: server.states("order", "before")["charge"] == "running")

        server.stop(how)
        triggers = [threads.submit(each.trigger, "order", idempotency_key="during") for each in clients]
        server.start(port=server.port).open_gate("go")

        assert [wait.result().state for wait in waits] == ["success"] * 2
        assert len({trigger.result().run_id for trigger in triggers}) == 1
        first = followed[0].result()
        with blocking.events(dag_id="order", after=0) as events:
            logged = [event for event in itertools.islice(events, len(first) + 1) if event.type != "dag"]
        assert first == followed[1].result() == logged


def test_events_that_are_no_longer_kept_are_an_error(shop, connect):
    client = connect()
    client.wait("order", client.trigger("order").run_id)
    shop.sql("DELETE FROM event WHERE id <= 2")
    with pytest.raises(EventsLostError, match="no longer kept"):
        next(client.events(after=0))
    with pytest.raises(EventsLostError, match="no such event yet"):
        next(client.events(after=10**9))


def test_importing_it_loads_nothing_of_the_server_or_the_sdk():
    script = "import sys; from slipstream.client import Client, AsyncClient; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name.split(".")[1] for name in loaded if name.startswith("slipstream.")} == {"client", "common"}
    assert not {"aiohttp", "asyncio"} & set(loaded)


def test_text_is_sent_as_it_is_and_not_as_longer_escapes(shop, connect):
    client, text = connect(), "한" * 1_500_000  # 4.5 MB, or 9 MB if it were escaped
    run = client.trigger("order", conf={"text": text}, logical_date=datetime(2999, 1, 1, tzinfo=UTC))
    assert run.conf == {"text": text}
    assert client.request("GET", "/dags/order/dagRuns", conf_contains="한", limit=0)["total_entries"] == 1
    shop.call("DELETE", f"/dags/order/dagRuns/{run.run_id}", status=204)


def test_a_run_token_is_enough_to_follow_its_run(shop, connect):
    run_id = connect().trigger("order", conf={"amount": 5}).run_id
    token = shop.call("POST", f"/dags/order/dagRuns/{run_id}/tokens", {"result": ["charge"]}, 201)["token"]
    follower = connect(token=token)
    assert follower.wait("order", run_id, results=["charge"]).results == {"charge": {"charged": 5}}
    assert follower.get_run("order", run_id).conf == {}
