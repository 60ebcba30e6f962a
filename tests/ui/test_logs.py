import re

import pytest
from playwright.sync_api import expect

from tests.support.server import run_path, until
from tests.ui.kit import MARKUP, PHONE

LINES = 60_000
DAG = f"""
import logging

with DAG("logs", schedule=None):
    @task
    def varied():
        print({MARKUP!r})
        print("\\x1b[32mgreen\\x1b[0m bell\\x07 see https://example.com/a?b=1. javascript:alert(1)")
        print("::group::Setting up\\nfolded detail\\n::endgroup::")
        logging.warning("running low")
        print("wide " * 200)
        raise KeyError("missing")

    @task
    def long():
        for number in range({LINES}):
            print(f"row {{number}}", "Needle" if number % 20_000 == 7 else "hay")

    varied(), long(), EmptyOperator(task_id="nothing")
"""
LIVE = """
with DAG("live", schedule=None):
    @task
    def first():
        gate("begin")

    @task
    def talk():
        number = 0
        for name, count in [("a", 100), ("b", 100), ("c", 100), ("d", 200_000)]:
            print("\\n".join(f"row {number + more}" for more in range(count)), flush=True)
            number += count
            gate(name)

    first() >> talk()
"""
KEEP_SOCKETS = "window.sockets = []; WebSocket = class extends WebSocket { constructor(url) { super(url); sockets.push(this) } }"


@pytest.fixture(scope="module")
def logged(shared):
    shared.define("logs", DAG)
    assert shared.run("logs") == "failed"
    return shared


def row(page, number):
    return page.locator(".log-line", has_text=re.compile(rf"row {number}\b"))


def assert_unbroken(page):
    texts = page.locator(".log-text").all_text_contents()
    numbers = [int(text.split()[1]) for text in texts if text.startswith("row ")]
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert len(texts) <= 2000
    return numbers


def test_lines_are_text_and_trouble_stands_out(logged, visit):
    window = visit(logged, "viewer", permissions=["clipboard-read", "clipboard-write"])
    page = window.open("/dags/logs/runs/r/tasks/varied")
    expect(page.get_by_text(MARKUP)).to_be_visible()
    expect(page.get_by_text("green bell␇ see")).to_be_visible()
    expect(page.locator(".log-text a")).to_have_attribute("href", "https://example.com/a?b=1")
    expect(page.locator(".log-line.is-warning")).to_contain_text("running low")
    expect(page.locator(".log-line.is-trace").first).to_contain_text("Traceback")
    expect(page.locator(".log-line.is-error").last).to_contain_text("KeyError: 'missing'")

    expect(page.get_by_text("folded detail")).to_have_count(0)
    page.get_by_role("button", name="Setting up").click()
    expect(page.get_by_text("folded detail")).to_be_visible()
    page.get_by_role("button", name="Setting up").click()
    expect(page.get_by_text("folded detail")).to_have_count(0)
    page.get_by_label("Search the log").fill("FOLDED")
    expect(page.locator(".log-line[aria-current] mark")).to_have_text("folded")
    window.check()

    page.get_by_role("button", name="Times").click()
    expect(page.locator(".log-time").first).to_be_hidden()
    page.get_by_role("button", name="Copy the log").click()
    expect(page.get_by_text("Copied the log.")).to_be_visible()
    assert f"{MARKUP}\ngreen bell" in page.evaluate("navigator.clipboard.readText()")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the log").click()
    assert "folded detail" in download.value.path().read_text()

    page.set_viewport_size(PHONE)
    page.get_by_role("button", name="Wrap").click()
    page.wait_for_selector(".is-unwrapped")
    assert page.locator(".log-pane").evaluate("pane => pane.scrollWidth > 4 * pane.clientWidth")
    window.check()


