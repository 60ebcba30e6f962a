"""The grid of runs by tasks, and the trends of their durations."""

import re

from playwright.sync_api import expect

from tests.support.server import NATIVE
from tests.ui.kit import MARKUP, PHONE

SHOP = f"""
with DAG("shop"):
    with TaskGroup("load", group_display_name={MARKUP!r}):
        @task
        def part(number, dag_run=None):
            gate(dag_run.run_id)
            assert (number, dag_run.run_id) != (1, "bad")
        part.expand(number=[0, 1, 2])
    EmptyOperator(task_id="LAST", task_display_name={"주문 " + MARKUP!r})
"""
IMPORTS = NATIVE + "from slipstream import TaskGroup\n"


def cell(page, run_id, task_id):
    return page.locator(f".grid-cell a[href$='/runs/{run_id}/tasks/{task_id}']")


def test_the_grid_follows_runs_and_versions_and_leads_to_them(shared, visit):
    shared.define("shop", SHOP.replace("LAST", "old"), IMPORTS)
    window = visit(shared, "viewer")
    page = window.open("/dags/shop")
    expect(page.get_by_text("One starts when an operator triggers it.")).to_be_visible()
    expect(page.get_by_role("rowheader")).to_have_text([MARKUP, "part[ ]", "주문 " + MARKUP])

    shared.trigger("shop", "bad")
    expect(cell(page, "bad", "load.part")).to_have_accessible_name("load.part: running")
    shared.open_gate("bad")
    expect(page.get_by_role("link", name="bad: failed")).to_be_visible()
    expect(page.get_by_role("link", name="load: failed")).to_be_visible()

    shared.define("shop", SHOP.replace("LAST", "new"), IMPORTS)
    shared.trigger("shop", "good")
    expect(cell(page, "good", "load.part")).to_have_accessible_name("load.part: running")
    with page.expect_response(lambda response: "changed=good" in response.url) as caught:
        shared.open_gate("good")
    answer = caught.value.json()
    assert (answer["rows"], [run["cells"] is None for run in answer["runs"]]) == (None, [True, False])
    expect(cell(page, "good", "load.part")).to_have_accessible_name("load.part: success")
    expect(cell(page, "bad", "load.part")).to_have_accessible_name("load.part: failed")
    expect(page.get_by_role("link", name="old: not in this run")).to_have_count(1)
    expect(page.get_by_role("rowheader").last).to_contain_text("removed")
    expect(page.locator(".grid-version")).to_have_text("v2")
    cell(page, "bad", "load.part").hover()
    expect(page.locator(".grid-status")).to_contain_text("3 instances")
    window.check()

    page.get_by_role("button", name=MARKUP).click()
    expect(cell(page, "bad", "load.part")).to_have_count(0)
    page.get_by_label("Search tasks").fill("PART")
    expect(page.get_by_role("rowheader")).to_have_text([MARKUP, "part[ ]"])
    page.get_by_label("Run state").select_option("failed")
    expect(page.locator(".grid-run")).to_have_count(1)
    cell(page, "bad", "load.part").click()
    expect(page).to_have_url(re.compile("/runs/bad/tasks/load.part$"))
    page.go_back()
    expect(page.get_by_label("Search tasks")).to_have_value("PART")
    shared.call("DELETE", "/dags/shop/dagRuns/bad", status=204)
    expect(page.get_by_text("No run has this state.")).to_be_visible()


def test_a_large_grid_draws_what_is_in_view_and_keys_reach_the_rest(shared, visit):
    shared.define("large", 'with DAG("large"): [EmptyOperator(task_id=f"t{n:03}") for n in range(150)]')
    for number in range(27):
        shared.trigger("large", f"r{number}")
    shared.finish_runs("large", 27)
    page = visit(shared, viewport=PHONE).open("/dags/large?runs=25")
    expect(page.locator(".grid-run")).to_have_count(25)
    assert page.locator(".grid-row").count() < 60
    newest = page.get_by_role("link", name="r26: success")
    page.locator(".grid-scroller").scroll_into_view_if_needed()
    expect(newest).to_be_in_viewport()

    newest.focus()
    for key in ("ArrowLeft", "Control+End", "ArrowUp"):
        page.keyboard.press(key)
    expect(cell(page, "r25", "t148")).to_be_focused()
    expect(cell(page, "r25", "t148")).to_be_in_viewport()
    expect(page.locator(".grid-status")).to_contain_text("t148")
    shared.run("large", "r27")
    expect(cell(page, "r27", "t148")).to_be_visible()
    expect(cell(page, "r25", "t148")).to_be_focused()

    page.get_by_role("link", name="Older").click()
    expect(page.locator(".grid-run")).to_have_count(3)
    expect(cell(page, "r0", "t149")).to_have_accessible_name("t149: success")
    expect(page.get_by_role("link", name="Older")).to_have_count(0)


def test_durations_show_what_is_slow_and_what_became_so(shared, visit):
    shared.define("timed", 'with DAG("timed"): [EmptyOperator(task_id=name) for name in ("grown", "slow")]')
    window = visit(shared, "viewer")
    page = window.open("/dags/timed/durations")
    expect(page.get_by_text("No run has ended yet.")).to_be_visible()
    for number in range(12):
        shared.run("timed", f"r{number:02}")
    shared.sql("""
        UPDATE task_instance ti SET started_at = ti.ended_at - interval '1 s'
            * CASE WHEN task_id = 'slow' THEN 50 WHEN run_id > 'r07' THEN 30 ELSE 10 END
        FROM run WHERE run.id = run AND dag_id = 'timed'
    """)
    shared.call("PATCH", "/dags/timed/dagRuns/r03/taskInstances/slow", {"new_state": "failed"})
    shared.run("timed", "r12")
    rows = page.locator("tbody tr")
    expect(rows).to_have_text([re.compile("^slow50 s50 s1$"), re.compile("^grown200% slower10 s30 s$")])
    window.check()
    page.get_by_label("Order", exact=True).select_option("growth")
    expect(rows.first).to_contain_text("grown")
    page.get_by_label("Search tasks").fill("slo")
    expect(rows).to_have_count(1)
    rows.get_by_role("link", name="r03: failed after").click()
    expect(page).to_have_url(re.compile("/runs/r03/tasks/slow$"))
