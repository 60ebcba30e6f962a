import json
from datetime import UTC, datetime, timedelta

from tests.cli.kit import Session, data, refusal, rows, succeeds
from tests.support.server import PASSWORD
from tests.support.visitors import Visitor, add_user, bearer


def test_airflows_command_lines_manage_a_user(shared):
    flags = ["--username=ada", "--firstname=Ada", "--lastname=Kim", "--role=Op", "--email=ada@example.com"]
    assert (
        succeeds(shared, "users", "create", *flags, "--password", PASSWORD) == "Created the operator ada.\n"
    )
    assert "ada operator Ada Kim ada@example.com" in rows(succeeds(shared, "users", "list"))
    assert json.loads(succeeds(shared, "users", "list", "-o", "json"))[0]["roles"] == ["Op"]
    assert data(shared, "users", "set-role", "-e", "ADA@example.com", "-r", "Viewer")["role"] == "viewer"
    password = data(shared, "users", "reset-password", "-u", "ada", "--use-random-password")["password"]
    assert Visitor(shared.port).log_in("ada", password).role() == "viewer"
    assert succeeds(shared, "users", "delete", "-u", "ada") == "Deleted ada.\n"
    assert refusal(shared.command("users", "delete", "-u", "ada")) == "there is no user 'ada'"
    assert "only admin" in refusal(shared.command("users", "set-role", "-u", "admin", "-r", "User"))


def test_a_password_comes_from_a_pipe_or_a_prompt(shared):
    create = ("users", "create", "-u", "piped", "-r", "viewer")
    assert "no password on standard input" in refusal(shared.command(*create))
    assert "at least 12" in refusal(shared.command(*create, input="short\n"))
    assert shared.command(*create, input="\ufeff spaces are kept \r\n").returncode == 0
    assert Visitor(shared.port).try_password("piped", " spaces are kept ").status == 201
    with Session(shared, "users", "reset-password", "-u", "piped") as session:
        session.answer("Password:", PASSWORD)
        session.answer("Repeat", PASSWORD)
        assert session.exit_code() == 0 and PASSWORD not in session.screen()
    assert Visitor(shared.port).try_password("piped").status == 201


def test_a_token_is_made_listed_and_revoked(shared):
    name = add_user(shared, "operator")
    token = succeeds(shared, "tokens", "create", "deploys", "-u", name, "-r", "viewer", "--expires", "90d")
    holder = Visitor(shared.port, bearer(token.strip()))
    assert holder.role() == "viewer"
    (made,) = data(shared, "tokens", "list", "-u", name)
    left = datetime.fromisoformat(made["expires_at"]) - datetime.now(UTC)
    assert timedelta(days=89) < left <= timedelta(days=90)
    assert f"{made['id']} deploys api {name} viewer" in " ".join(
        succeeds(shared, "tokens", "list", "--all").split()
    )
    succeeds(shared, "tokens", "revoke", str(made["id"]))
    assert holder.role() is None
    assert refusal(shared.command("tokens", "create", "n", "--expires", "soon")).startswith("--expires: ")


def test_a_username_and_password_log_in_as_that_user(shared, monkeypatch):
    name = add_user(shared, "viewer")
    monkeypatch.setenv("SLIPSTREAM_USERNAME", name)
    assert "SLIPSTREAM_PASSWORD" in refusal(shared.command("users", "list"))
    monkeypatch.setenv("SLIPSTREAM_PASSWORD", "wrong")
    assert "did not accept SLIPSTREAM_USERNAME" in refusal(shared.command("users", "list"))
    monkeypatch.setenv("SLIPSTREAM_PASSWORD", PASSWORD)
    assert refusal(shared.command("users", "list")) == "this needs the role admin, and this login has viewer"
    done = shared.command("tokens", "create", "n", "--json", f"--server-url=http://127.0.0.1:{shared.port}")
    assert json.loads(done.stdout)["username"] == name
