"""A viewer gets no stored secret, wherever it has been written and however they ask."""

import json

import pytest

from tests.support.server import run_path, until
from tests.support.visitors import Visitor, add_user

SECRET = "hunter2-of-the-warehouse"
CARELESS = f"""
from airflow.providers.standard.operators.hitl import HITLEntryOperator
with DAG("careless", description="Uses {SECRET}"):
    HITLEntryOperator(task_id="ask", subject="Which?", params={{"p": "none"}}, doc_md="Type {SECRET}")
"""
RUN = run_path("careless", "r")


@pytest.fixture(scope="module")
def read(shared):
    shared.call("POST", "/variables", {"key": "db_password", "value": SECRET}, 201)
    shared.define("careless", CARELESS)
    shared.trigger("careless", conf={"db": SECRET}, note=f"with {SECRET}")
    until(lambda: shared.get(RUN + "/hitlDetails")["hitl_details"])
    answer = {"chosen_options": ["OK"], "params_input": {"p": SECRET}}
    shared.call("PATCH", RUN + "/taskInstances/ask/-1/hitlDetails", answer)
    shared.call("PATCH", RUN + "/taskInstances/ask", {"note": f"typed {SECRET}"})
    viewer = Visitor(shared.port).log_in(add_user(shared, "viewer"))
    return lambda path: viewer.ask("GET", "/api/v2" + path)


@pytest.mark.parametrize(
    "path",
    ["/dags", "/overview/dags", "/dags/careless/tasks", RUN, RUN + "/taskInstances", RUN + "/hitlDetails"],
)
def test_a_secret_is_masked_in_what_people_wrote(read, path):
    shown = json.dumps(read(path).body)
    assert SECRET not in shown and "***" in shown


def test_a_masked_conf_cannot_be_spelt_out_by_a_filter_or_read_from_a_cursor(read):
    def matches(text):
        return read(f"/dags/careless/dagRuns?limit=0&conf_contains={text}").body["total_entries"]

    assert [matches(text) for text in ("db", SECRET[:2], SECRET[:9], SECRET)] == [1, 0, 0, 0]
    assert read("/dags/careless/dagRuns?order_by=conf&cursor=").status == 422


@pytest.mark.parametrize(("path", "table"), [(RUN, "run"), (RUN + "/taskInstances/ask", "task_instance")])
def test_a_note_that_is_sent_back_as_shown_keeps_its_secret(shared, read, path, table):
    shared.call("PATCH", path, {"note": read(path).body["note"] + ", checked"})
    assert shared.sql(f"SELECT note FROM {table}")[0]["note"].endswith(f" {SECRET}, checked")
    assert read(path).body["note"].endswith(" ***, checked")


@pytest.mark.parametrize(
    ("path", "table", "mark"),
    [
        (RUN, "run", {"state": "failed"}),
        (RUN + "/taskInstances/ask", "task_instance", {"new_state": "failed"}),
    ],
)
def test_a_note_that_is_edited_around_its_secret_is_refused_whole(shared, read, path, table, mark):
    before = shared.sql(f"SELECT note, state = 'failed' FROM {table}")
    edited = read(path).body["note"].replace(" ***", " only ***")
    assert "would be lost" in str(shared.call("PATCH", path, {"note": edited} | mark, 422))
    assert shared.sql(f"SELECT note, state = 'failed' FROM {table}") == before


STORED = {"token": "a***b-long", "pin_secret": 1234, "urls": [f"x://u:{SECRET}@h"], "region": "north"}


@pytest.mark.parametrize(
    "edit",
    [
        {"token": "***x"},
        {"pin_secret": "***5"},
        {"urls": ["x://u:***@elsewhere"]},
        {"urls": ["x://u:***@h", "x://u:***@h"]},
        {"urls": None, "renamed": ["x://u:***@h"]},
        {"region": "***"},
    ],
)
def test_stars_that_were_edited_or_moved_are_refused(shared, read, edit, request):
    key = request.node.callspec.id
    shown = json.loads(shared.call("POST", "/variables", {"key": key, "value": STORED}, 201)["value"])
    shared.call("PATCH", f"/variables/{key}", {"value": shown | edit}, 422)
    for whole in (shown, STORED):
        shared.call("PATCH", f"/variables/{key}", {"value": whole | {"region": "south"}})
        (real,) = shared.call("POST", "/exports/variables", {"keys": [key]})["variables"]
        assert json.loads(real["value"]) == STORED | {"region": "south"}


def test_an_xcom_is_not_changed_to_its_masked_form(shared, read):
    entries = RUN + "/taskInstances/ask/xcomEntries"
    shown = shared.call("POST", entries, {"key": "k", "value": {"url": f"x://{SECRET}", "n": 1}}, 201)[
        "value"
    ]
    shared.call("PATCH", entries + "/k", {"value": shown | {"n": 2}}, 422)
    assert SECRET in shared.sql("SELECT value FROM xcom WHERE key = 'k'")[0]["value"]
    for value in ("no secret", "*** of its own"):
        assert shared.call("PATCH", entries + "/k", {"value": value})["value"] == value
