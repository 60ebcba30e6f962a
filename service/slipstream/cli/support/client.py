"""The commands' API client: it finds the server, logs in, and turns error responses into messages."""

import contextlib
import ipaddress
import json
import os
import re
import ssl
from collections.abc import Iterator, Mapping
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import NamedTuple
from urllib import request
from urllib.parse import urlencode, urlsplit

import msgspec

from slipstream.cli.support.output import Json
from slipstream.common.errors import NotFoundError, SlipstreamError
from slipstream.common.tls import accepting_older_certificates
from slipstream.server.access import ACCESS_FILE, Access, read_access

_ANSWER_SECONDS = 120
_PAGE_SIZE = 1000
_GATEWAY_OR_DATABASE_DOWN = (502, 503, 504)


class UnavailableError(SlipstreamError):
    """The server is down, or cannot answer for now."""


class SocketAddress(NamedTuple):
    url: str
    headers: dict[str, str]
    proxy: str | None


class Client:
    """Without `url` it connects to the server of `home`.

    `flags` maps the API's field names to command-line flags.
    """

    def __init__(
        self, home: Path, url: str | None, flags: Mapping[str, str], *, timeout: float = _ANSWER_SECONDS
    ) -> None:
        self._timeout = timeout
        self._home, self._url, self._flags = home.expanduser(), url and _checked(url), flags
        self._given_token = os.environ.get("SLIPSTREAM_TOKEN", "").strip()
        self._login_token: str | None = None
        if not re.fullmatch(r"[!-~]*", self._given_token):
            raise SlipstreamError("SLIPSTREAM_TOKEN holds characters that no token has")

    def get(self, path: str, **query: object) -> Json:
        return self.send("GET", f"{path}?{urlencode(query, doseq=True)}")

    def get_all(self, path: str, key: str, *, at_most: int | None = None, **query: object) -> list[Json]:
        """The entries of a listing, from as many pages as it takes."""
        entries: list[Json] = []
        while size := _PAGE_SIZE if at_most is None else min(_PAGE_SIZE, at_most - len(entries)):
            page = self.get(path, **query, limit=size, offset=len(entries))[key]
            entries += page
            if len(page) < size:
                break
        return entries

    def send(self, method: str, path: str, body: Json | None = None, *, if_match: str | None = None) -> Json:
        with self._call(method, path, body, "application/json", if_match) as response:
            return {} if response.status == 204 else _decode(response)

    def read_to_edit(self, collection: str, key: str) -> tuple[Json, str]:
        """A variable or connection with its real values, and its ETag."""
        with self._call("POST", f"/exports/{collection}", {"keys": [key]}, "application/json") as response:
            if not (etag := response.headers["ETag"]):
                raise SlipstreamError("the answer has no ETag; is the server older, or does a proxy drop it?")
            return _decode(response)[collection][0], etag

    def lines(self, path: str, media_type: str) -> Iterator[str]:
        with self._call("GET", path, None, media_type) as response:
            for line in response:
                yield line.decode().removesuffix("\n")

    def socket_address(self, path: str, **query: object) -> SocketAddress:
        """The address of a websocket. Call it just after another request, which renews an expired login."""
        access = self._access()
        url = f"{access.url}/api/v2{path}?{urlencode(query)}"
        parts = urlsplit(url)
        is_direct = not self._may_use_proxy(url) or request.proxy_bypass(parts.netloc)
        proxy = None if is_direct else request.getproxies().get(parts.scheme)
        return SocketAddress(url, {"Authorization": f"Bearer {access.token}"}, proxy)

    def _may_use_proxy(self, url: str) -> bool:
        return bool(self._url) and not _is_loopback(url)

    @contextlib.contextmanager
    def _call(
        self, method: str, path: str, body: Json | None, accept: str, if_match: str | None = None
    ) -> Iterator[HTTPResponse]:
        while True:
            login_may_have_expired, access = self._login_token is not None, self._access()
            headers = {"Authorization": f"Bearer {access.token}", "Accept": accept}
            if if_match:
                headers["If-Match"] = if_match
            with self._exchange(method, access.url, f"/api/v2{path}", body, headers) as response:
                if response.status == 401 and login_may_have_expired:
                    self._login_token = None
                    continue
                self._check(response, "SLIPSTREAM_TOKEN" if self._given_token else "the saved token")
                yield response
                return

    def _access(self) -> Access:
        # The home's file is read each time, since a restarted server may be on another port.
        found = Access(self._url, "") if self._url else self._local_access()
        if self._given_token:
            return Access(found.url, self._given_token)
        if not self._url and not os.environ.get("SLIPSTREAM_USERNAME"):
            return found
        self._login_token = self._login_token or self._log_in(found.url)
        return Access(found.url, self._login_token)

    def _local_access(self) -> Access:
        try:
            return read_access(self._home)
        except (FileNotFoundError, msgspec.DecodeError):
            raise UnavailableError(
                f"no server has started in {self._home}; start one, or set --home or --server-url"
            ) from None
        except OSError as error:
            raise SlipstreamError(
                f"cannot read {self._home / ACCESS_FILE}: {error.strerror}; "
                "run this as the server's user, or set --server-url"
            ) from None

    def _log_in(self, url: str) -> str:
        name = os.environ.get("SLIPSTREAM_USERNAME")
        variable = "SLIPSTREAM_PASSWORD" if name else "SLIPSTREAM_ADMIN_PASSWORD"
        if not (password := os.environ.get(variable)):
            raise SlipstreamError(
                f"to log in to {url}, set SLIPSTREAM_TOKEN or SLIPSTREAM_USERNAME and SLIPSTREAM_PASSWORD"
            )
        login = {"username": name or "admin", "password": password}
        with self._exchange("POST", url, "/auth/token", login, {}) as response:
            self._check(response, f"SLIPSTREAM_USERNAME with {variable}" if name else variable)
            return str(_decode(response)["access_token"])

    @contextlib.contextmanager
    def _exchange(
        self, method: str, url: str, path: str, body: Json | None, headers: dict[str, str]
    ) -> Iterator[HTTPResponse]:
        # With only these handlers no redirect is followed, which would hand the token to another address.
        opener = request.OpenerDirector()
        if url.startswith("https:"):
            tls = accepting_older_certificates(ssl.create_default_context())
            opener.add_handler(request.HTTPSHandler(context=tls))
        else:
            opener.add_handler(request.HTTPHandler())
        if self._may_use_proxy(url):
            opener.add_handler(request.ProxyHandler())
        data = None if body is None else msgspec.json.encode(body)
        asked = request.Request(
            url + path, data, headers | {"Content-Type": "application/json"}, method=method
        )
        try:
            with opener.open(asked, timeout=self._timeout) as response:
                yield response
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", None) or error
            raise UnavailableError(
                f"no answer from {url} ({getattr(cause, 'strerror', None) or cause}); is the server running?"
            ) from None

    def _check(self, response: HTTPResponse, credential: str) -> None:
        if response.status < 300:
            return
        if response.status == 401:
            raise SlipstreamError(f"the server did not accept {credential}")
        is_json = response.headers.get_content_type() == "application/json"
        detail = is_json and _decode(response).get("detail")
        if isinstance(detail, list):
            raise SlipstreamError("; ".join(self._in_flags(problem["msg"]) for problem in detail))
        if response.status == 404 and detail:
            raise NotFoundError(detail)
        kind = UnavailableError if response.status in _GATEWAY_OR_DATABASE_DOWN else SlipstreamError
        raise kind(detail or _not_the_api(response))

    def _in_flags(self, message: str) -> str:
        field, _, problem = message.partition(": ")
        # A problem may name a second field, as in "it is before start_date".
        problem = re.sub(r"(?<= )[a-z]+_[a-z_]+$", lambda word: self._flags.get(word[0], word[0]), problem)
        flag = self._flags.get(field.partition("[")[0])
        return f"{flag}: {problem}" if flag else problem


def _checked(url: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        is_bare_url = re.fullmatch(r"[!-~]+", url) and not re.search(r"[@?#]", url)
        if is_bare_url and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.geturl().rstrip("/")
    raise SlipstreamError("--server-url (SLIPSTREAM_SERVER_URL): write it like https://example.com:8080")


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _decode(response: HTTPResponse) -> Json:
    with contextlib.suppress(ValueError):
        if isinstance(body := json.load(response), dict):
            return body
    raise SlipstreamError(_not_the_api(response))


def _not_the_api(response: HTTPResponse) -> str:
    moved = f", which points to {place}" if (place := response.headers["Location"]) else ""
    return f"{response.url} gave no answer of Slipstream's, but {response.status} {response.reason}{moved}"
