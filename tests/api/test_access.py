"""Users, tokens, cookies and the limits on guessing."""

import asyncio
import hashlib
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest

from tests.support.server import PASSWORD, until
from tests.support.visitors import Visitor, add_user, basic, bearer

OTHER_PASSWORD = "another long password"
V1 = "/api/v1/dags"


def audit(server, subject):
    rows = server.sql(
        "SELECT actor, state FROM event WHERE detail::jsonb ->> 'subject' LIKE $1 ORDER BY id", subject
    )
    return [tuple(row) for row in rows]


def problem(answer):
    assert answer.status == 422, answer.body
    return answer.body["detail"][0]["msg"]


def in_hours(hours):
    return (datetime.now(UTC) + timedelta(hours=hours)).isoformat()


def test_a_users_life_takes_effect_at_once_and_is_in_the_audit_log(shared):
    name = add_user(shared, "operator", "김민아")
    path = "/users/%EA%B9%80%EB%AF%BC%EC%95%84"
    script, browser = Visitor(shared.port).log_in(name), Visitor(shared.port).log_in_as_browser(name)
    service, _ = script.make_token()
    everybody = (script, browser, service)
    assert browser.ask("GET", "/api/v2/me").body == {"username": name, "role": "operator"}
    assert shared.get(path)["last_login_at"]
    shared.call("PATCH", path, {"role": "viewer"})
    assert [each.role() for each in everybody] == ["viewer"] * 3
    shared.call("PATCH", path, {"role": "admin"})
    assert [each.role() for each in everybody] == ["admin", "admin", "operator"]
    shared.call("PATCH", path, {"password": OTHER_PASSWORD})
    assert [each.role() for each in everybody] == [None] * 3
    assert script.try_password(name).status == 401
    script.log_in(name, OTHER_PASSWORD)
    shared.call("DELETE", path, status=204)
    assert script.role() is None
    shared.call("GET", path, status=404)
    assert audit(shared, name) == [
        *[("admin", "created"), ("admin", "made_operator"), (name, "logged_in"), (name, "logged_in")],
        *[("admin", "made_viewer"), ("admin", "made_admin"), ("admin", "password_reset")],
        *[("anonymous", "login_failed"), (name, "logged_in"), ("admin", "deleted")],
    ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"password": "eleven char"}, "at least 12"),
        *(({"username": name}, "reserved") for name in ("scheduler", "Scheduler", "anonymous")),
        *(({"username": name}, "letters") for name in ("", "a:b", "a b", "..", "a\n", "x" * 101)),
        ({"role": "root"}, "role"),
    ],
)
def test_a_bad_user_is_refused(shared, fields, cause):
    body = {"username": "fine", "password": PASSWORD, "role": "viewer"} | fields
    assert cause in problem(shared.request("POST", "/api/v2/users", body))


def test_a_name_is_taken_in_any_case(shared):
    shared.call("POST", "/users", {"username": "ADMIN", "password": PASSWORD, "role": "viewer"}, 409)


def test_changing_ones_password_ends_ones_other_logins(shared):
    name = add_user(shared, "viewer")
    here, elsewhere = Visitor(shared.port).log_in(name), Visitor(shared.port).log_in_as_browser(name)
    service, _ = here.make_token()

    def change(current, new):
        return here.ask("PUT", "/api/v2/me/password", {"current_password": current, "new_password": new})

    assert problem(change("a wrong password", OTHER_PASSWORD)) == "current_password: it is wrong"
    assert "at least 12" in problem(change(PASSWORD, "short"))
    assert change(PASSWORD, OTHER_PASSWORD).status == 204
    assert [each.role() for each in (here, elsewhere, service)] == ["viewer", None, "viewer"]
    assert [here.try_password(name, each).status for each in (PASSWORD, OTHER_PASSWORD)] == [401, 201]
    assert (name, "password_changed") in audit(shared, name)


