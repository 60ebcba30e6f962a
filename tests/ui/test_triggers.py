"""Forms made from params: triggers and approvals."""

import json
import re
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.support.server import until
from tests.ui.kit import MARKUP, PHONE

AIRFLOW = f"""
from airflow.sdk import DAG, Param, task
from airflow.providers.standard.operators.hitl import ApprovalOperator, HITLOperator
MARKUP = {MARKUP!r}
"""
ORDERS = """
params = {
    "customer": Param(type="string", title="Customer", description=MARKUP, minLength=2),
    "size": Param(10, type="integer", minimum=1, maximum=10**20),
    "rate": Param(1.0, type="number"),
    "factor": 2.5,
    "region": Param("eu", enum=["eu", "kr"], values_display={"kr": MARKUP}),
    "dry": Param(False, type="boolean", section=MARKUP),
    "day": Param("2024-03-01", type="string", format="date", section=MARKUP),
    "since": Param("2024-03-01T09:00:00+09:00", type="string", format="date-time"),
    "tables": Param(["a"], type="array", items={"type": "string"}),
    "levels": Param([1], type="array", items={"enum": [1, 2, 3]}),
    "limits": Param({"rows": 1}, type="object"),
    "comment": Param("old", type=["null", "string"]),
    "edition": Param("v2", const="v2"),
}
with DAG("orders", schedule=None, params=params):
    task(lambda params=None: note(repr(params)), task_id="show")()
"""


def conf_of(server, dag_id, run_id):
    (row,) = server.sql("SELECT conf::text FROM run WHERE dag_id = $1 AND run_id = $2", dag_id, run_id)
    return row["conf"]


def open_trigger(window, dag_id):
    page = window.open(f"/dags/{dag_id}/runs")
    page.get_by_role("button", name="Trigger", exact=True).click()
    return page, page.get_by_role("dialog")


def test_a_trigger_gives_the_task_its_params_exactly_as_typed(shared, visit):
    shared.define("orders", ORDERS, AIRFLOW)
    window = visit(shared, "operator")
    window.allow("status of 422")
    page, dialog = open_trigger(window, "orders")
    confirm = dialog.get_by_role("button", name="Trigger")

    dialog.get_by_label("factor").fill("1,5")
    confirm.click()
    expect(dialog.get_by_role("alert")).to_have_text(["A value is required.", re.compile("Type a number")])
    expect(dialog.get_by_label("Customer")).to_be_focused()
    dialog.get_by_label("Customer").fill(" 007 한글 ")
    dialog.get_by_label("factor").fill("3.0")
    dialog.get_by_label("size").fill("0")
    confirm.click()
    expect(dialog.locator(".param", has_text="size")).to_contain_text("0 is less than the minimum of 1")
    window.check()
    assert not shared.runs("orders")

    dialog.get_by_label("size").fill("12345678901234567891")
    dialog.get_by_label("region").select_option(label=MARKUP)
    dialog.get_by_label("dry").check()
    dialog.get_by_label("day", exact=True).fill("2025-12-31")
    expect(dialog.get_by_label("since")).to_have_value("2024-03-01T00:00")
    dialog.get_by_label("since").fill("2024-05-06T07:08")
    dialog.get_by_label("tables").fill("x y\n1\n")
    dialog.get_by_label("3", exact=True).check()
    dialog.get_by_label("comment").clear()
    dialog.get_by_role("button", name="JSON").click()
    source = dialog.get_by_label("Conf as JSON")
    expect(source).to_have_value(re.compile('"size": 12345678901234567891,'))
    source.fill(source.input_value().replace('"rows": 1', '"rows": 2.0').replace("{", '{"more": true,', 1))
    dialog.get_by_role("button", name="Form").click()
    dialog.get_by_label("Run id").fill("mine")
    dialog.get_by_label("Note").fill(MARKUP)
    confirm.dblclick()

    expect(page).to_have_url(re.compile("/dags/orders/runs/mine$"))
    expect(page.locator(".page-header .badge")).to_have_text("success")
    expected = {
        "customer": " 007 한글 ",
        "size": 12345678901234567891,
        "rate": 1.0,
        "factor": 3.0,
        "region": "kr",
        "dry": True,
        "day": "2025-12-31",
        "since": "2024-05-06T07:08:00+00:00",
        "tables": ["x y", "1"],
        "levels": [1, 3],
        "limits": {"rows": 2.0},
        "comment": None,
        "edition": "v2",
        "more": True,
    }
    assert repr(expected) in shared.journal()
    assert [run["note"] for run in shared.runs("orders")] == [MARKUP]

    window.allow("status of 409")
    page.get_by_text("More", exact=True).click()
    page.get_by_role("button", name="Trigger with this conf").click()
    dialog.get_by_label("Run id").fill("mine")
    confirm.click()
    expect(dialog.get_by_role("alert")).to_contain_text("already has a run")
    dialog.get_by_label("Run id").fill("again")
    dialog.get_by_label("Concurrency key").fill("acme")
    dialog.get_by_label("Priority").fill("-2")
    confirm.click()
    expect(page).to_have_url(re.compile("/runs/again$"))
    expect(page.locator(".facts")).to_contain_text("Concurrency keyacmePriority-2")
    assert conf_of(shared, "orders", "again") == conf_of(shared, "orders", "mine")


