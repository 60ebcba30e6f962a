"""Two people edit one thing."""

import pytest
from playwright.sync_api import expect

from tests.support.server import PASSWORD
from tests.ui.kit import MARKUP
from tests.ui.test_actions import choose
from tests.ui.test_admin import exported, press, save, submit

RUN = "/dags/both/dagRuns/r"


@pytest.fixture(scope="module")
def stocked(shared):
    shared.define("both", 'with DAG("both"): EmptyOperator(task_id="t")')
    shared.run("both")
    shared.call("POST", "/variables", {"key": "both", "value": "first"}, 201)
    shared.call("POST", "/connections", {"connection_id": "both", "conn_type": "http"}, 201)
    shared.call("POST", "/pools", {"name": "both", "slots": 1}, 201)
    shared.call("POST", "/users", {"username": "both", "password": PASSWORD, "role": "viewer"}, 201)
    return shared


@pytest.mark.parametrize(
    ("place", "path", "label"),
    [
        ("/variables", "/variables/both", "Value"),
        ("/connections", "/connections/both", "Host"),
        ("/pools", "/pools/both", "Description"),
        ("/dags/both/runs/r", RUN, "Note"),
        ("/dags/both/runs/r/tasks/t", f"{RUN}/taskInstances/t", "Note"),
    ],
)
def test_the_second_to_save_sees_both_texts_and_decides(visit, stocked, place, path, label):
    admin, field = visit(stocked), label.lower()
    admin.allow("status of 412")
    page = admin.open(place)
    choose(page, "Add a note") if label == "Note" else press(page, "Edit both")
    expect(page.get_by_role("dialog")).to_be_visible()
    stocked.call("PATCH", path, {field: MARKUP})
    submit(page, "Save", **{label: "mine"})
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    expect(page.get_by_role("dialog").get_by_label(label, exact=True)).to_have_value("mine")
    assert stocked.get(path)[field] == MARKUP
    admin.check()
    save(page, "Overwrite")
    assert stocked.get(path)[field] == "mine"


def test_a_role_that_somebody_has_just_set_is_not_overwritten_unseen(visit, stocked):
    admin = visit(stocked)
    admin.allow("status of 412")
    page = admin.open("/users")
    press(page, "Edit both")
    page.get_by_label("Role").select_option("admin")
    stocked.call("PATCH", "/users/both", {"role": "operator"})
    submit(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("The role is now:operator")


def test_real_values_are_edited_to_the_letter(visit, stocked):
    text = '{"at": [{"host": "eu",\r\n "token": "a***b", "n": 1.10}]}'
    stocked.call("POST", "/variables", {"key": "exact", "value": text}, 201)
    stocked.call(
        "POST",
        "/connections",
        {"connection_id": "exact", "conn_type": "http", "extra": text, "password": "pw"},
        201,
    )
    admin = visit(stocked)
    for kind, label in (("variables", "Value"), ("connections", "Extra")):
        page = admin.open(f"/{kind}")
        press(page, "Edit exact")
        typed = page.get_by_label(label, exact=True).input_value()
        save(page, "Save", **{label: typed.replace("eu", "us")})
        assert exported(stocked, kind, "exact")[label.lower()] == text.replace("eu", "us")
    assert exported(stocked, "connections", "exact")["password"] == "pw"