def test_a_token_is_shown_once_and_is_its_owners_and_the_admins_to_revoke(shared):
    name = add_user(shared, "operator")
    owner, other = (
        Visitor(shared.port).log_in(name),
        Visitor(shared.port).log_in(add_user(shared, "operator")),
    )
    (first, made), (second, second_made) = owner.make_token(name="one"), owner.make_token(name="two")
    assert first.role() == "operator"
    listed = owner.ask("GET", "/api/v2/tokens?kind=api").body["tokens"]
    assert [(each["name"], bool(each["last_used_at"])) for each in listed] == [("one", True), ("two", False)]
    assert shared.get(f"/tokens?kind=api&username={name}")["tokens"] == listed
    stored = str([dict(row) for table in ("token", "event") for row in shared.sql(f"SELECT * FROM {table}")])
    assert made["token"] not in str(listed) + stored + shared.output.read_text()

    assert [each["kind"] for each in other.ask("GET", "/api/v2/tokens").body["tokens"]] == ["login"]
    assert other.ask("GET", f"/api/v2/tokens?username={name}").status == 403
    assert other.ask("POST", "/api/v2/tokens", {"name": "n", "username": name}).status == 403
    assert other.ask("DELETE", f"/api/v2/tokens/{made['id']}").status == 404

    assert owner.ask("DELETE", f"/api/v2/tokens/{made['id']}").status == 204
    assert (first.role(), second.role()) == (None, "operator")
    shared.call("DELETE", f"/tokens/{second_made['id']}", status=204)
    assert second.role() is None
    assert audit(shared, f"%: two ({name})") == [(name, "created"), ("admin", "revoked")]


def test_a_token_leads_to_no_stronger_one(shared):
    owner = Visitor(shared.port).log_in(add_user(shared, "operator"))
    _, strong = owner.make_token()
    weak, made = owner.make_token(role="viewer", expires_at=in_hours(48))
    assert "above operator" in problem(owner.ask("POST", "/api/v2/tokens", {"name": "n", "role": "admin"}))
    for fields, cause in [
        ({"role": "operator"}, "above viewer"),
        ({"expires_at": in_hours(49)}, "ends before"),
        ({"expires_at": in_hours(-1)}, "in the past"),
        ({"expires_at": "9999-12-31T23:59:59.999999Z"}, "100 years"),
    ]:
        assert cause in problem(weak.ask("POST", "/api/v2/tokens", {"name": "n", **fields}))
    _, child = weak.make_token()
    assert (child["role"], child["expires_at"]) == ("viewer", made["expires_at"])
    seen = weak.ask("GET", "/api/v2/tokens?role_lte=admin").body["tokens"]
    assert [each["id"] for each in seen] == [made["id"], child["id"]]
    assert weak.ask("DELETE", f"/api/v2/tokens/{strong['id']}").status == 404
    shared.sql("UPDATE token SET expires_at = now() WHERE id = $1", made["id"])
    assert weak.role() is None


def test_the_number_of_tokens_is_limited(shared):
    name = add_user(shared, "viewer")
    shared.sql(
        """
        INSERT INTO token (digest, account, kind, role)
        SELECT sha256(n::text::bytea), $1, 'api', 'viewer' FROM generate_series(1, 999) n
        """,
        name,
    )
    for status in (201, 409):
        shared.call("POST", "/tokens", {"name": "n", "username": name}, status)


@pytest.mark.parametrize("ending", ["revoked", "expired", "demoted", "deleted"])
async def test_a_websocket_ends_with_its_login_and_no_other_does(shared, ending):
    name = add_user(shared, "operator")
    token = shared.call("POST", "/tokens", {"name": "n", "username": name}, 201)
    end = {
        "revoked": lambda: shared.call("DELETE", f"/tokens/{token['id']}", status=204),
        "expired": lambda: shared.sql("UPDATE token SET expires_at = now() WHERE id = $1", token["id"]),
        "demoted": lambda: shared.call("PATCH", f"/users/{name}", {"role": "viewer"}),
        "deleted": lambda: shared.call("DELETE", f"/users/{name}", status=204),
    }[ending]
    url = f"http://127.0.0.1:{shared.port}/api/v2/events"
    async with (
        aiohttp.ClientSession() as client,
        client.ws_connect(url, headers=bearer(token["token"])) as doomed,
        client.ws_connect(url, headers=bearer(shared.token), autoping=False) as spared,
        asyncio.timeout(30),
    ):
        await asyncio.to_thread(end)
        assert (await doomed.receive()).type is aiohttp.WSMsgType.CLOSE
        await spared.ping()
        assert (await spared.receive()).type is aiohttp.WSMsgType.PONG


