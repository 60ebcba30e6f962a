"""Each action shows what it will touch, and then touches that."""

import re

from playwright.sync_api import expect

from tests.support.server import until
from tests.ui.kit import MARKUP, PHONE


def choose(page, item):
    page.get_by_text("More", exact=True).click()
    page.get_by_role("button", name=item).click()
    return page.get_by_role("dialog")


def define_chain(server, dag_id):
    source = f"""
        with DAG("{dag_id}", schedule=None):
            @task(task_display_name={MARKUP!r})
            def load():
                assert is_open("{dag_id}")
            task(lambda: None, task_id="fetch")() >> load() >> task(lambda: None, task_id="send")()
    """
    server.define(dag_id, source)


def test_a_clear_follows_its_options_and_never_confirms_a_stale_preview(shared, visit):
    define_chain(shared, "clearing")
    assert shared.run("clearing") == "failed"
    window = visit(shared, "operator")
    page = window.open("/dags/clearing/runs/r")
    page.get_by_role("button", name="Retry").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("button", name="Clear 2 tasks")).to_be_focused()
    expect(dialog.get_by_role("listitem")).to_contain_text([MARKUP, "send"])
    window.check()

    held = []
    page.route("**/clearTaskInstances*", lambda route: held.append(route))
    dialog.get_by_label("Downstream").uncheck()
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("button", name="Clear 2 tasks")).to_be_disabled()
    until(lambda: page.evaluate("1") and held)
    assert [route.request.post_data_json["dry_run"] for route in held] == [True]
    held[0].continue_()
    page.unroute("**/clearTaskInstances*")
    expect(dialog.get_by_role("button", name="Clear 1 task")).to_be_enabled()

    for option in ("Downstream", "Upstream", "Only failed"):
        dialog.get_by_label(option).click()
    expect(dialog.get_by_role("button", name="Clear 3 tasks")).to_be_enabled()
    shared.open_gate("clearing")
    page.keyboard.press("Enter")
    expect(page.locator(".toast")).to_have_text("Cleared 3 tasks.")
    expect(page.locator(".page-header .badge")).to_have_text("success")
    tries = {name: task["try_number"] for name, task in shared.instances("clearing").items()}
    assert tries == {"fetch": 2, "load": 2, "send": 1}


def test_marking_a_task_shows_what_that_frees_and_notes_and_deletions_follow(shared, visit):
    define_chain(shared, "marking")
    shared.run("marking")
    window = visit(shared)
    window.allow("status of 404")  # a page may hear of its deletion before it has left
    page = window.open("/dags/marking/runs/r/tasks/load")
    dialog = choose(page, "Mark as success")
    expect(dialog.get_by_label("Tasks that are freed")).to_contain_text("send")
    dialog.get_by_role("button", name="Mark 1 task as success").click()
    until(lambda: set(shared.states("marking").values()) == {"success"})

    choose(page, "Add a note").get_by_label("Note", exact=True).fill(MARKUP)
    dialog.get_by_role("button", name="Save").click()
    expect(page.locator(".note")).to_have_text(MARKUP)
    choose(page, "Edit the note").get_by_label("Note", exact=True).clear()
    dialog.get_by_role("button", name="Remove the note").click()
    expect(page.locator(".note")).to_have_count(0)

    assert shared.finish("marking") == "success"
    window.open("/dags/marking/runs/r")
    expect(choose(page, "Delete this run")).to_contain_text("its 3 tasks")
    dialog.get_by_role("button", name="Delete the run").click()
    expect(page).to_have_url(re.compile("/dags/marking$"))
    assert not shared.runs("marking")

    (shared.dags / "marking.py").unlink()
    expect(page.get_by_text("no longer defines this DAG")).to_be_visible()
    choose(page, "Delete this DAG").get_by_label("Type the DAG's id").fill("markin")
    expect(dialog.get_by_role("button", name="Delete the DAG")).to_be_disabled()
    dialog.get_by_label("Type the DAG's id").fill("marking")
    dialog.get_by_role("button", name="Delete the DAG").click()
    expect(page).to_have_url(window.url + "/")
    assert not shared.dag("marking")


