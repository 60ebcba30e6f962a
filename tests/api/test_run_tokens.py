"""Tokens that can only follow one run."""

import contextlib
import re

import aiohttp
import pytest

from slipstream.api.app import ROUTES
from slipstream.api.framework.sockets import FOLLOWERS_AT_MOST
from tests.cli.kit import succeeds
from tests.support.server import Server, run_path, until
from tests.support.streams import Socket
from tests.support.visitors import Visitor, add_user, bearer

DAGS = """
for name in ("order", "other"):
    with DAG(name):
        first = BashOperator(task_id="first", bash_command="echo private")
        first >> task(task_id="last")(lambda: "shipped")()
"""


@pytest.fixture(scope="module")
def orders(shared):
    shared.define("order", DAGS)
    until(lambda: shared.dag("other"))
    for dag_id, run_id in (("order", "r"), ("order", "theirs"), ("other", "r")):
        assert shared.run(dag_id, run_id, conf={"card": "private"}, note="private") == "success"
    return shared


def url(run_id="r", dag_id="order"):
    return "/api/v2" + run_path(dag_id, run_id)


def token_for(server, run_id="r", maker=None, **body):
    maker = maker or Visitor(server.port, bearer(server.token))
    answer = maker.ask("POST", url(run_id) + "/tokens", body)
    assert answer.status == 201, answer.body
    return answer.body["token"]


def status(server, token, path=None, method="GET"):
    return Visitor(server.port, bearer(token)).ask(method, path or url()).status


@pytest.mark.parametrize(
    ("dag_id", "run_id"), [("order", "r"), ("order", "theirs"), ("other", "r"), ("order", "~"), ("~", "~")]
)
def test_of_all_routes_only_these_are_open_and_only_for_its_own_run(orders, dag_id, run_id):
    token, opened = token_for(orders), set()
    values = {"dag_id": dag_id, "dag_run_id": run_id, "task_id": "last"}
    for route in filter(lambda route: route.action, ROUTES):
        path = re.sub(r"\{(\w+)[^}]*\}", lambda name: values.get(name[1], "1"), route.path)
        if status(orders, token, path, route.method) != 403:
            opened.add((route.method, path))
    own = [url() + rest for rest in ("", "/wait", "/taskInstances") if (dag_id, run_id) == ("order", "r")]
    assert opened == {("GET", path) for path in (*own, "/api/v2/events")}


def test_it_reads_states_and_the_result_and_nothing_private(orders):
    page = Visitor(orders.port, bearer(token_for(orders)))
    run, listed = page.ask("GET", url()), page.ask("GET", url() + "/taskInstances").body
    assert (run.body["state"], run.body["ending"]["cause"]) == ("success", "succeeded")
    states = {one["task_id"]: one["state"] for one in listed["task_instances"]}
    assert states == {"first": "success", "last": "success"}
    assert "private" in str(orders.instances("order")) and "ETag" not in run.headers
    assert not re.search("private|admin|hostname", str([run.body, listed, page.ask("GET", "/").body]))
    assert '"last":"shipped"' in page.ask("GET", url() + "/wait?result=last").body
    assert page.ask("GET", url() + "/wait?result=last&result=first").status == 403


def test_its_maker_chooses_the_results(orders):
    token = succeeds(orders, "tokens", "for-run", "order", "r", "--result", "first").strip()
    assert [status(orders, token, f"{url()}/wait?result={name}") for name in ("first", "last")] == [200, 403]
    assert status(orders, token_for(orders, result=[]), url() + "/wait?result=last") == 403
    assert orders.request("POST", url() + "/tokens", {"result": ["lost"]}).status == 404
    assert orders.request("POST", url() + "/tokens", {"expires_in_seconds": 86_401}).status == 422


