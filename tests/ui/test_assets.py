"""The pages of assets."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.server import NATIVE, until
from tests.ui.kit import MARKUP, PHONE


@pytest.fixture(scope="module")
def shop(shared):
    shared.define(
        "load",
        f"""
        orders = Asset(name={MARKUP!r}, uri="s3://shop/orders")
        with DAG("load"):
            PythonOperator(task_id="write", python_callable=print, outlets=[orders])
        with DAG("report", schedule=orders):
            EmptyOperator(task_id="read")
        with DAG("joined", schedule=orders & Asset("stock")):
            EmptyOperator(task_id="read")
        """,
        imports=NATIVE + "from slipstream import Asset\n",
    )
    for dag_id in ("report", "joined"):
        until(lambda dag_id=dag_id: shared.dag(dag_id))
        shared.set_paused(dag_id, False)
    return shared


def test_an_operator_is_told_what_an_action_touches_and_sees_what_comes_of_it(visit, shop):
    operator = visit(shop, "operator")
    page = operator.open("/assets?q=shop/ord")
    expect(page.locator("tbody tr")).to_have_text([f"{MARKUP}s3://shop/ordersloadjoinedreportNever"])
    page.get_by_role("link", name=MARKUP).click()
    dialog, events = page.get_by_role("dialog"), page.locator(".card", has_text="Runs that it started")

    page.get_by_role("button", name="Create an event").click()
    expect(dialog.locator("li .strong")).to_have_text(["joined", "report"])
    dialog.get_by_label("Extra").fill("{rows")
    dialog.get_by_role("button", name="Create the event").click()
    expect(dialog.get_by_role("alert")).to_contain_text("not valid JSON")
    dialog.get_by_label("Extra").fill(json.dumps({"by": MARKUP}))
    dialog.get_by_role("button", name="Create the event").click()
    expect(events.get_by_role("link", name="success report")).to_have_count(1)
    expect(events).to_contain_text(MARKUP)

    page.get_by_role("button", name="Materialize").click()
    expect(dialog.locator("li .strong")).to_have_text(["load", "joined", "report"])
    operator.check()
    dialog.get_by_role("button", name="Start the run").click()
    expect(events.get_by_role("link", name="load · write")).to_be_visible()
    expect(events.get_by_role("link", name="success report")).to_have_count(2)

    page.get_by_role("button", name="Take out the events for joined").click()
    expect(dialog).to_contain_text("joined will not get its queued events")
    dialog.get_by_role("button", name="Take them out").click()
    expect(page.get_by_role("heading", name="Queued")).to_have_count(0)


def test_a_viewer_sees_no_action(visit, shop):
    viewer = visit(shop, "viewer", viewport=PHONE, color_scheme="dark")
    page = viewer.open("/assets")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    viewer.check()
    expect(page.locator("main button")).to_have_count(0)