def test_a_note_is_not_saved_with_stars_in_place_of_its_secret(shared, visit):
    shared.call("POST", "/variables", {"key": "shop_token", "value": "made-up-token"}, 201)
    shared.define("noted", 'with DAG("noted"): EmptyOperator(task_id="t")')
    shared.run("noted", note="used made-up-token")
    window = visit(shared)
    page = window.open("/dags/noted/runs/r")
    note = choose(page, "Edit the note").get_by_label("Note", exact=True)
    expect(note).to_have_value("used ***")
    note.fill("used *** twice")
    expect(page.get_by_role("alert")).to_contain_text("stands for a secret")
    expect(page.get_by_role("button", name="Save")).to_be_disabled()
    note.fill("used the token twice")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".note")).to_have_text("used the token twice")

    window.allow("status of 404")
    shared.call("DELETE", "/dags/noted/dagRuns/r", status=204)
    expect(page.get_by_role("alert")).to_have_text("noted has no run 'r'")  # the id keeps its case


def test_one_instance_of_a_mapped_task_or_all_are_marked_and_cleared_across_runs(shared, visit):
    source = """
        with DAG("fanned", schedule=None):
            task(lambda n: n, task_id="each").expand(n=[0, 1, 2])
    """
    shared.define("fanned", source)
    shared.run("fanned", "earlier")
    shared.run("fanned")
    page = visit(shared, "operator").open("/dags/fanned/runs/r/tasks/each/mapped/1")
    dialog = choose(page, "Mark as skipped")
    dialog.get_by_role("button", name="Mark 1 task as skipped").click()
    expect(page.locator(".page-header .badge")).to_have_text("skipped")
    listed = shared.get("/dags/fanned/dagRuns/r/taskInstances?order_by=map_index")["task_instances"]
    assert [task["state"] for task in listed] == ["success", "skipped", "success"]
    page.get_by_role("button", name="Clear", exact=True).click()
    expect(dialog.get_by_role("listitem")).to_contain_text(["each [1]"])
    expect(dialog.get_by_role("button", name="Clear 1 task")).to_be_enabled()

    page.goto("/dags/fanned/runs/r/tasks/each")
    page.get_by_role("button", name="Clear", exact=True).click()
    expect(dialog.get_by_role("button", name="Clear 3 tasks")).to_be_enabled()
    dialog.get_by_label("Past runs").check()
    expect(dialog).to_contain_text("each [0] in earlier")
    dialog.get_by_role("button", name="Clear 6 tasks").click()
    expect(page.locator(".toast")).to_have_text("Cleared 6 tasks.")


def test_why_shows_times_in_the_chosen_zone(shared, visit):
    shared.define("later", 'with DAG("later", schedule=None): EmptyOperator(task_id="work")')
    shared.trigger("later", logical_date="2099-01-01T00:00:00Z")
    window = visit(shared, "viewer", timezone_id="Asia/Seoul")
    window.context.add_init_script("""localStorage.slipstream = '{"zone": "local"}'""")
    steps = window.open("/dags/later/runs/r").locator(".why-steps")
    expect(steps).to_contain_text("2099-01-01 09:00:00 Asia/Seoul")


def test_why_leads_to_the_run_in_the_way_and_cancels_it(shared, visit):
    source = """
        with DAG("narrow", schedule=None, max_active_runs=1):
            wait = task(lambda run_id=None: run_id == "first" and gate("never"), task_id="wait")()
            wait >> EmptyOperator(task_id="after")
    """
    shared.define("narrow", source)
    shared.trigger("narrow", "first")
    until(lambda: shared.states("narrow", "first")["wait"] == "running")
    shared.trigger("narrow", "second")

    viewer = visit(shared, "viewer", viewport=PHONE)
    viewer.open("/dags/narrow/runs/second")
    expect(viewer.page.locator(".why-remedies")).to_contain_text("Ask an operator.")
    expect(viewer.page.locator(".why-command")).to_have_count(0)
    expect(viewer.page.get_by_role("button", name="Cancel run")).to_have_count(0)
    viewer.check()

    page = visit(shared, "operator").open("/dags/narrow/runs/second")
    expect(page.locator(".why-steps")).to_contain_text("max_active_runs=1")
    expect(page.get_by_role("link", name="Open wait")).to_have_attribute(
        "href", "/dags/narrow/runs/first/tasks/wait"
    )
    page.locator(".why-remedies").get_by_role("button", name="Cancel run").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("1 task will be marked as failed")
    expect(dialog).to_contain_text("1 task will be marked as skipped")
    assert shared.states("narrow", "first") == {"wait": "running", "after": None}
    dialog.get_by_role("button", name="Stop the run").click()
    expect(page.locator(".page-header .badge")).to_have_text("success")
    assert shared.states("narrow", "first") == {"wait": "failed", "after": "skipped"}

    page.goto("/dags/narrow/runs/first")
    expect(choose(page, "Mark as success")).to_contain_text("2 tasks will be marked as success")
    dialog.get_by_role("button", name="Mark the run as success").click()
    expect(page.locator(".page-header .badge")).to_have_text("success")


