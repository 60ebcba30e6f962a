"""The Gantt chart of a run."""

import re

from playwright.sync_api import expect

from tests.support.server import until
from tests.ui.kit import MARKUP, PHONE


def test_each_try_has_a_bar_that_grows_and_leads_to_its_log(shared, visit):
    source = f"""
        with DAG("tries", schedule=None):
            @task(retries=1, retry_delay=timedelta(seconds=0.3))
            def flaky(ti=None):
                assert ti.try_number == 2
                gate("tries")

            @task(task_display_name={MARKUP!r}, map_index_template="{{{{ task.op_kwargs.name }}}}")
            def each(name): ...

            mapped = each.expand(name=["one", {MARKUP!r}])
            EmptyOperator(task_id="start") >> flaky() >> mapped
    """
    shared.define("tries", source)
    shared.trigger("tries")
    window = visit(shared, "viewer")
    page = window.open("/dags/tries/runs/r/gantt")
    first, second = (
        page.get_by_role("link", name=f"flaky, try {name}") for name in ("1: failed", "2: running")
    )
    width = second.bounding_box()["width"]
    until(lambda: second.bounding_box()["width"] > width, "the bar to grow")
    expect(page.locator(".gantt-wait")).to_have_attribute("title", re.compile("^Waited"))

    shared.open_gate("tries")
    shared.finish("tries")
    names = ["start", "flaky", f"{MARKUP} [one]", f"{MARKUP} [{MARKUP}]"]
    expect(page.locator(".gantt-row .gantt-name")).to_have_text(names)
    page.set_viewport_size(PHONE)
    window.check()

    first.click()
    expect(page).to_have_url(re.compile(r"/tasks/flaky\?try_number=1$"))


def test_a_long_run_draws_only_what_is_in_view_and_zooms(shared, visit):
    source = """
        with DAG("many", schedule=None):
            for n in range(1000):
                EmptyOperator(task_id=f"t{n:03}")
    """
    shared.define("many", source)
    shared.run("many")
    # A minute each from 10:00, and a pause of five hours halfway.
    shared.sql("""
        UPDATE task_instance SET started_at = at, ended_at = at + '1 min' FROM (
            SELECT id, timestamptz '2024-03-01 10:00Z' + (n + n / 500 * 300) * interval '1 min' AS at
            FROM (SELECT id, substr(task_id, 2)::int AS n FROM task_instance WHERE task_id ~ '^t[0-9]') numbered
        ) laid WHERE laid.id = task_instance.id
    """)
    page = visit(shared).open("/dags/many/runs/r/gantt")
    marks = page.locator(".gantt-head .gantt-track > span")
    expect(marks).to_have_text(["12:00", "15:00", "18:00", "21:00", "2024-03-02", "03:00", "06:00"])
    expect(page.locator(".gantt-gap")).to_have_text("idle 5 h")
    assert page.locator(".gantt-row").count() < 60
    page.locator(".gantt").evaluate("chart => chart.scrollTo(0, chart.scrollHeight)")
    expect(page.get_by_role("link", name="t999, try 1: success, 1 min")).to_be_in_viewport()

    left, right = marks.nth(0).bounding_box(), marks.nth(1).bounding_box()
    page.mouse.move(left["x"] - 5, left["y"] + 100)
    page.mouse.down()
    page.mouse.move(right["x"] + 5, left["y"] + 100, steps=2)
    page.mouse.up()
    expect(marks).to_contain_text(["12:00", "12:30", "15:00"])
    page.go_back()
    expect(marks.last).to_have_text("06:00")

    page.get_by_label("Search tasks").fill("T99")
    expect(page.locator(".gantt-row")).to_have_count(10)
    expect(page.get_by_role("link", name="t990, try 1")).to_be_in_viewport()
