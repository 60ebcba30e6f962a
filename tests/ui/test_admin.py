"""Variables, connections, pools, users, tokens and the audit log."""

import json

from playwright.sync_api import expect

from tests.support.receiver import Answer, Receiver
from tests.support.server import PASSWORD
from tests.ui.kit import MARKUP, PHONE


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def submit(page, button, **fields):
    dialog = page.get_by_role("dialog")
    for label, value in fields.items():
        dialog.get_by_label(label.replace("_", " "), exact=True).fill(value)
    press(dialog, button)


def save(page, button, **fields):
    submit(page, button, **fields)
    expect(page.get_by_role("dialog")).to_have_count(0)


def exported(server, kind, key):
    return server.call("POST", f"/exports/{kind}", {"keys": [key]})[kind][0]


def test_a_variable_is_added_edited_with_its_secret_kept_and_deleted(visit, shared):
    admin = visit(shared)
    page = admin.open("/variables")
    press(page, "Add a variable")
    save(page, "Add", Key=MARKUP, Value='{"password": "made-up-secret", "rows": 1}', Description=MARKUP)
    expect(page.get_by_role("row").filter(has_text=MARKUP)).to_contain_text('"password": "***"')
    press(page, f"Edit {MARKUP}")
    expect(page.get_by_label("Value", exact=True)).to_have_value('{"password": "made-up-secret", "rows": 1}')
    assert shared.get("/eventLogs?event=variable_exported")["total_entries"] == 1
    save(page, "Save", Value='{"password": "***", "rows": 2}')
    stored = exported(shared, "variables", MARKUP)
    assert json.loads(stored["value"]) == {"password": "made-up-secret", "rows": 2}

    admin.allow("status of 409")
    press(page, "Add a variable")
    submit(page, "Add", Key=MARKUP, Value="typed with care")
    expect(page.get_by_role("alert")).to_contain_text("already")
    expect(page.get_by_label("Value")).to_have_value("typed with care")
    admin.check()
    save(page, "Cancel")

    press(page, f"Delete {MARKUP}")
    save(page, "Delete")
    expect(page.get_by_text("No variables.")).to_be_visible()


def test_a_former_secret_is_forgotten(visit, shared):
    shared.call("POST", "/variables", {"key": "token_type", "value": "production"}, 201)
    page = visit(shared).open("/variables")
    press(page, "Forget a secret")
    submit(page, "Forget", Value="production")
    expect(page.get_by_role("alert")).to_contain_text("stays masked")
    shared.call("DELETE", "/variables/token_type", status=204)
    save(page, "Forget")
    expect(page.get_by_text("no longer masked")).to_be_visible()


def test_a_hidden_variable_offers_no_stars_to_edit_and_odd_keys_reach_no_other_route(visit, shared):
    secret = "a/b%2F+#? 한글 token"
    for key in (secret, ".."):
        shared.call("POST", "/variables", {"key": key, "value": "made-up-token"}, 201)
    page = visit(shared).open("/variables")
    press(page, f"Edit {secret}")
    expect(page.get_by_label("Value")).to_have_value("")
    press(page, "Reveal")
    expect(page.get_by_label("Value")).to_have_value("made-up-token")
    save(page, "Save", Description="For the shop")
    stored = exported(shared, "variables", secret)
    assert (stored["value"], stored["description"]) == ("made-up-token", "For the shop")
    press(page, "Delete ..")
    submit(page, "Delete")
    expect(page.get_by_role("alert")).to_contain_text("use the command line")
    assert shared.command("variables", "delete", "..").returncode == 0
    save(page, "Cancel")
    press(page, f"Delete {secret}")
    save(page, "Delete")
    expect(page.get_by_text("No variables.")).to_be_visible()


def test_a_connection_is_tested_and_keeps_its_password_until_told_otherwise(visit, shared):
    admin = visit(shared, viewport=PHONE)
    page = admin.open("/connections")
    press(page, "Add a connection")
    extra = json.dumps({"path": str(shared.scratch / "absent")})
    submit(page, "Test", Connection_id="files", Type="fs", Password="made-up-password", Extra=extra)
    expect(page.get_by_role("alert")).to_contain_text("absent")
    submit(page, "Test", Extra=json.dumps({"path": str(shared.scratch)}), Login=MARKUP, Schema=MARKUP)
    expect(page.get_by_role("dialog").get_by_role("img", name="success")).to_be_visible()
    admin.check()
    save(page, "Add")

    press(page, "Edit files")
    save(page, "Save", Description=MARKUP)
    expect(page.locator("tbody")).to_contain_text(f"{MARKUP}{MARKUP}")
    assert exported(shared, "connections", "files")["password"] == "made-up-password"
    press(page, "Edit files")
    page.get_by_label("Keep the stored password").uncheck()
    save(page, "Save")
    assert exported(shared, "connections", "files")["password"] is None


def test_a_pool_shows_its_use_live_and_leads_to_its_tasks(visit, shared):
    operator = visit(shared, "operator")
    page = operator.open("/pools")
    press(page, "Add a pool")
    save(page, "Add", Name="narrow", Slots="1", Description=MARKUP)
    shared.define(
        "pooled",
        """
        with DAG("pooled"):
            for name in ("first", "second"):
                PythonOperator(task_id=name, python_callable=gate, op_args=["pool"], pool="narrow")
        """,
    )
    shared.trigger("pooled")
    expect(page.get_by_role("row", name="narrow")).to_contain_text("1 of 1full1 slot")
    page.get_by_role("link", name="narrow").click()
    expect(page.locator("tbody tr")).to_contain_text(["running"])
    operator.check()
    page.get_by_role("link", name="Waiting").click()
    expect(page.locator("tbody tr")).to_contain_text(["scheduled"])
    shared.open_gate("pool")
    expect(page.get_by_text("No task waits for a slot.")).to_be_visible()