def test_its_events_are_those_of_its_run_and_not_of_an_earlier_or_later_one_with_that_id(orders):
    orders.run("order", "reused")
    orders.call("DELETE", run_path("order", "reused"), status=204)
    orders.run("order", "reused")
    ((key,),) = orders.sql("SELECT id FROM run WHERE run_id = 'reused'")
    token = token_for(orders, "reused")
    for query in ("run_id=r", "dag_id=other", "health=true", "type=pool", "type=note"):
        assert status(orders, token, f"/api/v2/events?{query}") == 403
    with Socket(orders, "/events?after=0&keepalive=1", token) as events:
        orders.call("DELETE", run_path("order", "reused"), status=204)
        orders.run("order", "reused")
        ((newest,),) = orders.sql("SELECT last_id FROM event_counter")
        seen = [one for one in events.read_until(lambda one: one["id"] >= newest) if "state" in one]
    assert seen[0]["state"] == "queued" and seen[-1]["state"] == "deleted"
    assert {
        run for (run,) in orders.sql("SELECT run FROM event WHERE id = ANY($1)", [one["id"] for one in seen])
    } == {key}
    assert status(orders, token, url("reused")) == 401


def test_it_expires_and_its_websocket_closes_then(orders):
    token = token_for(orders, expires_in_seconds=2)
    with Socket(orders, "/events", token) as events:
        assert events.read_all() == [4401]
    until(lambda: status(orders, token) == 401)


@pytest.mark.parametrize("ended", ["token", "user"])
def test_it_ends_with_the_token_or_the_user_that_made_it(orders, ended):
    name = add_user(orders, "viewer")
    backend, described = Visitor(orders.port).log_in(name).make_token()
    token = token_for(orders, maker=backend)
    with Socket(orders, "/events", token) as events:
        orders.call(
            "DELETE", f"/users/{name}" if ended == "user" else f"/tokens/{described['id']}", status=204
        )
        assert events.read_all() == [4401]
    assert status(orders, token) == 401


def test_it_cannot_be_altered_or_end_its_makers_login_or_pass_for_a_worker(orders):
    backend = Visitor(orders.port).log_in(add_user(orders, "viewer"))
    token = token_for(orders, maker=backend)
    status(orders, token, "/auth/logout", "POST")
    assert backend.role() == "viewer" and status(orders, token) == 200
    assert status(orders, token, "/worker", "POST") == 401
    assert [status(orders, wrong) for wrong in (token[:-9], token[8:], "sliprun_", "sliprun_é")] == [401] * 4


def test_the_pages_of_one_run_cannot_use_up_the_servers_clients(orders):
    token = token_for(orders, "theirs")
    with contextlib.ExitStack() as sockets:
        for _ in range(FOLLOWERS_AT_MOST):
            sockets.enter_context(Socket(orders, "/events", token))
        with pytest.raises(aiohttp.WSServerHandshakeError, match="429"):
            sockets.enter_context(Socket(orders, "/events", token))
        sockets.enter_context(Socket(orders, "/events", token_for(orders)))


@pytest.mark.slow
def test_it_works_on_every_server(orders, tmp_path):
    token, key = token_for(orders), (orders.home / "secret-key").read_text().strip()
    with Server(tmp_path, orders.database_url) as standby:
        assert status(standby.start(SLIPSTREAM_SECRET_KEY=key), token) == 200


def test_it_cannot_order_or_filter_by_what_it_may_not_read(orders):
    token, listed = token_for(orders), url() + "/taskInstances?"
    # A cursor holds the values that its page is ordered by, and a filter confirms a guess.
    hidden = ["cursor=&order_by=-rendered_map_index", "order_by=state,operator", "pool=default_pool"]
    hidden += ["rendered_map_index_pattern=a", "logical_date_gte=2020-01-01"]
    assert {status(orders, token, listed + query) for query in hidden} == {403}
    assert {status(orders, orders.token, listed + query) for query in hidden} == {200}
    shown = ["cursor=&order_by=-start_date,id", "state=failed&task_ids=last", "end_date_gte=2020-01-01"]
    assert {status(orders, token, listed + query) for query in shown} == {200}


@pytest.mark.parametrize(
    ("cause", "date", "method", "rest", "body"),
    [
        ("cancelled", "2999-01-01", "POST", "/cancel", None),
        ("marked", "2999-01-02", "PATCH", "", {"state": "failed"}),
    ],
)
def test_it_is_not_told_who_ended_its_run(orders, cause, date, method, rest, body):
    orders.trigger("order", cause, logical_date=date)
    assert "by admin" in orders.call(method, run_path("order", cause) + rest, body)["reason"]
    answer = Visitor(orders.port, bearer(token_for(orders, cause))).ask("GET", url(cause) + "/wait")
    assert f'"reason":"the run was {cause}"' in answer.body and "admin" not in answer.body
