"""`AsyncClient` holds the logic of each call, and `Client` runs the same code on a blocking transport."""

import contextlib
import functools
import json
import math
import os
import re
import ssl
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import msgspec

from slipstream.client.blocking_transport import BlockingTransport
from slipstream.client.errors import ConflictError, RunFailedError, UnavailableError, WaitTimeoutError
from slipstream.client.events import AsyncEventStream, EventStream
from slipstream.client.exchange import Request, checked_token, checked_url, exchange
from slipstream.client.models import Json, Run
from slipstream.client.session import Session
from slipstream.client.transport import Transport, run_blocking
from slipstream.common.api_paths import dag_path, one_id, run_path
from slipstream.common.errors import SlipstreamError

P = ParamSpec("P")
T = TypeVar("T")


class _Connected:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        request_timeout: float = 30,
        retry_for: float = 60,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """By default `url` is SLIPSTREAM_SERVER_URL, and `token` is SLIPSTREAM_TOKEN.

        A request is given up after `request_timeout` seconds of silence. While the server is away, what is
        safe to repeat is tried again for `retry_for` seconds, and then UnavailableError is raised.
        """
        url = os.environ.get("SLIPSTREAM_SERVER_URL", "") if url is None else url
        token = os.environ.get("SLIPSTREAM_TOKEN", "") if token is None else token
        url, token = checked_url(url, "url (SLIPSTREAM_SERVER_URL)"), checked_token(token, "the token")
        if not token:
            raise SlipstreamError("give a token, or set SLIPSTREAM_TOKEN")
        transport = self._make_transport(tls)
        send = functools.partial(exchange, transport, url, token)
        self._session = Session(transport, send, request_timeout, retry_for)

    def _make_transport(self, tls: ssl.SSLContext | None) -> Transport:
        return BlockingTransport(tls)


class AsyncClient(_Connected):
    """The tasks of one event loop may share it."""

    def _make_transport(self, tls: ssl.SSLContext | None) -> Transport:
        from slipstream.client.async_transport import AsyncTransport  # aiohttp is slow to import

        return AsyncTransport(tls)

    async def trigger(
        self: _Connected,
        dag_id: str,
        *,
        conf: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        logical_date: datetime | None = None,
        concurrency_key: str | None = None,
        priority: int | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        """Starts one run, however often the request has to be sent.

        Give an `idempotency_key` of your own to make it safe to repeat the whole call too.
        """
        key = os.urandom(16).hex() if idempotency_key is None else idempotency_key
        if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", key):
            raise SlipstreamError("idempotency_key: use printable ASCII, with no space at either end")
        fields = {
            "conf": None if conf is None else dict(conf),
            "dag_run_id": run_id,
            "logical_date": logical_date,
            "concurrency_key": concurrency_key,
            "priority": priority,
        }
        body = _as_json({name: value for name, value in fields.items() if value is not None})
        request = Request("POST", f"{dag_path(dag_id)}/dagRuns", {}, body, {"Idempotency-Key": key})
        try:
            return _as_run(await self._session.call(request, is_repeatable=True))
        except UnavailableError as error:
            error.idempotency_key = key
            raise

    async def get_run(self: _Connected, dag_id: str, run_id: str) -> Run:
        return _as_run(await self._session.call(Request("GET", run_path(dag_id, run_id))))

    async def wait(
        self: _Connected,
        dag_id: str,
        run_id: str,
        *,
        results: Sequence[str] = (),
        timeout: float | None = None,  # noqa: ASYNC109 (Client has this signature too)
    ) -> Run:
        """The run once it has succeeded, with what the tasks named in `results` returned.

        Raises RunFailedError if it ends otherwise, and WaitTimeoutError after `timeout` seconds.
        """
        path, deadline = run_path(dag_id, run_id), math.inf if timeout is None else time.monotonic() + timeout
        request = Request("GET", f"{path}/wait", {"result": results})
        try:
            async with contextlib.aclosing(self._session.follow(lambda: request, deadline)) as reports:
                while not (report := await anext(reports)).get("ending"):
                    pass
            # The report's fields win, since the run may have been cleared since.
            run = _as_run(await self._session.call(Request("GET", path), deadline=deadline) | report)
        except UnavailableError:
            if time.monotonic() < deadline:
                raise
            raise WaitTimeoutError(f"{run_id} of {dag_id} was not seen to end within {timeout} s") from None
        if run.state != "success":
            assert run.ending
            raise RunFailedError(run, run.ending)
        return run

    async def cancel(self: _Connected, dag_id: str, run_id: str) -> Run:
        """Stops a run. Cancelling twice does no harm; a run that ended otherwise raises ConflictError."""
        request = Request("POST", f"{run_path(dag_id, run_id)}/cancel")
        try:
            return _as_run(await self._session.call(request, is_repeatable=True))
        except ConflictError:
            run = await AsyncClient.get_run(self, dag_id, run_id)
            if run.ending and run.ending.cause == "cancelled":
                return run
            raise

    def events(
        self: _Connected,
        *,
        dag_id: str | None = None,
        run_id: str | None = None,
        types: Sequence[str] = (),
        states: Sequence[str] = (),
        after: int | None = None,
    ) -> AsyncEventStream:
        """Each change in order, from now or `after` the event with that id.

        It resumes by itself, and raises EventsLostError if the server no longer has what comes next.
        """
        ids = {"dag_id": dag_id, "run_id": run_id}
        query = {name: one_id(value) for name, value in ids.items() if value is not None}
        return AsyncEventStream(self._session, {**query, "type": types, "state": states}, after)

    async def request(
        self: _Connected, /, method: str, path: str, body: Json | None = None, **query: Any
    ) -> Json:
        """Calls any other route. `path` is below /api/v2, and escaped. Only a GET is tried again."""
        if not re.fullmatch(r"/[!-~]*", path) or re.search("[?#]", path):
            raise SlipstreamError(f"{path!r} is not an escaped path that begins with / and has no query")
        return await self._session.call(
            Request(method.upper(), path, query, None if body is None else _as_json(body))
        )

    async def close(self: _Connected) -> None:
        """Calls that are still under way raise an error. Their runs go on."""
        await self._session.transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _as_json(body: Json) -> msgspec.Raw:
    """Encodes once for all tries. msgspec alone would turn NaN into null, where this raises ValueError."""
    return msgspec.Raw(
        json.dumps(body, ensure_ascii=False, allow_nan=False, default=msgspec.to_builtins).encode()
    )


def _as_run(fields: Json) -> Run:
    return msgspec.convert(fields | {"results": fields.get("results") or {}}, Run)


def _adapted(
    method: Callable[Concatenate[_Connected, P], Any], adapt: Callable[[Any], T]
) -> Callable[Concatenate[_Connected, P], T]:
    @functools.wraps(method)
    def call(self: _Connected, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return adapt(method(self, *args, **kwargs))

    return call


def _blocking(
    method: Callable[Concatenate[_Connected, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Connected, P], T]:
    return _adapted(method, run_blocking)


class Client(_Connected):
    """Threads may share it. It uses no event loop, so it also works where one is running."""

    trigger = _blocking(AsyncClient.trigger)
    get_run = _blocking(AsyncClient.get_run)
    wait = _blocking(AsyncClient.wait)
    cancel = _blocking(AsyncClient.cancel)
    events = _adapted(AsyncClient.events, EventStream)
    request = _blocking(AsyncClient.request)
    close = _blocking(AsyncClient.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