def test_a_long_log_is_paged_searched_and_linked(logged, visit):
    page = visit(logged).open("/dags/logs/runs/r/tasks/long")
    expect(row(page, LINES - 1)).to_be_in_viewport()
    for _ in range(4):
        first = assert_unbroken(page)[0]
        page.locator(".log-pane").evaluate("pane => { pane.scrollTop = 0 }")
        expect(row(page, first - 1)).to_be_attached()
        expect(row(page, first)).to_be_in_viewport()  # the reader's place is kept
    last = assert_unbroken(page)[-1]
    assert last < LINES - 1
    page.locator(".log-pane").evaluate("pane => { pane.scrollTop = pane.scrollHeight }")
    expect(row(page, last + 1)).to_be_attached()
    expect(row(page, last)).to_be_in_viewport()
    assert_unbroken(page)

    page.get_by_role("button", name="Start").click()
    expect(row(page, 0)).to_be_in_viewport()
    page.get_by_label("Search the log").fill("needle")
    expect(page.get_by_text("1 of 3", exact=True)).to_be_visible()
    page.get_by_label("Search the log").press("Enter")
    expect(row(page, 20_007).locator("mark")).to_be_in_viewport()
    page.reload()
    expect(page.get_by_text("2 of 3", exact=True)).to_be_visible()
    expect(row(page, 20_007)).to_be_in_viewport()
    for number in (7, 40_007):
        page.get_by_label("Previous match").click()
        expect(row(page, number)).to_be_in_viewport()
    row(page, 40_008).locator(".log-time").click()
    expect(page.locator(".log-line[aria-current]")).to_contain_text("row 40008")
    page.go_back()
    expect(page.locator(".log-line[aria-current]")).to_contain_text("row 40007")
    page.get_by_role("button", name="Match case").click()
    expect(page.get_by_text("No matches")).to_be_visible()
    page.get_by_role("button", name="End", exact=True).click()
    expect(row(page, LINES - 1)).to_be_in_viewport()


def test_a_log_is_followed_from_before_its_start_through_a_lost_link_and_a_flood(shared, visit):
    shared.define("live", LIVE)
    shared.trigger("live")
    until(lambda: shared.instances("live"))
    window = visit(shared)
    window.page.add_init_script(KEEP_SOCKETS)
    page = window.open("/dags/live/runs/r/tasks/talk")
    expect(page.get_by_text("This try has not started.")).to_be_visible()
    shared.open_gate("begin")
    expect(row(page, 99)).to_be_in_viewport()

    page.evaluate("sockets.findLast((socket) => socket.url.includes('/follow')).close()")
    shared.open_gate("a")
    expect(row(page, 199)).to_be_in_viewport()
    assert assert_unbroken(page) == list(range(200))

    page.locator(".log-pane").evaluate("pane => { pane.scrollTop = 0 }")
    expect(page.get_by_text("Not following")).to_be_visible()
    shared.open_gate("b")
    expect(row(page, 299)).to_be_attached()
    expect(row(page, 0)).to_be_in_viewport()

    page.get_by_role("button", name="End", exact=True).click()
    expect(row(page, 299)).to_be_in_viewport()
    shared.open_gate("c")
    expect(row(page, 200_299)).to_be_in_viewport()
    assert_unbroken(page)
    shared.open_gate("d")
    expect(page.locator(".log-status")).to_have_text(re.compile(r"^[\d.]+ MB$"))


def test_a_missing_log_is_explained(logged, visit):
    window = visit(logged)
    expect(window.open("/dags/logs/runs/r/tasks/nothing").get_by_text("needed no process")).to_be_visible()
    before = set(logged.home.glob("logs/**/*.log"))
    logged.run("logs", "gone")
    for path in set(logged.home.glob("logs/**/*.log")) - before:
        path.unlink()
    assert logged.get(run_path("logs", "gone") + "/taskInstances/varied/logs/1/range")["has_process"]
    expect(window.open("/dags/logs/runs/gone/tasks/varied").get_by_text("has been removed")).to_be_visible()


def test_answers_that_come_after_the_log_was_left_change_nothing(logged, visit):
    window = visit(logged)
    window.allow("ERR_FAILED")
    window.page.add_init_script(KEEP_SOCKETS)
    held = []

    def leave_and_then(answer):
        until(lambda: page.evaluate("1") and held)
        page.get_by_role("link", name="XComs").click()
        expect(page.get_by_text("No XComs.")).to_be_visible()
        route = held.pop()
        answer(route)
        if response := route.request.response():
            response.finished()
        with page.expect_response("**/xcomPreviews*"):
            page.get_by_role("button", name="Look for new XComs").click()
        assert page.url.endswith("/tasks/long/xcoms")

    page = window.open("/dags/logs/runs/r/tasks/long?q=row+7+")
    expect(page.get_by_role("search").get_by_role("status")).to_have_text("1 of 1")
    page.route("**/search?*", lambda route: held.append(route))
    page.get_by_label("Next match").click()
    leave_and_then(lambda route: route.continue_())

    page.route("**/range?*before=*", lambda route: held.append(route))
    page.goto("/dags/logs/runs/r/tasks/long?at=0")
    leave_and_then(lambda route: route.abort())
    assert not page.evaluate("sockets.some(({url}) => url.includes('/follow'))")