def test_unpausing_asks_only_when_it_would_start_something(shared, visit):
    source = """
        with DAG("behind", schedule="@yearly", start_date=datetime(2020, 1, 1), end_date=datetime(2022, 6, 1),
                 catchup=True, max_active_runs=2):
            EmptyOperator(task_id="work")
    """
    shared.define("behind", source)
    window = visit(shared, "operator")
    page = window.open("/dags/behind/runs")
    switch, dialog = page.get_by_role("switch"), page.get_by_role("dialog")
    page.get_by_role("button", name="Why is it not running?").click()
    dialog.get_by_role("button", name="Unpause").click()
    expect(dialog).to_contain_text("Unpausing starts 3 runs that the schedule has due, 2 at once")
    window.check()
    assert shared.dag("behind")["is_paused"]
    dialog.get_by_role("button", name="Unpause").click()
    expect(switch).to_be_checked()
    assert len(shared.finish_runs("behind", 3)) == 3

    switch.dblclick(delay=200)
    expect(switch).not_to_be_checked()
    assert shared.dag("behind")["is_paused"]
    viewer = visit(shared, "viewer").open("/dags/behind/runs")
    expect(viewer.locator(".page-header .tag")).to_have_text("paused")
    expect(viewer.get_by_role("switch")).to_have_count(0)
    switch.click()
    expect(viewer.locator(".page-header .tag")).to_have_text("active")


def test_a_backfill_is_previewed_and_then_followed_paused_and_cancelled(shared, visit):
    source = """
        with DAG("daily", schedule="@daily", start_date=datetime(2024, 1, 1), params={"size": 1}):
            task(lambda ds=None: gate(ds), task_id="work")() >> EmptyOperator(task_id="after")
    """
    shared.define("daily", source, "from airflow import DAG\nfrom slipstream import EmptyOperator, task\n")
    window = visit(shared, "operator")
    window.allow("status of 422")
    page = window.open("/dags/daily/backfills")
    page.get_by_role("button", name="Choose dates").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("From", exact=True).fill("2024-03-01")
    dialog.get_by_label("To", exact=True).fill("2024-02-01")
    expect(dialog.get_by_role("alert")).to_contain_text("before")
    dialog.get_by_label("To", exact=True).fill("2024-03-04")
    expect(dialog.get_by_role("row")).to_have_count(5)
    expect(dialog.get_by_role("columnheader")).to_contain_text(["Starts at", "Covers"])
    dialog.get_by_label("Runs at once").fill("1")
    dialog.get_by_label("Newest first").check()
    dialog.get_by_label("Only some tasks").check()
    dialog.get_by_label("work").check()
    dialog.get_by_label("With a conf").check()
    dialog.get_by_label("size").fill("7")
    expect(dialog.get_by_role("row").nth(1)).to_contain_text("2024-03-04")
    expect(dialog.get_by_role("button", name="Backfill 4 runs")).to_be_enabled()
    window.check()
    dialog.get_by_role("button", name="Backfill 4 runs").dblclick()

    row = page.locator(".backfill")
    expect(row).to_contain_text("0 of 4 runs succeeded, 1 running")
    row.get_by_role("button", name="Pause").click()
    expect(row.locator(".badge")).to_have_text("paused")
    shared.open_gate("2024-03-04")
    expect(row.locator(".backfill-progress")).to_have_text("1 of 4 runs succeeded")
    viewer = visit(shared, "viewer", viewport=PHONE)
    expect(viewer.open("/dags/daily/backfills").locator(".backfill")).to_contain_text("only work")
    expect(viewer.page.locator(".backfill button")).to_have_count(0)
    viewer.check()

    row.get_by_role("button", name="Resume").click()
    expect(row).to_contain_text("1 running")
    row.get_by_role("button", name="Cancel").click()
    expect(dialog).to_contain_text("2 runs will not start")
    dialog.get_by_role("button", name="Stop the backfill").click()
    expect(row.locator(".badge")).to_have_text("cancelled")
    shared.open_gate("2024-03-03")
    runs = shared.finish_runs("daily", 4)
    assert [run["state"] for run in runs] == ["failed", "failed", "success", "success"]
    assert [run["conf"] for run in runs] == [{"size": 7}] * 4
    assert shared.states("daily", runs[-1]["dag_run_id"]) == {"work": "success"}


