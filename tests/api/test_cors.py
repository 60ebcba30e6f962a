"""What pages on other origins may ask and read."""

import pytest

from slipstream.core.origins import read_origin
from tests.support.server import Server
from tests.support.visitors import Visitor, basic, bearer

LISTED, UNLISTED = "https://shop.example", "https://shop.example:8443"
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "idempotency-key"}


@pytest.fixture(scope="module")
def listing(tmp_path_factory, new_database):
    with Server(tmp_path_factory.mktemp("cors"), new_database()) as made:
        yield made.start(SLIPSTREAM_CORS_ORIGINS="HTTPS://Shop.example:443/, http://localhost:3000")


def cors_headers(answer):
    return {name: value for name, value in answer.headers.items() if name.startswith("Access-Control-")}


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("HTTP://Example.com:80/", "http://example.com"),
        ("https://example.com:80", "https://example.com:80"),
        ("http://[0:0::1]:3000", "http://[::1]:3000"),
        ("capacitor://localhost", "capacitor://localhost"),
    ],
)
def test_an_origin_is_compared_as_browsers_send_it(written, sent):
    assert read_origin(written) == sent


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        *((text, "wildcard") for text in ("*", "https://*.example.com")),
        *((text, "not an origin") for text in ("null", "example.com", "localhost:3000", "file://")),
        *((f"https://{text}", "not an origin") for text in ("a.com/app", "me@a.com", "a.com:0", "a:65536")),
        ("https://한글.example", "xn--"),
    ],
)
def test_what_no_browser_would_send_is_refused(written, problem):
    with pytest.raises(ValueError, match=problem):
        read_origin(written)


def test_a_bad_origin_stops_the_start_and_is_named(server):
    ended = server.command("serve", "--port=0", f"--cors-origins={LISTED},example.com")
    assert ended.returncode == 2 and "--cors-origins" in ended.stderr and "'example.com'" in ended.stderr


def test_a_preflight_needs_no_login_and_allows_no_cookie(listing):
    answer = Visitor(listing.port, {"Origin": LISTED}).ask(
        "OPTIONS", "/api/v2/dags/d/dagRuns", None, PREFLIGHT
    )
    allowed = cors_headers(answer)
    assert answer.status == 204 and allowed["Access-Control-Allow-Origin"] == LISTED
    assert {"Authorization", "Idempotency-Key"} <= {*allowed["Access-Control-Allow-Headers"].split(", ")}
    assert "Access-Control-Allow-Credentials" not in allowed


def test_errors_can_be_read_too_and_only_by_a_listed_origin(listing):
    for status, path, token in [
        (200, "/api/v2/dags", listing.token),
        (401, "/api/v2/dags", "wrong"),
        (404, "/api/v2/no/such/route", listing.token),
        (422, "/api/v2/dags?limit=x", listing.token),
    ]:
        for origin in (LISTED, UNLISTED, "null", None):
            answer = Visitor(listing.port, bearer(token)).ask(
                "GET", path, None, origin and {"Origin": origin}
            )
            assert answer.status == status and "Origin" in answer.headers.get_all("Vary")
            if origin == LISTED:
                assert answer.headers["Access-Control-Allow-Origin"] == LISTED
                assert "ETag" in answer.headers["Access-Control-Expose-Headers"]
            else:
                assert not cors_headers(answer)


def test_other_preflights_fail_as_all_do_by_default(listing, shared):
    for port, origin in ((listing.port, UNLISTED), (shared.port, LISTED)):
        answer = Visitor(port, {"Origin": origin}).ask("OPTIONS", "/api/v2/dags", None, PREFLIGHT)
        assert answer.status == 405 and not cors_headers(answer)


def test_a_listed_origin_cannot_act_with_what_the_browser_remembers(listing):
    browser = Visitor(listing.port).log_in_as_browser("admin")
    page = {"Origin": LISTED, "Sec-Fetch-Site": "same-site"}
    assert browser.ask("POST", "/api/v2/pools", {"name": "p", "slots": 1}, page).status == 403
    assert browser.ask("POST", "/auth/logout", None, page).status == 403
    assert browser.try_password("admin", headers=page, path="/auth/login").status == 403
    assert browser.ask("GET", "/api/v2/events", None, page | {"Upgrade": "websocket"}).status == 403
    assert browser.ask("GET", "/api/v1/dags", None, page | basic("admin")).status == 403
