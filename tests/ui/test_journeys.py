"""What people come to do, from the login form on."""

import re
import signal
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.proxy import proxy
from tests.support.server import PASSWORD, free_port, until
from tests.ui.kit import MARKUP, PHONE

ORDERS = """
with DAG("orders", tags=["shop"]):
    @task
    def load(ti=None):
        note(ti.log_url)
        print("reading the export")
        BODY

    load() >> EmptyOperator(task_id="publish")
"""


def log_in(page, password=PASSWORD):
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()


def stays_loaded(page):
    """Returns a check that the page has not been loaded again since."""
    page.evaluate("window.stayed = true")
    return lambda: page.evaluate("window.stayed")


def test_a_failure_is_found_read_mended_and_retried(server, visit):
    window = visit(server.start(), role=None)
    page = window.open("/")
    window.check()
    window.allow("status of 401")
    log_in(page, "not the password")
    expect(page.get_by_role("alert")).to_contain_text("Wrong username or password")
    log_in(page)
    expect(page.get_by_text(str(server.dags))).to_be_visible()  # an empty installation says what to do
    window.check()
    has_stayed = stays_loaded(page)

    server.define("orders", ORDERS.replace("BODY", 'raise KeyError("discount_code")'))
    page.get_by_role("button", name="Trigger orders").click()
    page.get_by_role("dialog").get_by_role("button", name="Trigger", exact=True).click()
    expect(page.locator(".page-header .badge")).to_have_text("failed")
    page.get_by_role("link", name="Slipstream").click()

    page.locator(".attention").get_by_role("link", name="orders").click()  # the one click
    expect(page.get_by_role("alert")).to_have_text("KeyError: 'discount_code'")
    expect(page.get_by_text("reading the export")).to_be_in_viewport()
    page.get_by_role("navigation", name="Breadcrumbs").get_by_role("link", name="manual").click()
    failure = page.get_by_role("region", name="Root failure")
    expect(failure.locator("p.exception")).to_have_text("KeyError: 'discount_code'")
    for part in (failure.get_by_text("reading the export"), failure.get_by_role("button", name="Retry")):
        expect(part).to_be_in_viewport()
    window.check()

    failure.get_by_role("link", name="Whole log").click()
    expect(page).to_have_url(re.compile("/tasks/load$"))
    expect(page.get_by_text("Traceback (most recent call last)")).to_be_visible()
    page.go_back()

    server.define("orders", ORDERS.replace("BODY", 'gate("load")'))
    failure.get_by_role("button", name="Retry").click()
    page.get_by_role("button", name="Clear 2 tasks").click()
    expect(page.get_by_role("row", name="load")).to_contain_text("running")
    server.open_gate("load")
    expect(page.locator(".page-header .badge")).to_have_text("success")
    expect(failure).to_have_count(0)
    page.get_by_role("link", name="Slipstream").click()
    expect(page.get_by_text("Nothing is failing.")).to_be_visible()
    assert has_stayed()


def test_a_log_url_leads_to_its_try_through_the_login(shared, visit):
    shared.define("orders", ORDERS.replace("BODY", 'print("this is try", ti.try_number)'))
    shared.run("orders")
    shared.call("POST", "/dags/orders/dagRuns/r/clear", {"dry_run": False})
    shared.finish("orders")
    for number, url in enumerate(shared.journal()[-2:], 1):
        page = visit(shared, role=None).open(url)
        log_in(page)
        expect(page.get_by_text(f"this is try {number}")).to_be_visible()
        for_programs = page.request.get(url, headers={"Accept": "application/json"})
        assert f"this is try {number}" in for_programs.text()


