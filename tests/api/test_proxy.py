"""Behind a proxy, under a path prefix."""

import aiohttp
import pytest

from tests.support.proxy import proxy
from tests.support.server import PASSWORD, Server, free_port
from tests.support.visitors import Visitor, add_user

PREFIX = "/team/slipstream"


@pytest.fixture(scope="module")
def behind(tmp_path_factory, new_database):
    with Server(tmp_path_factory.mktemp("behind"), new_database()) as server:
        yield server.start(
            f"--base-url=http://pipelines.example{PREFIX}/", "--trusted-proxies=127.0.0.1, ::1"
        )


@pytest.fixture(params=["", PREFIX], ids=["keeps the prefix", "strips it"])
def front(request, behind):
    """The port of a proxy that says that it was reached by https."""
    with proxy(port := free_port(), behind.port, strip=request.param, scheme="https"):
        yield port


async def test_a_browser_logs_in_acts_and_listens(front):
    browser, site = Visitor(front, prefix=PREFIX), f"https://127.0.0.1:{front}"
    cookie = browser.try_password("admin", path="/auth/login").cookies["slipstream_session"]
    assert (cookie["path"], cookie["secure"]) == (PREFIX, True)
    browser.headers["Cookie"] = f"slipstream_session={cookie.value}"
    origins = {site: 201, "http://pipelines.example": 201, f"http://127.0.0.1:{front}": 403}
    for origin, status in origins.items():
        assert browser.ask("POST", "/api/v2/tokens", {"name": "n"}, {"Origin": origin}).status == status
    async with (
        aiohttp.ClientSession(headers=browser.headers) as client,
        client.ws_connect(
            f"ws://127.0.0.1:{front}{PREFIX}/api/v2/events", origin=site, autoping=False
        ) as socket,
    ):
        await socket.ping()
        assert (await socket.receive()).type is aiohttp.WSMsgType.PONG


def test_links_and_redirects_carry_the_prefix(behind, front):
    visitor = Visitor(front, prefix=PREFIX)
    assert f"POST {PREFIX}/auth/token" in visitor.ask("GET", "/api/v2/dags").body["detail"]
    assert visitor.ask("GET", "/").body["log_in"] == f"{PREFIX}/auth/token"
    assert Visitor(behind.port).ask("GET", f"{PREFIX}?a=b").headers["Location"] == f"{PREFIX}/?a=b"


def test_the_commands_work_through_it_and_beside_it(behind, front, monkeypatch):
    assert behind.command("users", "list").returncode == 0
    monkeypatch.setenv("SLIPSTREAM_ADMIN_PASSWORD", PASSWORD)
    done = behind.command("users", "list", f"--server-url=http://127.0.0.1:{front}{PREFIX}/")
    assert "admin" in done.stdout, done.stderr


def test_its_clients_are_told_apart_and_cannot_pose_as_others(behind, front):
    name, stranger = add_user(behind, "viewer"), Visitor(front, prefix=PREFIX)
    guesses = [stranger.try_password(name, "?", {"X-Forwarded-For": f"192.0.2.{n}"}) for n in range(11)]
    assert [guess.status for guess in guesses] == [401] * 10 + [429]
    assert Visitor(front, prefix=PREFIX).try_password(name).status == 201


def test_forwarded_headers_count_only_from_a_trusted_peer(behind):
    said = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "other.example"}
    for address, is_trusted in (("127.0.0.1", True), ("127.0.0.2", False)):
        peer = Visitor(behind.port, said, address)
        cookie = peer.try_password("admin", path="/auth/login").cookies["slipstream_session"]
        assert bool(cookie["secure"]) is is_trusted
        answer = peer.ask("POST", "/auth/logout", None, {"Origin": "https://other.example"})
        assert answer.status == (204 if is_trusted else 403)


def test_an_ipv6_site_is_one_source_however_it_is_written(behind):
    name, peer = add_user(behind, "viewer"), Visitor(behind.port, address="127.0.0.1")

    def guess(address):
        return peer.try_password(name, "?", {"X-Forwarded-For": f"{address}, [::1]:80"}).status

    assert [guess(f"2001:db8:0:{n}::1") for n in range(10)] == [401] * 10
    assert [guess(each) for each in ("[2001:DB8::7]:443", "2001:db8:1::1", "unknown")] == [429, 401, 401]


@pytest.mark.parametrize(
    "flag",
    [
        "--base-url=example.com",
        "--base-url=http://a/{b}",
        "--base-url=http://a/../b",
        "--trusted-proxies=nginx",
    ],
)
def test_a_malformed_setting_is_refused(behind, flag):
    done = behind.command("serve", flag, "--port=0", f"--dags={behind.dags}", timeout=30)
    assert done.returncode == 2 and "write it like" in done.stderr
