"""The keyboard palette."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.server import until
from tests.ui.kit import MARKUP, PHONE


@pytest.fixture(scope="module")
def many(shared):
    shared.define(
        "sales",
        f"""
        for number in range(40):
            with DAG(f"all_sales_{{number}}"):
                EmptyOperator(task_id="only")
        with DAG("monthly", dag_display_name="월별 리포트"):
            EmptyOperator(task_id="only")
        with DAG("sales", tags=[{MARKUP!r}]):
            EmptyOperator(task_id="extract", task_display_name={MARKUP!r})
        """,
    )
    until(lambda: shared.dag("monthly"))
    shared.run("sales", "first")
    return shared


def call_up(page, key="Control+k"):
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.keyboard.press(key)
    expect(page.get_by_role("combobox", name="Go to or do")).to_be_focused()


def choose(page, text):
    call_up(page)
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def test_it_goes_to_dags_tasks_and_recent_places_and_acts(visit, many):
    operator = visit(many, "operator")
    page = operator.open("/assets")
    choose(page, "sales")
    expect(page).to_have_url(re.compile("/dags/sales$"))
    choose(page, "extract")
    expect(page).to_have_url(re.compile("/dags/sales/runs/first/tasks/extract$"))
    choose(page, "dark")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")

    call_up(page, "/")
    expect(page.get_by_role("group", name="Recent").get_by_role("option")).to_have_text(["sales"])
    expect(page.get_by_role("option", name=MARKUP)).to_be_visible()
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("option", selected=True)).to_contain_text("Clear this task…")
    operator.check()
    page.keyboard.press("Escape")

    choose(page, "pause")
    until(lambda: many.dag("sales")["is_paused"])
    choose(page, "task note")
    expect(page.get_by_role("dialog", name=re.compile("note", re.I))).to_be_visible()
    page.keyboard.press("Control+k")
    page.keyboard.type("a/b")
    expect(page.get_by_role("dialog").get_by_role("textbox")).to_have_value("a/b")


def test_hangul_matches_while_it_is_composed_and_its_enter_chooses_nothing(visit, many):
    viewer = visit(many, "viewer")
    page = viewer.open("/assets")
    call_up(page)
    keyboard = viewer.context.new_cdp_session(page)
    page.keyboard.insert_text("월별 ")
    # On the way to 리포, the ㅍ first joins the syllable before it.
    keyboard.send("Input.imeSetComposition", {"text": "맆", "selectionStart": 1, "selectionEnd": 1})
    expect(page.get_by_role("option")).to_have_text(["월별 리포트"])
    keyboard.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": "Enter", "windowsVirtualKeyCode": 229})
    page.keyboard.insert_text("리포")
    expect(page.get_by_role("combobox")).to_have_value("월별 리포")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("/dags/monthly$"))


def test_a_viewer_uses_it_by_touch_and_is_offered_only_what_they_may(visit, many):
    viewer = visit(many, "viewer", viewport=PHONE, has_touch=True)
    page = viewer.open("/dags/sales/runs/first")
    page.get_by_role("button", name="Go to…").tap()
    actions = page.get_by_role("group", name="Actions").get_by_role("option")
    expect(actions).to_have_text(["Why is this DAG not running?sales"])
    expect(page.get_by_role("option", name="Users")).to_have_count(0)
    page.get_by_role("option", name="Pools").tap()
    expect(page).to_have_url(re.compile("/pools$"))


def test_a_preference_set_in_one_tab_does_not_undo_another_tabs(visit, many):
    viewer = visit(many, "viewer")
    first, second = viewer.open("/assets"), viewer.context.new_page()
    second.goto("/assets")
    expect(second.get_by_role("button", name="UTC")).to_be_visible()
    choose(first, "dark")
    expect(first.locator("html")).to_have_attribute("data-theme", "dark")
    second.get_by_role("button", name="UTC").click()
    second.reload()
    expect(second.locator("html")).to_have_attribute("data-theme", "dark")