def test_the_list_is_searched_and_filtered_in_the_address(shared, visit):
    shared.define(
        "정산_월별",
        'with DAG("정산_월별", tags=["회계"], schedule="0 6 * * 1", start_date=datetime(2024, 1, 1)): EmptyOperator(task_id="t")',
    )
    shared.define("plain", 'with DAG("plain"): EmptyOperator(task_id="t")')
    page = visit(shared, timezone_id="Asia/Seoul").open("/")
    names = page.locator("td.name .strong")
    page.get_by_label("Search DAGs").fill("산_월")
    expect(names).to_have_text(["정산_월별"])
    expect(page.get_by_role("row").last).to_contain_text("At 06:00 on Monday")
    names.click()
    expect(page.locator(".facts")).to_contain_text("06:00")
    page.get_by_role("button", name="UTC").click()
    expect(page.locator(".facts time").first).to_contain_text("15:00")
    page.go_back()
    expect(page.get_by_label("Search DAGs")).to_have_value("산_월")
    page.get_by_label("Search DAGs").fill("%")
    expect(page.get_by_text("No DAG matches.")).to_be_visible()
    page.goto("/?tag=회계&show=paused")
    expect(names).to_have_text(["정산_월별"])


def test_import_errors_come_and_go_and_late_runs_show(shared, visit):
    page = visit(shared).open("/")
    shared.write("broken.py", "from airflow import DAG\n\nimport no_such_module\n")
    expect(page.locator(".import-errors summary")).to_contain_text(["broken.py, line 3"])
    (shared.dags / "broken.py").unlink()
    expect(page.locator(".import-errors")).to_have_count(0)

    shared.define(
        "narrow",
        'with DAG("narrow", max_active_runs=1): PythonOperator(task_id="t", python_callable=lambda: gate("narrow"))',
    )
    shared.trigger("narrow", "first")
    shared.trigger("narrow", "second")
    shared.sql(
        "UPDATE run SET queued_at = now() - '58 s'::interval, run_after = now() - '58 s'::interval WHERE run_id = 'second'"
    )
    page.reload()
    page.get_by_text("second is still queued").click()  # though no event has said so
    expect(page.get_by_text("max_active_runs=1")).to_be_visible()
    shared.open_gate("narrow")
    expect(page.locator(".page-header .badge")).to_have_text("success")


def test_a_lost_connection_shows_and_heals_and_an_ended_login_leads_to_the_form(server, visit):
    server.start().define("orders", ORDERS.replace("BODY", "pass"))
    window = visit(server, role="viewer")
    page = window.open("/dags/orders/runs")
    window.allow("ERR_CONNECTION|WebSocket connection|status of 401")
    has_stayed = stays_loaded(page)
    server.stop(signal.SIGKILL)
    expect(page.get_by_text("Connection lost")).to_be_visible()
    server.start(port=server.port).run("orders", "meanwhile")
    expect(page.get_by_role("row", name="meanwhile")).to_contain_text("success")
    expect(page.get_by_text("Connection lost")).to_have_count(0)
    assert has_stayed()
    server.call("DELETE", "/users/viewer", status=204)
    expect(page.get_by_label("Username")).to_be_visible()


def test_a_read_that_a_proxy_drops_is_made_again(shared, visit):
    shared.define("dropped", 'with DAG("dropped"): EmptyOperator(task_id="work")')
    shared.run("dropped", "only")
    pages = []
    for tab, read in [("", "**/grid?*"), ("runs", "**/dagRuns?*")]:
        window = visit(shared)
        window.allow("status of 502")
        window.page.route(read, lambda route: route.fulfill(status=502), times=1)
        pages.append(window.open(f"/dags/dropped/{tab}"))
        expect(window.page.get_by_role("alert")).to_have_text("The answer was 502")
    for page in pages:
        expect(page.get_by_role("link", name="only")).to_be_visible()


def test_the_rest_of_the_failing_dags_are_listed_from_their_first_page(shared, visit):
    source = 'for n in range(6):\n    with DAG(f"sick_{n}"): task(lambda: 1 / 0, task_id="t")()'
    shared.define("sick_5", source)
    for number in range(6):
        shared.trigger(f"sick_{number}")
    page = visit(shared).open("/?page=2&q=sick")
    page.locator(".attention section", has_text="Failing").get_by_role("link", name="more").click()
    expect(page.locator("td.name .strong")).to_have_count(6)


