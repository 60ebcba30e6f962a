"""The HTTP API and the events websocket."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from tests.support.server import PASSWORD, run_path, until

PAIR = """
with DAG("pair", tags=["a", "b"], default_args={"owner": "finance"}):
    @task
    def speak(dag_run=None):
        print("first line\\nsecond 줄")
        if dag_run.conf.get("hold"):
            gate("speak")
            print("third line")
        return {"n": 1}
    speak() >> EmptyOperator(task_id="end")
"""
SPEAK = run_path("pair", "r") + "/taskInstances/speak"


@pytest.fixture(scope="module")
def api(shared):
    shared.define("pair", PAIR)
    shared.define("quick", 'with DAG("quick", tags=["a"], max_active_runs=99): EmptyOperator(task_id="t")')
    assert shared.run("pair") == "success"
    return shared


def test_only_the_right_password_gives_a_token(api):
    for name, password in [("admin", "wrong"), ("nobody", PASSWORD)]:
        assert api.request("POST", "/auth/token", {"username": name, "password": password}).status == 401
    token = api.request("POST", "/auth/token", {"username": "admin", "password": PASSWORD}).body[
        "access_token"
    ]
    assert api.request("GET", "/api/v2/dags", headers={"Authorization": f"Bearer {token}"}).status == 200
    assert PASSWORD not in str(api.sql("SELECT * FROM account")) + api.output.read_text()


def test_dags_are_filtered_ordered_and_paused(api):
    def ids(query):
        return [dag["dag_id"] for dag in api.get(f"/dags?{query}")["dags"]]

    assert ids("order_by=-dag_id") == ["quick", "pair"]
    assert (
        ids("tags=a&tags=b&tags_match_mode=all")
        == ids("owners=finance")
        == ids("dag_id_pattern=AI")
        == ["pair"]
    )
    api.call("PATCH", "/dags/quick?update_mask=is_paused", {"is_paused": True})
    assert ids("paused=true") == ["quick"]
    api.set_paused("quick", False)
    tasks = api.get("/dags/pair/tasks")["tasks"]
    assert [(task["task_id"], task["downstream_task_ids"]) for task in tasks] == [
        ("end", []),
        ("speak", ["end"]),
    ]


def test_parallel_triggers_collide_only_on_a_chosen_id_and_pages_miss_none(api):
    def post(body):
        return api.request("POST", "/api/v2/dags/quick/dagRuns", body).status

    with ThreadPoolExecutor(10) as threads:
        assert list(threads.map(post, [{}] * 20)) == [200] * 20
        assert sorted(threads.map(post, [{"dag_run_id": "once"}] * 10)) == [200] + [409] * 9
    total = len(api.finish_runs("quick", 21))
    pages = [
        api.get(f"/dags/quick/dagRuns?order_by=-state&limit=4&offset={n}") for n in range(0, total + 4, 4)
    ]
    assert {page["total_entries"] for page in pages} == {total}
    assert len({run["dag_run_id"] for page in pages for run in page["dag_runs"]}) == total
    assert {run["dag_id"] for run in api.get("/dags/~/dagRuns?state=success")["dag_runs"]} == {
        "pair",
        "quick",
    }


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        (b"{", 422, "body"),
        (b"\xff\xfe{}", 422, "body"),
        (b"[]", 422, "body"),
        (b'{"conf": {"a": "\xff"}}', 422, "conf"),
        (b'{"conf": ' + b"[" * 200_000, 422, "body"),
        (b'{"conf": {"a": ' + b"[" * 200 + b"]" * 200 + b"}}", 422, "conf"),
        (b'{"note": "' + b"x" * (9 << 20) + b'"}', 413, "body"),
        ({"conf": [1]}, 422, "conf"),
        ({"config": {}}, 422, "config"),
        ({"dag_run_id": 5}, 422, "dag_run_id"),
        ({"dag_run_id": "$(date)"}, 422, "dag_run_id"),
        ({"dag_run_id": "scheduled__x"}, 422, "dag_run_id"),
        ({"note": "a\0"}, 422, "note"),
        ({"logical_date": "03/01/2024"}, 422, "logical_date"),
        ({"data_interval_start": "2024-01-01"}, 422, "data_interval_end"),
        ({"dag_run_id": "r"}, 409, "'r'"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_trigger_is_refused_by_name(api, body, status, named):
    assert named in str(api.call("POST", "/dags/pair/dagRuns", body, status=status)["detail"])


@pytest.mark.parametrize(
    ("path", "status", "named"),
    [
        ("/dags?limit=-1", 422, "limit"),
        ("/dags?offset=99999999999999999999", 422, "offset"),
        ("/dags?order_by=dag_id;drop", 422, "order_by"),
        ("/dags?order_by=", 422, "order_by"),
        ("/dags?pasued=true", 422, "pasued"),
        ("/dags/a%00b", 422, "dag_id"),
        ("/dags/pair/dagRuns?state=done", 422, "state"),
        ("/dags/pair/dagRuns?logical_date_gte=soon", 422, "logical_date_gte"),
        ("/dags/pair/dagRuns/r/taskInstances?try_number=99999999999", 422, "try_number"),
        ("/dags/nope/dagRuns", 404, "nope"),
        ("/dags/pair/dagRuns/nope/taskInstances", 404, "nope"),
        (SPEAK + "/3", 404, "map_index 3"),
        (SPEAK + "/logs/2", 404, "try 2"),
        (SPEAK + "/xcomEntries/nope", 404, "nope"),
    ],
)
def test_a_bad_read_is_refused_by_name(api, path, status, named):
    assert named in str(api.call("GET", path, status=status)["detail"])


def test_xcoms_are_listed_and_given_as_values_or_text(api):
    assert [entry["key"] for entry in api.get(SPEAK + "/xcomEntries")["xcom_entries"]] == ["return_value"]
    assert api.get(SPEAK + "/xcomEntries/return_value?map_index=-1")["value"] == {"n": 1}
    assert api.get(SPEAK + "/xcomEntries/return_value?stringify=true")["value"] == "{'n': 1}"


def test_a_log_can_be_followed_tailed_and_read_as_text(api):
    path = run_path("pair", "held") + "/taskInstances/speak/logs/1"
    api.trigger("pair", "held", conf={"hold": True})
    until(lambda: "second 줄" in str(api.request("GET", "/api/v2" + path).body))
    token = api.get(path)["continuation_token"]
    api.open_gate("speak")
    api.finish("pair", "held")
    rest = api.get(f"{path}?token={token}")
    assert rest["content"][0]["event"] == "third line" and rest["continuation_token"] is None
    text = api.request("GET", "/api/v2" + path, headers={"Accept": "text/plain"}).body
    last = text.splitlines(keepends=True)[-1]
    assert "Z second 줄\n" in text
    tail = f"/api/v2{path}?tail_bytes={len(last.encode()) + 5}"
    assert api.request("GET", tail, headers={"Accept": "text/plain"}).body == last


async def test_the_websocket_sends_a_runs_events_and_resumes_without_gap_or_repeat(api):
    async def read_to_the_end(socket):
        events = [await socket.receive_json()]
        while (events[-1]["type"], events[-1]["state"]) != ("run", "success"):
            events.append(await socket.receive_json())
        return events

    url = f"http://127.0.0.1:{api.port}/api/v2/events?dag_id=pair&run_id=watched"
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {api.token}"}) as client:
        async with client.ws_connect(url) as socket:
            await asyncio.to_thread(api.trigger, "pair", "unwatched")
            await asyncio.to_thread(api.trigger, "pair", "watched")
            events = await read_to_the_end(socket)
        assert [(event["task_id"], event["state"], event["try_number"]) for event in events] == [
            (None, "queued", None),
            (None, "running", None),
            ("speak", "running", 1),
            ("speak", "success", 1),
            ("end", "success", 1),
            (None, "success", None),
        ]
        async with client.ws_connect(f"{url}&after={events[1]['id']}") as socket:
            assert await read_to_the_end(socket) == events[2:]
        assert (await client.get(f"{url}&after=999999999")).status == 422


def test_health_has_airflows_body_and_the_heartbeats_a_timeline(api):
    health = api.get("/monitor/health")
    assert health["metadatabase"]["status"] == health["scheduler"]["status"] == "healthy"
    beats = api.get("/monitor/heartbeats")["heartbeats"]
    assert (
        beats[-1]["at"] >= health["scheduler"]["latest_scheduler_heartbeat"]
        and beats[-1]["loop_lag_seconds"] >= 0
    )