def test_a_session_is_a_guarded_cookie_that_logging_out_ends(shared):
    name, browser = add_user(shared, "viewer"), Visitor(shared.port)
    answer = browser.try_password(name, path="/auth/login")
    assert answer.body == {"username": name, "role": "viewer"}
    cookie = answer.cookies["slipstream_session"]
    assert [cookie[key] for key in ("httponly", "samesite", "path", "secure")] == [True, "Lax", "/", ""]
    browser.headers = {"Cookie": f"slipstream_session={cookie.value}", "Sec-Fetch-Site": "same-origin"}
    assert browser.role() == "viewer"
    for _ in range(2):
        assert browser.ask("POST", "/auth/logout").cookies["slipstream_session"]["max-age"] == "0"
        assert browser.role() is None
    assert audit(shared, name)[-2:] == [(name, "logged_in"), (name, "logged_out")]


def test_the_homes_token_is_not_ended_by_logging_out(shared):
    assert shared.request("POST", "/auth/logout").status == 204
    assert shared.get("/me") == {"username": "admin", "role": "admin"}


FOREIGN = [
    {"Origin": "https://other.example"},
    {"Origin": "http://127.0.0.1:1"},
    {"Origin": "null"},
    {"Sec-Fetch-Site": "cross-site"},
    {"Sec-Fetch-Site": "same-site"},
]


def test_other_sites_cannot_act_through_a_browser(shared):
    name = add_user(shared, "viewer")
    browser = Visitor(shared.port).log_in_as_browser(name)
    for headers in FOREIGN:
        assert browser.ask("POST", "/api/v2/tokens", {"name": "n"}, headers).status == 403
        assert browser.ask("POST", "/auth/logout", None, headers).status == 403
        assert Visitor(shared.port).try_password(name, headers=headers, path="/auth/login").status == 403
        assert browser.ask("GET", "/api/v2/me", None, headers).status == 200  # as when a link is followed
    assert browser.ask("POST", "/api/v2/tokens", {"name": "n"}).status == 403
    for headers in ({"Origin": f"http://127.0.0.1:{shared.port}"}, {"Sec-Fetch-Site": "same-origin"}):
        assert browser.ask("POST", "/api/v2/tokens", {"name": "n"}, headers).status == 201


async def test_other_sites_cannot_open_a_websocket(shared):
    site = f"http://127.0.0.1:{shared.port}"
    for login in (Visitor(shared.port).log_in_as_browser("admin").headers, bearer(shared.token)):
        async with aiohttp.ClientSession(headers=login) as client:
            async with client.ws_connect(f"{site}/api/v2/events", origin=site) as socket:
                assert not socket.closed
            with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
                await client.ws_connect(f"{site}/api/v2/events", origin="http://127.0.0.1:1")


@pytest.mark.parametrize("path", ["/api/v2/dags", "/api/v2/nothing", "/api/v2/users/nobody", "/health"])
def test_answers_are_not_cached_sniffed_or_framed(shared, path):
    for login in ({}, bearer(shared.token)):
        headers = Visitor(shared.port, login).ask("GET", path).headers
        names = ("Cache-Control", "X-Content-Type-Options", "X-Frame-Options")
        assert [headers[name] for name in names] == ["no-store", "nosniff", "DENY"]


def test_basic_login_is_for_the_old_api_and_hashes_once(shared):
    name = add_user(shared, "viewer", password="pässword: with a colon")
    script = Visitor(shared.port, basic(name, "pässword: with a colon"))
    with ThreadPoolExecutor(20) as threads:
        assert set(threads.map(lambda _: script.ask("GET", V1).status, range(40))) == {200}
    assert script.ask("GET", V1, None, basic(name, "pässword: with a colon", "latin-1")).status == 200
    assert audit(shared, name).count((name, "logged_in")) == 1
    assert script.role() is None
    assert [script.ask("GET", V1, None, headers).status for headers in FOREIGN] == [403] * len(FOREIGN)
    for wrong in (basic(name), basic("a\0b"), {"Authorization": "Basic ü"}, {"Authorization": "Basic"}):
        assert script.ask("GET", V1, None, wrong).headers["WWW-Authenticate"].startswith("Basic ")
    shared.call("PATCH", f"/users/{name}", {"password": OTHER_PASSWORD})
    assert script.ask("GET", V1).status == 401
    assert script.ask("GET", V1, None, basic(name, OTHER_PASSWORD)).status == 200