def test_it_works_behind_a_proxy_under_a_prefix(server, visit):
    base = f"http://127.0.0.1:{(port := free_port())}/team/pipelines"
    server.start(f"--base-url={base}").define("orders", ORDERS.replace("BODY", 'gate("load")'))
    server.trigger("orders")
    with proxy(port, server.port, strip="/team/pipelines"):
        window = visit(server, role=None)
        log_in(page := window.open(f"{base}/"))
        page.locator(".attention").get_by_role("link", name="orders").click()
        page.get_by_role("link", name="load", exact=True).click()
        expect(page).to_have_url(f"{base}/dags/orders/runs/r/tasks/load")
        expect(page.get_by_text("reading the export")).to_be_visible()
        server.open_gate("load")
        expect(page.locator(".page-header .badge")).to_have_text("success")
        page.goto("about:blank")


def test_an_idle_page_asks_nothing_and_loads_nothing_from_elsewhere(shared, visit):
    window = visit(shared)
    asked = []
    window.page.on("request", lambda request: asked.append(request.url))
    window.page.clock.install()
    window.open("/").wait_for_load_state("networkidle")
    assert {urlsplit(url).netloc for url in asked if not url.startswith("data:")} == {
        f"127.0.0.1:{shared.port}"
    }
    asked.clear()
    window.page.clock.run_for(10_000)
    assert not asked
    refused = "() => { try { document.body.innerHTML = '<i>' } catch (error) { return error.name } }"
    window.allow("TrustedHTML")
    assert window.page.evaluate(refused) == "TypeError"


HOSTILE = f"""
M = {MARKUP!r}
with DAG("hostile", dag_display_name=M, description=M, doc_md=M, tags=[M], default_args={{"owner": M}},
         params={{"p": M}}, schedule="@yearly", start_date=datetime(2024, 1, 1), is_paused_upon_creation=False):
    with TaskGroup("group", tooltip=M, group_display_name=M):
        @task(task_display_name=M, doc_md=M, map_index_template=M, queue=M)
        def each(n, ti=None):
            print(M)
            ti.xcom_push(M, M)
            raise ValueError(M)

        each.expand(n=[M])
"""
RUN, TASK = "/dags/hostile/runs/r", "/dags/hostile/runs/r/tasks/group.each/mapped/0"


@pytest.mark.parametrize(
    ("role", "looks"), [("admin", {}), ("viewer", {"viewport": PHONE, "color_scheme": "dark"})]
)
def test_markup_is_text_on_every_page_and_a_viewer_is_offered_no_action(shared, visit, role, looks):
    if not shared.dag("hostile"):
        shared.define("hostile", HOSTILE, "from airflow.sdk import DAG, TaskGroup, task\n")
        shared.run("hostile", conf={"p": MARKUP, MARKUP: 1}, note=MARKUP)
        shared.call("PATCH", "/dags/hostile/dagRuns/r/taskInstances/group.each/0", {"note": MARKUP})
        shared.write("<b>.py", f"from airflow import DAG\nraise ValueError({MARKUP!r})\n")
        until(shared.import_errors)
    window = visit(shared, role, **looks)
    window.open("/")
    acting = re.compile("Trigger|Backfill$|Clear|Retry|Cancel|More|Delete|Mark|Edit|Add")
    for path in [
        "/",
        *(
            f"/dags/hostile/{tab}"
            for tab in ("", "graph", "runs", "calendar", "durations", "backfills", "code", "docs")
        ),
        *(f"{RUN}/{tab}" for tab in ("", "graph", "gantt", "details", "tasks/group.each")),
        *(f"{TASK}/{tab}" for tab in ("", "rendered", "xcoms", "details")),
    ]:
        page = window.move(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        window.check()
        offered = (
            page.locator("main").get_by_role("button", name=acting).count()
            + page.locator("main .menu").count()
        )
        assert bool(offered) == (role == "admin"), path