def test_a_user_is_added_promoted_reset_and_deleted(visit, shared):
    def logs_in(password):
        return shared.request("POST", "/auth/token", {"username": "mina", "password": password}).status == 201

    admin = visit(shared)
    page = admin.open("/users")
    press(page, "Add a user")
    save(page, "Add", Username="mina", Password=PASSWORD, First_name=MARKUP, Email=MARKUP)
    press(page, "Edit mina")
    page.get_by_label("Role").select_option("operator")
    save(page, "Save", New_password="another long password")
    expect(page.get_by_role("row", name="mina")).to_contain_text(f"operator{MARKUP}")
    assert logs_in("another long password") and not logs_in(PASSWORD)
    admin.check()
    press(page, "Delete mina")
    save(page, "Delete")
    expect(page.get_by_role("row", name="mina")).to_have_count(0)


def test_a_viewer_has_only_pools_and_their_own_tokens_and_password(visit, shared):
    viewer = visit(shared, "viewer", permissions=["clipboard-read", "clipboard-write"])
    page = viewer.open("/connections")
    expect(page.get_by_text("This page needs the admin role.")).to_be_visible()
    tabs = page.get_by_role("navigation", name="Admin pages").get_by_role("link")
    expect(tabs).to_have_text(["Pools", "Tokens"])
    tabs.first.click()
    expect(page.get_by_role("link", name="default_pool")).to_be_visible()
    expect(page.locator("main button")).to_have_count(0)

    tabs.last.click()
    press(page, "Create a token")
    submit(page, "Create", Name=MARKUP)
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    bearer = {"Authorization": "Bearer " + page.evaluate("navigator.clipboard.readText()")}
    assert shared.request("GET", "/api/v2/me", headers=bearer).body["username"] == "viewer"
    viewer.check()
    save(page, "Close")
    press(page, f"Revoke {MARKUP}")
    save(page, "Revoke")
    expect(page.get_by_text("No tokens.")).to_be_visible()
    assert shared.request("GET", "/api/v2/me", headers=bearer).status == 401

    new = "a password of my own"
    press(page, "Change password")
    submit(page, "Change it", Current_password=PASSWORD, New_password=new, New_password_again=new + "!")
    expect(page.locator("input:invalid")).to_have_attribute("name", "again")
    save(page, "Change it", New_password_again=new)
    assert shared.request("POST", "/auth/token", {"username": "viewer", "password": new}).status == 201


def test_the_audit_log_is_live_in_words_filtered_and_paged(visit, shared):
    shared.define("audited", 'with DAG("audited"):\n    EmptyOperator(task_id="only")')
    admin = visit(shared)
    page = admin.open("/audit?dag=audited")
    entries = page.locator(".admin-entry")
    shared.run("audited", "by-hand")
    expect(entries).to_have_text(["Triggered the run by-hand in audited"])
    page.get_by_role("link", name="Everything").click()
    expect(entries.first).to_have_text("The run by-hand succeeded in audited")
    entries.get_by_role("link", name="only").first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("only")

    entities = [{"key": f"{MARKUP} {number:02}", "value": ""} for number in range(60)]
    shared.call("PATCH", "/variables", {"actions": [{"action": "create", "entities": entities}]})
    admin.open("/audit")
    page.get_by_label("Kind of change").select_option("Variables")
    expect(entries.first).to_have_text(f"Created the variable {MARKUP} 59")
    admin.check()
    page.get_by_role("link", name="Older").click()
    expect(entries.first).to_have_text(f"Created the variable {MARKUP} 09")
    page.go_back()
    entries.first.get_by_role("link").click()
    expect(page.locator("tbody .strong")).to_have_text([f"{MARKUP} 59"])
    page.get_by_label("Search variables").fill("")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody .strong").first).to_have_text(f"{MARKUP} 50")


def test_a_webhook_is_added_followed_redelivered_and_deleted(visit, shared):
    shared.define("hooked", "with DAG('hooked'): EmptyOperator(task_id='t')")
    admin = visit(shared)
    page = admin.open("/webhooks")
    with Receiver(lambda request: Answer(503, {"Retry-After": "0"}, MARKUP.encode())) as receiver:
        press(page, "Add a webhook")
        page.get_by_label("Success").check()
        admin.check()
        submit(page, "Add", URL=receiver.url + "?sig=abcd", DAG="hooked", Description=MARKUP)
        secret = page.get_by_label("Secret", exact=True).input_value()
        save(page, "Close")
        shared.run("hooked")
        assert receiver.wait_for(1)[0].verified(secret)

        page.get_by_role("link", name=receiver.url + "?sig=***").click()
        expect(page.get_by_role("row").filter(has_text="503")).to_contain_text("pending")
        admin.check()
        press(page, "Details of delivery 1")
        expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
        receiver.answer = lambda request: Answer()
        save(page, "Redeliver")
        expect(page.get_by_role("row").filter(has_text="200").last).to_contain_text("success")

        press(page, "Edit webhook 1")
        page.get_by_label("Enabled").uncheck()
        save(page, "Save", DAG="")
        expect(page.get_by_text("Admin disabled it")).to_be_visible()
        changed = shared.get("/webhooks/1")
        assert (changed["dag_id"], changed["states"], changed["description"]) == (None, ["success"], MARKUP)
        press(page, "Delete webhook 1")
        save(page, "Delete")
        expect(page.get_by_text("No webhooks.")).to_be_visible()
