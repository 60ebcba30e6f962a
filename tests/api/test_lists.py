"""Filters, orders, totals and paging, on a history that changes meanwhile."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import run_path, until

ALL = "/dags/~/dagRuns/~/taskInstances"
MIXED = """
with DAG("mixed", tags=["a"]):
    @task
    def numbers():
        return [0, 1, 2, 3]

    @task(queue="heavy", task_display_name="Check It")
    def check(n):
        assert n % 2

    with TaskGroup("outer"), TaskGroup("inner"):
        last = EmptyOperator(task_id="last")
    check.expand(n=numbers()) >> last
"""
WIDE = """
with DAG("wide", max_active_tasks=1000):
    hold = PythonOperator(task_id="hold", python_callable=lambda: gate("wide"))
    hold >> [EmptyOperator(task_id=f"t{n}") for n in range(999)]
"""


@pytest.fixture(scope="module")
def api(shared):
    shared.define("mixed", MIXED, "from slipstream import DAG, EmptyOperator, TaskGroup, task\n")
    for run_id in ("a", "b", "c"):
        assert shared.run("mixed", run_id) == "failed"
    shared.set_paused("mixed", True)
    shared.trigger("mixed", "waits")
    return shared


def pages(api, path, cursor="", toward="next_cursor"):
    while cursor is not None:
        yield (page := api.get(f"{path}&cursor={cursor}"))
        cursor = page[toward]


def ids(page):
    return [instance["id"] for instance in page["task_instances"]]


def test_cursors_give_the_same_order_as_one_page_forwards_and_backwards(api):
    chance, names = (
        random.Random(7),
        ["state", "start_date", "duration", "map_index", "run_id", "rendered_map_index"],
    )
    for _ in range(12):
        order = ",".join(
            chance.choice(["", "-"]) + name for name in chance.sample(names, chance.randint(1, 3))
        )
        path = f"/dags/mixed/dagRuns/~/taskInstances?order_by={order}"
        whole, path = ids(api.get(path)), f"{path}&limit={chance.randint(2, 7)}"
        forwards = list(pages(api, path))
        assert [key for page in forwards for key in ids(page)] == whole, order
        backwards = pages(api, path, forwards[-1]["previous_cursor"], "previous_cursor")
        assert [ids(page) for page in backwards] == [ids(page) for page in forwards[-2::-1]], order


def test_a_cursor_is_refused_for_another_order_or_when_made_up(api):
    cursor = api.get(f"{ALL}?cursor=&limit=1")["next_cursor"]
    for query in (
        f"cursor={cursor}&order_by=state",
        "cursor=kw==",
        "cursor=k5DCkaF4",
        f"cursor={cursor}&offset=1",
    ):
        assert api.call("GET", f"{ALL}?{query}", status=422)["detail"][0]["loc"] == ["query", "cursor"]


@pytest.mark.parametrize(
    ("query", "total"),
    [
        ("", 21),
        ("state=failed&state=none", 9),
        ("run_id_prefix_pattern=a|w", 9),
        ("run_id_prefix_pattern=A", 0),
        ("queue=heavy&map_index=0&map_index=3", 6),
        ("task_display_name_pattern=k_it", 13),
        ("task_group_id=outer", 4),
        ("operator=EmptyOperator&state=upstream_failed", 3),
        ("operator=EmptyOperator&queue=heavy", 0),
        ("pool_name_pattern=~&version_number=1", 21),
        ("version_number=2", 0),
        ("rendered_map_index_pattern=2", 3),
    ],
)
def test_totals_are_those_of_the_rows(api, query, total):
    path = f"/dags/mixed/dagRuns/~/taskInstances?{query}"
    assert len(api.get(path)["task_instances"]) == api.get(f"{path}&limit=0")["total_entries"] == total


@pytest.mark.parametrize("query", ["", "dag_id_pattern=", "dag_id_prefix_pattern=&exclude_stale=true"])
def test_an_empty_filter_does_not_unpause_every_dag(api, query):
    api.call("PATCH", f"/dags?{query}", {"is_paused": False}, 422)
    assert api.dag("mixed")["is_paused"]


def test_a_list_in_a_body_has_a_limit(api):
    assert api.call("POST", ALL + "/list", {"task_ids": ["numbers"] * 100_000})["total_entries"] == 4
    refusal = api.call("POST", ALL + "/list", {"task_ids": ["numbers"] * 100_001}, 422)["detail"][0]
    assert refusal["loc"] == ["body", "task_ids"] and "100000" in refusal["msg"]
    backfill = {"dag_id": "mixed", "from_date": "2024-01-01", "to_date": "2024-01-01"}
    for path, rest in (("/dags/mixed/clearTaskInstances", {}), ("/backfills", backfill)):
        assert "100000" in str(api.call("POST", path, rest | {"task_ids": ["numbers"] * 100_001}, 422))


def test_a_mistyped_name_gets_a_suggestion(api):
    for path, close in [
        ("/dags/Mixd", "mixed"),
        ("/dags/mixed/tasks/number", "numbers"),
        (run_path("mixed", "a") + "/taskInstances/chek", "check"),
    ]:
        assert api.call("GET", path, status=404)["detail"].endswith(f"did you mean {close!r}?")
    assert "did you mean 'paused'" in api.call("GET", "/dags?pause=true", status=422)["detail"][0]["msg"]


def test_each_task_is_listed_once_while_states_change(api):
    api.define("wide", WIDE)
    api.trigger("wide")
    seen = []
    for number, page in enumerate(pages(api, run_path("wide", "r") + "/taskInstances?limit=100")):
        seen += page["task_instances"]
        if number == 4:
            api.open_gate("wide")
            api.finish("wide")
    assert len({instance["task_id"] for instance in seen}) == len(seen) == 1000
    assert {instance["state"] for instance in seen} >= {None, "success"}


def test_requests_that_wait_for_the_database_do_not_hold_up_a_run(api):
    api.define(
        "late",
        'with DAG("late"): PythonOperator(task_id="a", python_callable=lambda: gate("late")) >> BashOperator(task_id="b", bash_command="true")',
    )
    api.trigger("late")
    waiting = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    with ThreadPoolExecutor(12) as clients:
        with api.holding("LOCK dropped_ticks"):
            answers = [clients.submit(api.get, "/dags/late/droppedTicks") for _ in range(12)]
            until(lambda: len(api.sql(waiting)) == 8, "every connection of the API to be stuck")
            api.open_gate("late")
            until(lambda: api.sql("SELECT FROM run WHERE dag_id = 'late' AND state = 'success'"))
            assert api.request("GET", "/health").status == 200
        assert [answer.result()["total_entries"] for answer in answers] == [0] * 12
