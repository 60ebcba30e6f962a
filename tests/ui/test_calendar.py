"""The calendar, and backfilling from it."""

import re

import pytest
from playwright.sync_api import expect

from tests.ui.kit import MARKUP, PHONE

SOURCE = """
with DAG("{}", schedule="@daily", start_date=datetime(2024, 3, 1), end_date=datetime(2024, 3, 10),
         catchup=True, is_paused_upon_creation=False):
    EmptyOperator(task_id="t")
"""


@pytest.fixture
def gappy(shared, request):
    """A DAG that ran on ten days, but for the 4th to the 6th."""
    dag_id = request.node.name[:40]
    shared.define(dag_id, SOURCE.format(dag_id))
    shared.finish_runs(dag_id, 10)
    first, last = "'2024-03-04Z'", "'2024-03-06Z'"
    shared.sql(f"DELETE FROM run WHERE dag_id = $1 AND date BETWEEN {first} AND {last}", dag_id)
    dropping = f"INSERT INTO dropped_ticks (dag_id, first, last, reason) VALUES ($1, {first}, {last}, $2)"
    shared.sql(dropping, dag_id, MARKUP)
    return f"/dags/{dag_id}/calendar"


def day(page, number):
    return page.locator(f"[data-date='2024-03-{number:02}']")


def test_missing_days_are_dragged_over_and_backfilled(shared, visit, gappy):
    window = visit(shared, "operator")
    page = window.open(gappy)
    expect(day(page, 5)).to_have_accessible_name(f"2024-03-05: 1 missing, {MARKUP}")
    day(page, 3).click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("scheduled · 2024-03-03")])

    day(page, 6).drag_to(day(page, 4))
    expect(page.locator(".calendar-choice")).to_contain_text(
        f"2024-03-04 to 2024-03-063 missingWhy missing: {MARKUP}"
    )
    window.check()
    page.get_by_role("button", name="Backfill these days").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Makes 3 new runs")
    dialog.locator(".choices .primary").click()
    expect(dialog).to_have_count(0)
    shared.finish_runs(gappy.split("/")[2], 10)
    window.open(gappy)
    expect(day(page, 5)).to_have_accessible_name("2024-03-05: 1 succeeded")


def test_pruned_days_say_so(shared, visit, gappy):
    order = {"before": "2100-01-01", "dry_run": False, "dag_ids": [gappy.split("/")[2]]}
    assert shared.call("POST", "/storage/clean", order)["counts"]["runs"] == 6
    window = visit(shared, "viewer")
    page = window.open(gappy)
    expect(day(page, 2)).to_have_accessible_name("2024-03-02: 1 pruned")
    expect(page.locator(".calendar-legend")).to_contain_text("pruned")
    window.check()


def test_a_viewer_chooses_by_touch_and_by_keys_and_sees_changes(shared, visit, gappy):
    window = visit(shared, "viewer", viewport=PHONE, has_touch=True, color_scheme="dark")
    page = window.open(gappy)
    day(page, 2).tap()
    day(page, 8).tap()
    expect(page).to_have_url(re.compile("from=2024-03-02&to=2024-03-08$"))
    expect(page.locator("tbody tr")).to_have_count(4)
    expect(page.get_by_role("button", name="Backfill")).to_have_count(0)
    window.check()

    day(page, 1).focus()
    for key in ("ArrowDown", "ArrowRight", "Shift+ArrowRight"):
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile("from=2024-03-09&to=2024-03-10$"))
    expect(day(page, 10)).to_be_focused()

    dag_id = gappy.split("/")[2]
    shared.call(
        "PATCH", f"/dags/{dag_id}/dagRuns/{shared.runs(dag_id)[-1]['dag_run_id']}", {"state": "failed"}
    )
    expect(day(page, 10)).to_have_accessible_name("2024-03-10: 1 failed")
    page.get_by_role("link", name="Earlier").click()
    expect(page.get_by_role("heading", name="December 2023")).to_be_visible()
    expect(page.locator(".calendar-choice")).to_contain_text("1 failed1 succeeded")