def test_a_masked_value_is_never_sent_as_if_it_were_real(shared, visit):
    shared.call("POST", "/variables", {"key": "api_token", "value": "made-up-token"}, 201)
    source = """
        with DAG("secretive", schedule=None, params={"key": "made-up-token", "url": "none"}):
            task(lambda params=None: note(params["key"] + " " + params["url"]), task_id="show")()
    """
    shared.define("secretive", source, AIRFLOW)
    until(lambda: shared.get("/dags/secretive/details")["params"]["key"]["value"] == "***")
    shared.run("secretive", conf={"url": "x?t=made-up-token"})
    page = visit(shared, "operator").open("/dags/secretive/runs/r")
    page.get_by_text("More", exact=True).click()
    page.get_by_role("button", name="Trigger with this conf").click()
    dialog = page.get_by_role("dialog")
    confirm = dialog.get_by_role("button", name="Trigger")
    dialog.get_by_label("Run id").fill("second")
    confirm.click()
    expect(dialog.get_by_label("url")).to_be_focused()
    expect(dialog.get_by_role("alert")).to_contain_text("stands for a secret")
    dialog.get_by_role("button", name="JSON").click()
    confirm.click()
    expect(dialog.get_by_label("Conf as JSON")).to_be_focused()
    dialog.get_by_role("button", name="Form").click()
    dialog.get_by_label("url").fill("typed")
    confirm.click()
    until(lambda: "made-up-token typed" in shared.journal())
    assert json.loads(conf_of(shared, "secretive", "second")) == {"url": "typed"}


def test_triggering_a_paused_dag_offers_to_unpause_and_says_what_else_starts(shared, visit):
    source = """
        with DAG("asleep", schedule="@yearly", start_date=datetime(2020, 1, 1), end_date=datetime(2022, 6, 1),
                 catchup=True):
            task(lambda: None, task_id="work")()
    """
    shared.define("asleep", source, AIRFLOW)
    window = visit(shared, "operator", viewport=PHONE)
    window.allow("status of 422")
    page, dialog = open_trigger(window, "asleep")
    expect(dialog.get_by_label("Unpause it too")).not_to_be_checked()
    dialog.get_by_label("Unpause it too").check()
    expect(dialog).to_contain_text("Unpausing starts 3 runs")
    dialog.get_by_label("Logical date").fill("soon")
    dialog.get_by_role("button", name="Trigger and unpause").click()
    expect(dialog.locator(".param", has_text="Logical date")).to_contain_text("Cannot read 'soon'")
    window.check()
    assert shared.dag("asleep")["is_paused"]

    dialog.get_by_label("Logical date").fill("2021-02-03")
    dialog.get_by_label("Skip what is due").check()
    dialog.get_by_role("button", name="Trigger and unpause").click()
    expect(page.locator(".page-header .badge")).to_have_text("success")
    assert [run["logical_date"][:10] for run in shared.runs("asleep")] == ["2021-02-03"]


