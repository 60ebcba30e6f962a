"""The commands' API client: it finds the server, logs in, and words errors in terms of flags."""

import copy
import os
import re
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from pathlib import Path
from typing import Self

import msgspec

from slipstream.client import ApiError, AsyncEventStream, EventStream, UnavailableError
from slipstream.client.blocking_transport import BlockingTransport
from slipstream.client.exchange import Request, checked_token, checked_url, exchange, read_json
from slipstream.client.models import Json
from slipstream.client.session import Session
from slipstream.client.transport import Response, run_blocking
from slipstream.common.errors import SlipstreamError
from slipstream.server.access import ACCESS_FILE, Access, read_access

_ANSWER_SECONDS = 120
_OUTAGE_SECONDS = 600
_PAGE_SIZE = 1000


class Client:
    """Without `url` it connects to the server of `home`.

    `flags` maps the API's field names to command-line flags.
    """

    def __init__(
        self, home: Path, url: str | None, flags: Mapping[str, str], *, timeout: float = _ANSWER_SECONDS
    ) -> None:
        self._home, self._flags = home.expanduser(), flags
        self._url = url and checked_url(url, "--server-url (SLIPSTREAM_SERVER_URL)")
        self._given_token = checked_token(os.environ.get("SLIPSTREAM_TOKEN", ""), "SLIPSTREAM_TOKEN")
        self._login_token: str | None = None
        self._session = Session(BlockingTransport(use_proxy=bool(url)), self._open, timeout, retry_seconds=0)

    def retrying(self, on_outage: Callable[[], None]) -> Self:
        """A client whose reads wait for a server that has gone away, where this one's fail at once."""
        other = copy.copy(self)
        other._session = self._session._replace(retry_seconds=_OUTAGE_SECONDS, on_outage=on_outage)
        return other

    def get(self, path: str, **query: object) -> Json:
        return run_blocking(self._session.call(Request("GET", path, query)))

    def get_all(self, path: str, key: str, *, at_most: int | None = None, **query: object) -> list[Json]:
        """The entries of a listing, from as many pages as it takes."""
        entries: list[Json] = []
        while size := _PAGE_SIZE if at_most is None else min(_PAGE_SIZE, at_most - len(entries)):
            page = self.get(path, **query, limit=size, offset=len(entries))[key]
            entries += page
            if len(page) < size:
                break
        return entries

    def send(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        if_match: str | None = None,
        idempotency_key: str | None = None,
    ) -> Json:
        given = {"If-Match": if_match, "Idempotency-Key": idempotency_key}
        headers = {name: value for name, value in given.items() if value is not None}
        return run_blocking(self._session.call(Request(method, path, {}, body, headers)))

    def read_to_edit(self, collection: str, key: str) -> tuple[Json, str]:
        """A variable or connection with its real values, and its ETag."""
        request, seconds = Request("POST", f"/exports/{collection}", {}, {"keys": [key]}), _ANSWER_SECONDS
        response = run_blocking(self._open(request, seconds))
        exported = run_blocking(read_json(response, seconds))
        if not (etag := response.header("ETag")):
            raise SlipstreamError("the answer has no ETag; is the server older, or does a proxy drop it?")
        return exported[collection][0], etag

    def lines(self, path: str, **query: object) -> Iterator[Json]:
        return _iterate(self._session.lines(Request("GET", path, query)))

    def follow(self, path: str, query: Callable[[], Mapping[str, object]]) -> Iterator[Json]:
        """The lines of a stream. `query` says where to go on whenever it breaks."""
        return _iterate(self._session.follow(lambda: Request("GET", path, query())))

    def events(self, **query: object) -> EventStream:
        return EventStream(AsyncEventStream(self._session, query))

    async def _open(self, request: Request, seconds: float) -> Response:
        login_may_have_expired, access = self._login_token is not None, await self._access(seconds)
        try:
            return await exchange(self._session.transport, access.url, access.token, request, seconds)
        except ApiError as error:
            if error.status == 401 and login_may_have_expired:
                self._login_token = None
                return await self._open(request, seconds)
            raise self._reworded(
                error, "SLIPSTREAM_TOKEN" if self._given_token else "the saved token"
            ) from None

    async def _access(self, seconds: float) -> Access:
        # The home's file is read each time, since a restarted server may be on another port.
        found = Access(self._url, "") if self._url else self._local_access()
        if self._given_token:
            return Access(found.url, self._given_token)
        if not self._url and not os.environ.get("SLIPSTREAM_USERNAME"):
            return found
        self._login_token = self._login_token or await self._log_in(found.url, seconds)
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

    async def _log_in(self, url: str, seconds: float) -> str:
        name = os.environ.get("SLIPSTREAM_USERNAME")
        variable = "SLIPSTREAM_PASSWORD" if name else "SLIPSTREAM_ADMIN_PASSWORD"
        if not (password := os.environ.get(variable)):
            raise SlipstreamError(
                f"to log in to {url}, set SLIPSTREAM_TOKEN or SLIPSTREAM_USERNAME and SLIPSTREAM_PASSWORD"
            )
        request = Request(
            "POST", "/token", {}, {"username": name or "admin", "password": password}, root="/auth"
        )
        try:
            response = await exchange(self._session.transport, url, "", request, seconds)
        except ApiError as error:
            raise self._reworded(
                error, f"SLIPSTREAM_USERNAME with {variable}" if name else variable
            ) from None
        return str((await read_json(response, seconds))["access_token"])

    def _reworded(self, error: ApiError, credential: str) -> SlipstreamError:
        if error.status == 401:
            return SlipstreamError(f"the server did not accept {credential}")
        if isinstance(problems := error.body.get("detail"), list):
            return SlipstreamError("; ".join(self._in_flags(problem["msg"]) for problem in problems))
        return error

    def _in_flags(self, message: str) -> str:
        field, _, problem = message.partition(": ")
        # A problem may name a second field, as in "it is before start_date".
        problem = re.sub(r"(?<= )[a-z]+_[a-z_]+$", lambda word: self._flags.get(word[0], word[0]), problem)
        flag = self._flags.get(field.partition("[")[0])
        return f"{flag}: {problem}" if flag else problem


def _iterate(lines: AsyncGenerator[Json]) -> Iterator[Json]:
    try:
        while True:
            yield run_blocking(anext(lines))
    except StopAsyncIteration:
        return
    finally:
        run_blocking(lines.aclose())
