"""Both clients through TLS and proxies, against stand-ins for a server."""

import base64
import contextlib
import http.server
import socket
import ssl
import threading

import pytest
import trustme

from slipstream.client import ApiError, AsyncClient, Client, SlipstreamError
from tests.client.kit import OnLoop, loop_in_thread
from tests.support.proxy import relay


@pytest.fixture(params=["sync", "async"])
def get(request):
    def call(url, **options):
        with loop_in_thread() as loop:
            is_sync = request.param == "sync"
            made = Client(url, "t", **options) if is_sync else OnLoop(AsyncClient(url, "t", **options), loop)
            with made as client:
                return client.request("GET", "/version")

    return call


@contextlib.contextmanager
def site(*statuses, tls=None, tunnel_to=None):
    """Yields its port and its requests. It answers with the statuses in turn, and then with 200."""
    requests, left = [], list(statuses)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers))
            self.send_response(left.pop(0) if left else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(b'{"version": "3"}')

        def do_CONNECT(self):
            requests.append((self.path, self.headers))
            with socket.create_connection(("127.0.0.1", tunnel_to)) as upstream:
                self.send_response(200)
                self.end_headers()
                relay(self.connection, upstream)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        if tls:
            listener.socket = tls.wrap_socket(listener.socket, server_side=True)
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        try:
            yield listener.server_port, requests
        finally:
            listener.shutdown()


@pytest.fixture(scope="module")
def contexts():
    authority = trustme.CA()
    serving, trusting = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), ssl.create_default_context()
    authority.issue_cert("127.0.0.1", "slipstream.invalid").configure_cert(serving)
    authority.configure_trust(trusting)
    return serving, trusting


def test_a_gateways_errors_are_ridden_out_and_a_redirect_is_not_followed(get):
    with site(502, 503, 504) as (port, requests):
        assert get(f"http://127.0.0.1:{port}/prefix/") == {"version": "3"}
    assert [path for path, _ in requests] == ["/prefix/api/v2/version"] * 4
    with site(302) as (port, requests), pytest.raises(ApiError, match="points to /elsewhere"):
        get(f"http://127.0.0.1:{port}")
    assert len(requests) == 1


def test_an_unknown_certificate_is_refused_without_retries(get, contexts):
    with site(tls=contexts[0]) as (port, _):
        with pytest.raises(SlipstreamError, match="is not trusted"):
            get(f"https://127.0.0.1:{port}", retry_for=3600)
        assert get(f"https://127.0.0.1:{port}", tls=contexts[1]) == {"version": "3"}


def test_the_environments_proxy_is_used(get, contexts, monkeypatch):
    with site(tls=contexts[0]) as (port, served), site(tunnel_to=port) as (proxy, proxied):
        monkeypatch.setenv("no_proxy", "")
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{proxy}")
        for scheme in ("http", "https"):
            assert get(f"{scheme}://slipstream.invalid", tls=contexts[1]) == {"version": "3"}
    assert [path for path, _ in proxied] == [
        "http://slipstream.invalid/api/v2/version",
        "slipstream.invalid:443",
    ]
    login = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert [headers["Proxy-Authorization"] for _, headers in proxied] == [login] * 2
    assert "Authorization" not in proxied[1][1] and "Proxy-Authorization" not in served[0][1]
