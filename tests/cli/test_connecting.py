import contextlib
import http.server
import os
import subprocess
import sys
import threading

import pytest

from tests.cli.kit import refusal
from tests.support.server import PASSWORD, SLIPSTREAM, free_port


def slipstream(*arguments, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SLIPSTREAM_")}
    environment = inherited | {name: str(value) for name, value in variables.items()}
    return subprocess.run([SLIPSTREAM, *arguments], env=environment, capture_output=True, text=True)


@contextlib.contextmanager
def other_site(status, **headers):
    """Yields its URL, and the requests that it gets."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"<html>")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as site:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{site.server_port}", requests
        finally:
            site.shutdown()


def test_elsewhere_a_token_or_the_password_logs_in(shared, tmp_path):
    elsewhere = {"SLIPSTREAM_HOME": tmp_path, "SLIPSTREAM_SERVER_URL": f"http://127.0.0.1:{shared.port}/"}
    for variable, secret in (("SLIPSTREAM_TOKEN", shared.token), ("SLIPSTREAM_ADMIN_PASSWORD", PASSWORD)):
        assert slipstream("dags", "list", **elsewhere, **{variable: secret}).stdout == "There are no DAGs.\n"
        wrong = slipstream("dags", "list", **elsewhere, **{variable: "wrong"})
        assert refusal(wrong) == f"the server did not accept {variable}"


def test_an_expired_login_is_renewed(shared, tmp_path, monkeypatch):
    from slipstream.cli.support.client import Client

    monkeypatch.setenv("SLIPSTREAM_ADMIN_PASSWORD", PASSWORD)
    client = Client(tmp_path, f"http://127.0.0.1:{shared.port}", {})
    client.get("/dags")
    assert shared.sql("DELETE FROM token WHERE expires_at < now() + interval '2 days' RETURNING true")
    assert client.get("/dags")["total_entries"] == 0


def test_the_local_token_is_not_sent_to_another_url(shared):
    with other_site(200) as (url, requests):
        assert "set SLIPSTREAM_TOKEN or" in refusal(shared.command("dags", "list", "--server-url", url))
    assert requests == []


def test_a_redirect_is_reported_and_not_followed():
    with other_site(200) as (target, requests), other_site(302, Location=target) as (url, _):
        done = slipstream("dags", "list", "--server-url", url, SLIPSTREAM_TOKEN="t")
    assert f"302 Found, which points to {target}" in refusal(done)
    assert requests == []


def test_another_kind_of_site_is_named_as_such():
    with other_site(200) as (url, _):
        done = slipstream("dags", "list", "--server-url", url, SLIPSTREAM_TOKEN="t")
    assert "gave no answer of Slipstream's" in refusal(done)


def test_loopback_is_never_reached_through_a_proxy(shared):
    with other_site(502) as (proxy, requests):
        for flag in (f"--home={shared.home}", f"--server-url=http://localhost:{shared.port}"):
            done = slipstream(
                "dags", "list", flag, SLIPSTREAM_TOKEN=shared.token, http_proxy=proxy, no_proxy=""
            )
            assert done.returncode == 0
    assert requests == []


def test_no_server_is_one_line(tmp_path):
    assert refusal(slipstream("dags", "list", "--home", tmp_path)).startswith("no server has started in")
    url = f"http://127.0.0.1:{free_port()}"
    done = slipstream("dags", "list", "--server-url", url, SLIPSTREAM_TOKEN="t")
    assert refusal(done) == f"no answer from {url} (Connection refused); is the server running?"


@pytest.mark.parametrize("url", ["127.0.0.1:1", "http://", "http://127.0.0.1:port", "http://a:b@127.0.0.1:1"])
def test_a_malformed_url_is_refused(url):
    assert refusal(slipstream("dags", "list", "--server-url", url)).startswith("--server-url")


@pytest.mark.parametrize(
    ("name", "problem"),
    [("a/b?c", "there is no DAG 'a/b?c'"), ("~", "is not the id"), (b"\xff", "not valid UTF-8")],
)
def test_an_odd_name_is_only_a_name(shared, name, problem):
    assert problem in refusal(shared.command("dags", "pause", name))


def test_help_loads_no_client_and_the_client_no_server():
    def loaded(module):
        script = f"import sys, {module}; print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())

    assert not loaded("slipstream.cli.main") & {"http.client", "msgspec", "asyncio"}
    assert not loaded("slipstream.cli.support.client") & {"aiohttp", "asyncpg", "structlog"}