def test_retry_offers_all_that_a_cancel_cut_short(shared, visit):
    source = """
        with DAG("branches", schedule=None):
            for side in "ab":
                task(gate, task_id=f"{side}1")("branches") >> EmptyOperator(task_id=f"{side}2")
    """
    shared.define("branches", source)
    shared.trigger("branches")
    until(lambda: list(shared.states("branches").values()).count("running") == 2)
    shared.call("POST", "/dags/branches/dagRuns/r/cancel")
    shared.open_gate("branches")
    window = visit(shared, "operator")
    page = window.open("/dags/branches/runs/r/tasks/a1")
    expect(choose(page, "Mark as success")).to_contain_text("cannot succeed without 2 other tasks")
    window.open("/dags/branches/runs/r").get_by_role("button", name="Retry").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("listitem")).to_contain_text(["a1", "a2", "b1", "b2"])
    dialog.get_by_label("All that was cut short").uncheck()
    expect(dialog).to_contain_text("cannot succeed without 2 other tasks")
    window.check()
    dialog.get_by_label("All that was cut short").check()
    dialog.get_by_role("button", name="Clear 4 tasks").click()
    expect(page.locator(".page-header .badge")).to_have_text("success")
    assert set(shared.states("branches").values()) == {"success"}


def test_a_backfill_applies_the_conf_that_its_form_shows_and_a_cancel_says_what_runs_anyway(shared, visit):
    source = """
        with DAG("envs", schedule="@daily", start_date=datetime(2024, 3, 1), end_date=datetime(2024, 3, 4),
                 catchup=True, params={"env": "dev"}):
            task(lambda params, ds: gate(f"envs-{ds}") or params["env"], task_id="work")()
    """
    shared.define("envs", source)
    shared.open_gate("envs-2024-03-01")
    order = {"dag_id": "envs", "from_date": "2024-03-01", "to_date": "2024-03-01"}
    shared.call("POST", "/backfills", order | {"dag_run_conf": {"env": "prod"}})
    (first,) = shared.finish_runs("envs", 1)
    page = visit(shared, "operator").open("/dags/envs/backfills")
    page.get_by_role("button", name="Backfill").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("From", exact=True).fill("2024-03-01")
    dialog.get_by_label("To", exact=True).fill("2024-03-05")
    dialog.get_by_label("Which runs").select_option("completed")
    dialog.get_by_label("Runs at once").fill("1")
    expect(dialog).to_contain_text("1 existing run will run with the conf of before")
    dialog.get_by_label("With a conf").check()
    expect(dialog).to_contain_text("This conf replaces that of 1 existing run")
    dialog.get_by_role("button", name="Backfill 5 runs").click()
    row = page.locator(".backfill").first
    expect(row).to_contain_text("1 of 5 runs succeeded, 1 running")
    assert shared.xcom("envs", "work", first["dag_run_id"]) == "dev"

    shared.set_paused("envs", False)
    row.get_by_role("button", name="Cancel").click()
    expect(dialog).to_contain_text("1 run will not start")
    expect(dialog).to_contain_text("The schedule will run 2 dates anyway")
    dialog.get_by_role("button", name="Stop the backfill").click()
    expect(row).to_contain_text("cancelled")
    shared.open_gate("envs-2024-03-02")
    expect(row).to_contain_text("2 of 5 runs succeeded, 2 left to the schedule, 1 did not start")


def test_retry_says_that_the_newest_code_does_not_load_until_it_does(shared, visit):
    define_chain(shared, "mending")
    assert shared.run("mending") == "failed"
    good = (shared.dags / "mending.py").read_text()
    shared.write("mending.py", good + "def fix(:")
    page = visit(shared, "operator").open("/dags/mending/runs/r")
    page.get_by_role("button", name="Retry").click()
    dialog = page.get_by_role("dialog")
    confirm = dialog.get_by_role("button", name="Clear 2 tasks")
    expect(dialog).to_contain_text(re.compile("mending.py does not load.*SyntaxError"))
    expect(confirm).to_be_disabled()
    dialog.get_by_label("Use the newest code").uncheck()
    expect(confirm).to_be_enabled()
    dialog.get_by_label("Use the newest code").check()
    expect(dialog).to_contain_text("does not load")
    shared.write("mending.py", good.replace("assert is_open", "is_open"))
    confirm.click()
    expect(page.locator(".page-header .badge")).to_have_text("success")
