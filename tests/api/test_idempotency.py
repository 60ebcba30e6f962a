"""Triggers that are sent more than once."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import run_path, until
from tests.support.visitors import Visitor, bearer

ECHO = """
with DAG("{}"):
    @task
    def echo(dag_run=None):
        note(dag_run.run_id)
        return dag_run.conf

    echo()
"""


def post(server, dag_id, key, body, query="", api="v2"):
    headers = {"Idempotency-Key": key} if key is not None else {}
    visitor = Visitor(server.port, bearer(server.token))
    return visitor.ask("POST", f"/api/{api}/dags/{dag_id}/dagRuns{query}", body, headers)


@pytest.mark.parametrize("fields", [{}, {"dag_run_id": "chosen"}], ids=["any_id", "chosen_id"])
def test_fifty_concurrent_repeats_make_one_run_and_all_get_its_result(shared, fields):
    shared.define(dag_id := f"repeated{len(fields)}", ECHO.format(dag_id))
    body = {"conf": {"order": 7}, **fields}
    with ThreadPoolExecutor(50) as callers:
        answers = list(
            callers.map(lambda _: post(shared, dag_id, "k", body, "?wait=50&result=echo"), range(50))
        )
    (run,) = shared.runs(dag_id)
    for answer in answers:
        assert answer.status == 200, answer.body
        assert (answer.body["dag_run_id"], answer.body["results"]) == (
            run["dag_run_id"],
            {"echo": {"order": 7}},
        )
    assert [answer.headers["Idempotent-Replayed"] for answer in answers].count("true") == 49
    assert shared.journal().count(run["dag_run_id"]) == 1


def test_bodies_are_compared_by_meaning_and_another_is_refused(shared):
    shared.define("meaning", ECHO.format("meaning"))
    body = {"conf": {"a": 1, "b": {"c": "é", "d": [1, 2]}}}
    run_id = post(shared, "meaning", 'a "b"', body).body["dag_run_id"]
    respelt = '{ "priority": 0, "note": null, "conf": {"b": {"d": [1,2], "c": "é"},\n "a": 1}}'.encode()
    for api in ("v1", "v2"):
        again = shared.request(
            "POST", f"/api/{api}/dags/meaning/dagRuns", respelt, {"Idempotency-Key": r'"a \"b\""'}
        )
        assert again.body["dag_run_id"] == run_id
    others = [
        {"priority": 1},
        {"concurrency_key": "x"},
        {"logical_date": None},
        {"conf": body["conf"] | {"a": True}},
    ]
    for other in others:
        refused = post(shared, "meaning", 'a "b"', body | other)
        (mistake,) = refused.body["detail"]
        assert refused.status == 422 and mistake["loc"] == ["header", "Idempotency-Key"]
        assert "another body" in mistake["msg"] and run_id in mistake["msg"]
    for malformed in ("", '""', '"open', "é", "x" * 256):
        assert post(shared, "meaning", malformed, body).status == 400
    assert len(shared.runs("meaning")) == 1


def test_a_key_belongs_to_one_dag_and_lasts_as_long_as_its_run(shared):
    for dag_id in ("first", "second"):
        shared.define(dag_id, ECHO.format(dag_id))
        assert post(shared, dag_id, "a-key", {"dag_run_id": "not valid"}).status == 422
        made = post(shared, dag_id, "a-key", {"dag_run_id": "r"}, "?wait=50")
        assert made.status == 200 and "Idempotent-Replayed" not in made.headers
    assert not shared.sql("SELECT FROM run WHERE strpos(run::text, 'a-key') > 0")
    shared.call("DELETE", run_path("first", "r"), status=204)
    assert post(shared, "first", "a-key", {"dag_run_id": "new"}).body["dag_run_id"] == "new"


def test_a_repeat_finds_its_run_after_a_kill_and_whatever_became_of_the_dag(server):
    server.start().define("d", ECHO.format("d"))
    body, query = {"conf": {"n": 1}}, "?wait=50&result=echo"
    first = post(server, "d", "k", body, query).body

    def check():
        again = post(server, "d", "k", body, query).body
        assert (again["dag_run_id"], again["results"]) == (first["dag_run_id"], {"echo": {"n": 1}})

    server.stop(signal.SIGKILL)
    server.start(SLIPSTREAM_SECRET_KEY="as on another server, which has a secret key of its own")
    check()
    server.define("d", 'with DAG("d", params={"n": Param("", type="string")}): EmptyOperator(task_id="other")',
                  "from slipstream import DAG, EmptyOperator, Param\n")  # fmt: skip
    server.set_paused("d", True)
    check()
    (server.dags / "d.py").unlink()
    until(lambda: post(server, "d", None, body).status == 404)
    check()


def test_a_conflict_links_to_the_run(shared):
    shared.define("taken", ECHO.format("taken"))
    shared.trigger("taken", "a+b", logical_date="2024-01-01")
    for api, body in (("v2", {"dag_run_id": "a+b"}), ("v1", {"execution_date": "2024-01-01"})):
        refused = post(shared, "taken", None, body, api=api)
        assert refused.status == 409 and refused.body["dag_run_id"] == "a+b"
        assert refused.body["url"] == refused.headers["Location"] == f"/api/{api}/dags/taken/dagRuns/a%2Bb"
        assert shared.request("GET", refused.body["url"]).body["dag_run_id"] == "a+b"


def test_the_command_takes_the_keys_and_the_priority(shared):
    shared.define("typed", ECHO.format("typed"))
    shared.trigger("typed")
    words = ("dags", "trigger", "typed", "--idempotency-key", 'k"', "--concurrency-key", "acme")
    made = json.loads(shared.command(*words, "--priority", "-3", "--json").stdout)
    assert (made["concurrency_key"], made["priority"]) == ("acme", -3)
    assert made["dag_run_id"] in shared.command(*words, "--priority", "-3").stdout
    assert "another body" in shared.command(*words).stderr
    listed = shared.command("dags", "list-runs", "typed", "--concurrency-key", "acme", "--json").stdout
    assert [run["dag_run_id"] for run in json.loads(listed)] == [made["dag_run_id"]]
    assert shared.get("/dags/typed/dagRuns?priority_lt=0")["total_entries"] == 1
    for bad in (
        {"concurrency_key": ""},
        {"concurrency_key": "x" * 251},
        {"priority": 2**31},
        {"priority": 0.5},
    ):
        assert shared.call("POST", "/dags/typed/dagRuns", bad, 422)["detail"][0]["loc"] == ["body", *bad]