def test_questions_are_answered_in_place_by_those_who_may(shared, visit):
    source = """
        with DAG("asking", schedule=None):
            first = ApprovalOperator(task_id="first", subject="Go? " + MARKUP, body="**Sure?** " + MARKUP,
                                     params={"count": Param(1, type="integer", maximum=5), "kept": 1.0})
            second = HITLOperator(task_id="second", subject="Where?", options=["eu", "kr", MARKUP],
                                  multiple=True, defaults=["eu"], assigned_users={"id": "1", "name": "admin"})
            first >> second
    """
    shared.define("asking", source, AIRFLOW)
    shared.trigger("asking")
    viewer = visit(shared, "viewer").open("/dags/asking/runs/r")
    expect(viewer.locator(".question")).to_contain_text("Approve, Reject")
    expect(viewer.locator(".question button")).to_have_count(0)

    window = visit(shared, "operator", viewport=PHONE)
    window.allow("status of 422")
    question = window.open("/dags/asking/runs/r").locator(".question")
    expect(question.locator("strong")).to_have_text("Sure?")
    question.get_by_label("count").fill("6")
    question.get_by_role("button", name="Approve").click()
    expect(question.get_by_role("alert")).to_contain_text("greater than the maximum")
    window.check()
    question.get_by_label("count").fill("5")
    question.get_by_role("button", name="Approve").dblclick()
    expect(question).to_contain_text("Only admin may answer this")
    expect(question.get_by_role("button")).to_have_count(0)
    assert repr(shared.xcom("asking", "first")["params_input"]) == "{'count': 5, 'kept': 1.0}"

    question = visit(shared).open("/dags/asking/runs/r/tasks/second").locator(".question")
    question.get_by_label(MARKUP).check()
    question.get_by_role("button", name="Send the answer").click()
    expect(viewer.locator(".page-header .badge")).to_have_text("success")
    expect(viewer.locator(".question")).to_have_count(0)
    assert shared.xcom("asking", "second")["chosen_options"] == ["eu", MARKUP]


def test_a_link_from_the_operator_suggests_an_answer_and_does_not_give_it(shared, visit):
    source = """
        def tell(context):
            ti = context["ti"]
            values = {"ticket": "12", "remark": MARKUP + " &=+", "size": 7, "dry": True, "tables": ["a", "b"]}
            options = ["kr", MARKUP] if ti.task_id == "one" else "Reject"
            link = HITLOperator.generate_link_to_ui_from_context(context=context, options=options, params_input=values)
            note(f"link {ti.task_id}{ti.map_index} {link}")
        form = {"ticket": "", "remark": "", "size": 1, "dry": False, "tables": ["z"], "map_index": 5}
        with DAG("linked", schedule=None):
            HITLOperator(task_id="one", subject="Where?", options=["eu", "kr", MARKUP], defaults=["eu"],
                         multiple=True, params=form, notifiers=[tell])
            ApprovalOperator.partial(task_id="each", defaults="Approve", params=form, notifiers=[tell]).expand(subject=["A?", "B?"])
    """
    shared.define("linked", source, AIRFLOW)
    shared.trigger("linked")

    def links():
        return dict(line.split()[1:] for line in shared.journal() if line.startswith("link "))

    def follow(name, more=""):
        link = urlsplit(links()[name])
        return window.open(f"{link.path}?{link.query}{more}")

    def answer_to(instance):
        return shared.get(f"/dags/linked/dagRuns/r/taskInstances/{instance}/hitlDetails")

    until(lambda: len(links()) == 3, "the links")
    window = visit(shared, "operator")
    page = follow("one-1", "&_options=mars&stray=1")
    question = page.locator(".question")
    expect(question.get_by_label("kr", exact=True)).to_be_checked()
    expect(question.get_by_label("eu", exact=True)).not_to_be_checked()
    expect(question.get_by_label("remark")).to_have_value(MARKUP + " &=+")
    window.check()
    assert not answer_to("one/-1")["response_received"]
    question.get_by_role("button", name="Send the answer").click()
    expect(question).to_have_count(0)
    values = {"ticket": "12", "remark": MARKUP + " &=+", "size": 7, "dry": True, "tables": ["a", "b"]}
    assert answer_to("one/-1")["chosen_options"] == ["kr", MARKUP]
    assert {"map_index": 5} | answer_to("one/-1")["params_input"] == {"map_index": 5} | values

    follow("each1")
    expect(question.get_by_role("heading", level=2)).to_contain_text("B?")
    expect(question.locator("button.primary")).to_have_text("Reject")
    question.locator("button.primary").click()
    expect(question).to_have_count(0)
    assert {"map_index": 5} | answer_to("each/1")["params_input"] == {"map_index": 5} | values
    assert not answer_to("each/0")["response_received"]


def test_a_trigger_that_is_dismissed_while_under_way_leaves_the_page_where_it_is(shared, visit):
    shared.define("dismissed", 'with DAG("dismissed", schedule=None): task(lambda: None, task_id="t")()')
    page, dialog = open_trigger(visit(shared, "operator"), "dismissed")
    address, held = page.url, []
    page.route("**/dagRuns", lambda route: held.append(route))
    dialog.get_by_role("button", name="Trigger").click()
    until(lambda: page.evaluate("1") and held)
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    held[0].continue_()
    expect(page.locator(".toast")).to_contain_text("Triggered")
    assert page.url == address
    assert len(shared.runs("dismissed")) == 1
