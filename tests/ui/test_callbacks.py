"""How a run ended, and its callbacks, on the pages of runs and tasks."""

from playwright.sync_api import expect

from tests.ui.kit import MARKUP

SOURCE = f"""
def pager(_):
    gate("pager")
    raise OSError({MARKUP!r})

with DAG("billing", on_failure_callback=pager):
    handled = task(lambda: 1 / 0, task_id="handled", on_failure_callback=print)()
    handled >> EmptyOperator(task_id="handler", trigger_rule="one_failed") >> task(lambda: [][0], task_id="root")()
"""


def test_a_run_shows_its_root_task_and_follows_its_callbacks(shared, visit):
    shared.define("billing", SOURCE)
    assert shared.run("billing") == "failed"
    page = (window := visit(shared, "viewer")).open("/dags/billing/runs/r")
    expect(page.get_by_label("Root failure").locator("h2")).to_contain_text("root failed")

    page.get_by_role("link", name="Callbacks").click()
    row = page.get_by_role("row").filter(has_text="pager")
    expect(row).to_contain_text("running")
    shared.open_gate("pager")
    expect(row).to_contain_text(f"OSError: {MARKUP}")
    row.get_by_role("button", name="Log").click()
    expect(page.locator(".log-lines")).to_contain_text("on_failure_callback failed")
    window.check()

    page.get_by_role("link", name="Tasks").click()
    expect(page.get_by_role("link", name="1 callback failed")).to_be_visible()
    page = window.move("/dags/billing/runs/r/tasks/handled/callbacks")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody tr")).to_contain_text("print")