def test_guessing_is_stopped_and_the_user_is_not(shared):
    name, stranger = add_user(shared, "viewer"), Visitor(shared.port)
    browser = Visitor(shared.port, address=stranger.address).log_in_as_browser(name)
    assert Visitor(shared.port, basic(name)).ask("GET", V1).status == 200

    def guess(number):
        hearsay = {"X-Forwarded-For": f"192.0.2.{number}"}
        if number % 2:
            return stranger.ask("GET", V1, None, basic(name, f"guess {number}") | hearsay).status
        return stranger.try_password(name, f"guess {number}", hearsay).status

    with ThreadPoolExecutor(30) as threads:
        assert sorted(threads.map(guess, range(30))) == [401] * 10 + [429] * 20
    for answer in (stranger.try_password(name), stranger.ask("GET", V1, None, basic(name))):
        assert answer.status == 429 and 0 < int(answer.headers["Retry-After"]) <= 30
    assert stranger.try_password(name, headers={"Cookie": "slipstream_browser=made-up"}).status == 429
    assert browser.try_password(name, path="/auth/login").status == 200
    assert Visitor(shared.port).try_password(name).status == 201


def cheapen_password(server, name):
    """So that a hundred guesses take no time."""
    key = hashlib.scrypt(PASSWORD.encode(), salt=b"\0", n=2, r=1, p=1).hex()
    server.sql("UPDATE account SET password_hash = $2 WHERE name = $1", name, f"scrypt$2$1$1$00${key}")


def test_guessing_from_many_addresses_shuts_out_only_new_ones(shared):
    name = add_user(shared, "viewer")
    cheapen_password(shared, name)
    regular = Visitor(shared.port).log_in(name)
    statuses = [Visitor(shared.port).try_password(name, "a guess").status for _ in range(130)]
    assert set(statuses[:100]) == {401} and 429 in statuses[100:]
    assert regular.try_password(name).status == 201
    assert audit(shared, name).count(("anonymous", "login_failed")) == 10


def test_one_address_cannot_try_a_password_on_everybody(shared):
    stranger = Visitor(shared.port)
    names = [add_user(shared, "viewer") for _ in range(7)]
    for name in names:
        cheapen_password(shared, name)
    statuses = [stranger.try_password(name, "a guess").status for name in names * 9]
    assert set(statuses[:50]) == {401} and 429 in statuses[50:]


def test_what_was_typed_as_an_unknown_name_is_not_recorded(shared):
    assert Visitor(shared.port).try_password("my real password").status == 401
    assert audit(shared, "(no such user)") and not audit(shared, "%real%")
    assert "my real password" not in shared.output.read_text()


def test_an_anonymous_client_cannot_make_the_server_hold_a_large_login(shared):
    assert Visitor(shared.port).try_password("admin", "x" * 70_000).status == 413


def test_admins_who_remove_each_other_leave_one_and_the_home_keeps_its_access(server):
    server.start(SLIPSTREAM_ADMIN_PASSWORD="")
    server.call("DELETE", "/users/admin", status=409)
    server.call("PATCH", "/users/admin", {"role": "viewer", "password": OTHER_PASSWORD}, 409)
    assert Visitor(server.port).try_password("admin", OTHER_PASSWORD).status == 401
    names = [add_user(server, "admin") for _ in range(4)]
    server.call("DELETE", "/users/admin", status=204)
    with ThreadPoolExecutor(4) as threads:
        answers = threads.map(lambda name: server.request("DELETE", f"/api/v2/users/{name}").status, names)
        assert sorted(answers) == [204, 204, 204, 409]

    (home,) = server.get("/tokens?kind=home")["tokens"]
    server.call("DELETE", f"/tokens/{home['id']}", status=204)
    server.call("GET", "/me", status=401)
    until(lambda: server.command("users", "list").returncode == 0)

    server.stop(signal.SIGKILL)
    assert server.start(SLIPSTREAM_ADMIN_PASSWORD="").get("/users")["total_entries"] == 1
    server.stop(signal.SIGKILL)
    assert Visitor(server.start().port).log_in("admin").role() == "admin"
