"""Code, docs and XComs."""

from playwright.sync_api import expect

from tests.support.server import NATIVE, run_path, until
from tests.ui.kit import MARKUP, PHONE

SECRET = "a-made-up-secret"


def test_code_has_versions_files_and_diffs(shared, visit):
    shared.call("POST", "/variables", {"key": "api_token", "value": SECRET}, 201)
    source = (
        f"# {MARKUP}\nKEY = {SECRET!r}\nwith DAG('coded', schedule=None):\n    EmptyOperator(task_id='one')\n"
    )
    shared.define("coded", source)
    window = visit(shared, "admin")
    page = window.open("/dags/coded/code?line=5")
    expect(page.locator(".source-comment-token")).to_have_text(f"# {MARKUP}")
    expect(page.locator(".source-line[aria-current]")).to_contain_text("def note(line):")
    expect(page.locator(".source")).to_contain_text("KEY = '***'")
    window.check()

    shared.write("coded_names.py", "NAME = 'two'\n")
    shared.define("coded", "from coded_names import NAME\n" + source.replace("'one'", "NAME"))
    expect(page.locator(".source")).to_contain_text("task_id=NAME")
    page.get_by_label("File", exact=True).select_option("coded_names.py")
    expect(page.locator(".source-text")).to_have_text(["NAME = 'two'"])
    page.get_by_role("link", name="Changes").click()
    expect(page.locator("del")).to_have_text(["EmptyOperator(task_id='one')"])
    expect(page.locator("ins")).to_have_text(
        ["from coded_names import NAME", "EmptyOperator(task_id=NAME)", "NAME = 'two'"]
    )
    assert "KEY = '***'" in page.locator(".source-card").inner_text()
    page.set_viewport_size(PHONE)
    window.check()
    page.go_back()
    page.get_by_label("Version", exact=True).select_option("1")
    expect(page.locator(".source")).to_contain_text("task_id='one'")

    page = (window := visit(shared, "viewer")).open("/dags/coded/code")
    expect(page.locator(".source")).to_contain_text("task_id=NAME")
    expect(page.get_by_label("File", exact=True)).to_have_count(0)
    page.get_by_role("link", name="Changes").click()
    expect(page.locator("ins")).to_have_text(["from coded_names import NAME", "EmptyOperator(task_id=NAME)"])
    expect(page.locator(".source-card")).to_contain_text("Only an admin can read those")
    window.check()


def test_docs_are_markdown_and_never_markup(shared, visit):
    doc = f"""
        # Title
        Raw {MARKUP} [good](https://example.com/) [bad](javascript:alert(1)) ![chart](https://example.com/c.png)

        | a | b |
        |---|--:|
        | 1 | 2 |
    """
    source = f"""
        with DAG("told", schedule="@daily", start_date=datetime(2024, 1, 1), catchup=False, doc_md={doc!r}, dagrun_timeout=timedelta(hours=26),
                 params={{{MARKUP!r}: Param(3, type="integer", description="How **many**")}}):
            EmptyOperator(task_id="one", doc_md="Does *little*")
    """
    imports = NATIVE + "from airflow.sdk import Param\n"
    shared.define("told", source, imports)
    window = visit(shared, "viewer")
    page = window.open("/dags/told/docs")
    expect(page.get_by_role("heading", name="Title")).to_be_visible()
    expect(page.locator(".markdown").first).to_contain_text(MARKUP)
    expect(page.locator(".markdown a[target=_blank][rel~=noopener]")).to_have_text(["good", "chart"])
    expect(page.locator(".markdown td").last).to_have_css("text-align", "right")
    expect(page.locator(".docs-param strong")).to_have_text("many")
    expect(page.get_by_text("1 d 2 h")).to_be_visible()
    expect(page.get_by_role("columnheader", name="Starts at")).to_be_visible()
    window.check()

    shared.set_paused("told", False)
    shared.run("told")
    window.open("/dags/told/runs/r/tasks/one/details")
    expect(page.locator(".markdown em")).to_have_text("little")
    shared.define("told", source.replace('"one"', '"two"'), imports)
    expect(page.locator(".markdown")).to_have_count(0)


def test_xcoms_arrive_live_and_large_ones_wait_to_be_asked_for(shared, visit):
    source = f"""
        with DAG("pushy", schedule=None):
            @task
            def push(ti=None):
                gate("push")
                ti.xcom_push({MARKUP!r}, {MARKUP!r})
                ti.xcom_push("a/large", ["x" * 30_000, "the end"])
                ti.xcom_push("a/huge", "x" * 3_000_000)
                ti.xcom_push("a/number", {{"id": 2**63 + 1}})
                for number in range(60):
                    ti.xcom_push(f"key_{{number:02}}", None)
            push()
    """
    shared.define("pushy", source)
    shared.trigger("pushy")
    until(lambda: shared.instances("pushy"))
    window = visit(shared, "viewer")
    page = window.open("/dags/pushy/runs/r/tasks/push/xcoms")
    expect(page.get_by_text("No XComs.")).to_be_visible()
    shared.open_gate("push")
    expect(page.get_by_text("Page 1 of 2")).to_be_visible()
    expect(page.locator(".xcom", has_text="a/number")).to_contain_text(f'"id": {2**63 + 1}')
    expect(page.locator(".xcom", has_text="a/huge")).to_contain_text("too large to show")
    page.get_by_role("button", name="Show the value").click()
    expect(page.locator(".xcom", has_text="a/large")).to_contain_text("the end")
    page.get_by_label("Search keys").fill("onerror")
    expect(page.locator(".xcom pre")).to_have_text([MARKUP])
    window.check()
    page.get_by_label("Search keys").fill("key_07")
    expect(page.locator(".xcom pre")).to_have_text(["null"])
    shared.call("POST", "/variables", {"key": "pushed_token", "value": "another-made-up-secret"}, 201)
    path = run_path("pushy", "r") + "/taskInstances/push/xcomEntries/key_07"
    shared.call("PATCH", path, {"value": "is another-made-up-secret"})
    expect(page.locator(".xcom pre")).to_have_text(["is ***"])
