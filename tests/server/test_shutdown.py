"""What probes and callers get between SIGTERM and the exit."""

import asyncio
import contextlib
import http.client
import itertools
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import test_utils, web

from slipstream.api.framework import shutdown
from slipstream.cli.commands.serve import serve
from slipstream.client import Client
from slipstream.server.service import SECONDS_AFTER_GRACE
from tests.cli.kit import Session
from tests.support.server import run_path, until
from tests.support.streams import Socket
from tests.support.visitors import bearer

GATED = """
with DAG("gated"):
    @task
    def work(run_id):
        print("first line", flush=True)
        note(run_id)
        gate(run_id)
        print("second line")
        return "done"
    work()
"""
RUN = run_path("gated", "r")
LOG = RUN + "/taskInstances/work/logs/1/follow"


def send(server, method, path, body=None, accept="application/x-ndjson"):
    """Sends a request, and returns the connection from which to read the answer."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request(method, path, body and json.dumps(body), bearer(server.token) | {"Accept": accept})
    return connection


def lines_of(response):
    assert response.status == 200
    with response:
        return [json.loads(line) for line in response.read().splitlines()]  # it raises if they are cut off


def begin_to_stop(server):
    server.process.terminate()
    until(lambda: "stopping" in server.output.read_text())


def test_the_default_waits_leave_two_of_dockers_ten_seconds_for_the_rest():
    (grace,) = (option.default for option in serve.params if option.name == "grace_seconds")
    assert grace + SECONDS_AFTER_GRACE <= 8


def test_readiness_fails_at_once_and_each_waiter_is_told_how_to_go_on(server):
    server.start("--grace-seconds=600").define("gated", GATED)
    trigger = "/api/v2/dags/gated/dagRuns?wait=600&result=work"
    waits = {name: send(server, "POST", trigger, {"dag_run_id": name}) for name in ("r", "quick")}
    until(lambda: len(server.journal()) == 2)
    paths = (RUN + "/wait?result=work", LOG + "?tail_bytes=9999", "/events?run_id=r&after=0")
    streams = [send(server, "GET", "/api/v2" + path) for path in paths]
    responses = [stream.getresponse() for stream in streams]
    with Socket(server, "/events?dag_id=gated&run_id=r") as events, Socket(server, LOG) as log:
        offset = log.read_until(lambda message: "first line" in str(message))[-1]["end"]
        begin_to_stop(server)
        for probe in ("/health", "/api/v2/monitor/health", "/api/v1/health"):
            answer = server.request("GET", probe)
            assert (answer.status, answer.body["reason"]) == (503, "the server is stopping")
        assert server.request("GET", "/health/live").status == 200

        server.open_gate("quick")
        (quick,) = lines_of(waits["quick"].getresponse())
        assert (quick["results"], quick["interrupted"]) == ({"work": "done"}, None)
        assert server.trigger("gated", "late")["state"] == "queued"

        server.process.terminate()  # a second signal ends the grace period
        assert events.read_all() == log.read_all() == [1001]
        ((newest,),) = server.sql("SELECT last_id FROM event_counter")
        assert f"after={newest} to follow the run r" in events.close_reason
        assert f"offset={offset} to follow a log of the run r" in log.close_reason
    (run,) = lines_of(waits["r"].getresponse())
    report, last_of_log, last_of_events = (lines_of(response)[-1] for response in responses)
    assert run["dag_run_id"] == "r" and run["state"] == report["state"] == "running"
    assert run["interrupted"] == report["interrupted"]
    for told in (run["interrupted"], last_of_log, last_of_events):
        assert "the run r" in told["detail"]
    assert last_of_events["resume"] == f"/api/v2/events?run_id=r&after={newest}"
    assert server.process.wait(30) == 0

    server.start().open_gate("r")
    server.open_gate("late")
    resumed = [send(server, "GET", told["resume"]) for told in (run["interrupted"], last_of_log)]
    reports, rest_of_log = (lines_of(connection.getresponse()) for connection in resumed)
    assert reports[-1]["results"] == {"work": "done"}
    assert "second line" in str(rest_of_log) and "first line" not in str(rest_of_log)
    assert server.finish("gated", "late") == "success"
    for connection in (*waits.values(), *streams, *resumed):
        connection.close()


def test_the_triggers_that_are_stored_across_a_stop_are_those_that_were_acknowledged(server):
    server.start().define("idle", 'with DAG("idle"): EmptyOperator(task_id="t")')
    numbers, acknowledged = itertools.count(), []

    def keep_triggering():
        with contextlib.suppress(ConnectionError):
            while True:
                run_id = f"r{next(numbers)}"
                answer = server.request("POST", "/api/v2/dags/idle/dagRuns", {"dag_run_id": run_id})
                assert answer.status == 200 or "nothing was done" in answer.body["detail"]
                acknowledged.extend([run_id] * (answer.status == 200))

    with ThreadPoolExecutor(6) as threads:
        callers = [threads.submit(keep_triggering) for _ in range(6)]
        until(lambda: len(acknowledged) > 20)
        assert server.stop() == 0
        assert [caller.result() for caller in callers] == [None] * 6
    assert {run_id for (run_id,) in server.sql("SELECT run_id FROM run")} == set(acknowledged)


async def test_a_request_that_is_stuck_or_too_late_gets_a_refusal_that_says_what_was_done(monkeypatch):
    monkeypatch.setattr(shutdown, "ANSWER_SECONDS", 0)
    ending, has_begun = shutdown.Shutdown(), asyncio.Event()

    async def stuck(request):
        request[shutdown.DONE_SO_FAR] = "the run r was made"
        has_begun.set()
        await asyncio.Event().wait()

    app = web.Application(middlewares=[ending.middleware])
    app.router.add_post("/", stuck)
    async with test_utils.TestClient(test_utils.TestServer(app)) as client:
        under_way = asyncio.ensure_future(client.post("/"))
        await has_begun.wait()
        await ending.close()
        for answer, words in ((await under_way, "r was made"), (await client.post("/"), "nothing was done")):
            assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
            assert words in (await answer.json())["detail"]


@pytest.mark.slow
def test_the_python_client_goes_on_across_a_stop_and_a_start(server):
    server.start("--grace-seconds=0").define("gated", GATED)
    client = Client(f"http://127.0.0.1:{server.port}", token=server.token)
    with client.events(dag_id="gated") as events, ThreadPoolExecutor(1) as thread:
        server.trigger("gated")
        waiting = thread.submit(client.wait, "gated", "r", results=["work"], timeout=60)
        until(server.journal)
        assert server.stop() == 0
        server.start(port=server.port).open_gate("r")
        assert waiting.result().results == {"work": "done"}
        states = [event.state for event in itertools.islice(events, 5)]
    assert states == ["queued", "running", "running", "success", "success"]


@pytest.mark.slow
def test_commands_that_wait_go_on_across_a_stop_and_a_start(server):
    server.start("--grace-seconds=0").define("gated", GATED)
    with Session(server, "dags", "trigger", "gated", "-f", "-r", "r") as run:
        run.expect("running work")
        with Session(server, "tasks", "log", "gated", "r", "work", "-f") as log:
            log.expect("first line")
            assert server.stop(signal.SIGTERM) == 0
            run.expect("waiting for the server")
            server.open_gate("r")
            server.start()
            assert (run.exit_code(), log.exit_code()) == (0, 0)
            assert [log.screen().count(line) for line in ("first line", "second line")] == [1, 1]
