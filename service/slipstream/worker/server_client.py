"""The worker's HTTP client for the servers. It repeats each request until a server answers."""

import asyncio
import ssl
import time
from typing import Any, TypeVar, overload

import aiohttp
import structlog
from msgspec import msgpack

from slipstream.common.errors import SlipstreamError
from slipstream.common.tls import accepting_older_certificates
from slipstream.protocol import remote

T = TypeVar("T")
log = structlog.get_logger()

CONNECT_SECONDS = 5
SLOWEST_BYTES_A_SECOND = 250_000
WARN_EVERY_SECONDS = 30


class TooLargeError(SlipstreamError):
    """A proxy refused the request for its size, so repeating it cannot help."""


class Uplink:
    def __init__(self, server_url: str, token: str) -> None:
        self._url = server_url.rstrip("/") + remote.PATH
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": remote.MEDIA_TYPE}
        self._warned_at: float | None = None
        self._has_been_accepted = False
        self.patience: float = CONNECT_SECONDS  # how long to wait before repeating a request

    async def __aenter__(self) -> "Uplink":
        connector = aiohttp.TCPConnector(
            limit=0, ssl=accepting_older_certificates(ssl.create_default_context())
        )
        self._http = aiohttp.ClientSession(headers=self._headers, connector=connector)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    @overload
    async def ask(self, request: remote.FromWorker, answer: type[T]) -> T: ...
    @overload
    async def ask(self, request: remote.FromWorker, answer: Any) -> Any: ...
    async def ask(self, request: remote.FromWorker, answer: Any) -> Any:
        pause = 0.05
        while (body := await self.try_once(request, self.patience)) is None:
            await asyncio.sleep(pause)
            pause = min(3 * pause, 1)
        return msgpack.decode(body, type=answer)

    async def try_once(self, request: remote.FromWorker, seconds: float) -> bytes | None:
        """Send a request once, and return None if it fails.

        A refusal that comes before any successful response means that a setting is wrong, and raises
        SlipstreamError.
        """
        body = msgpack.encode(request)
        read_seconds = seconds + len(body) / SLOWEST_BYTES_A_SECOND
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=read_seconds)
        try:
            async with self._http.post(
                self._url, data=body, timeout=timeout, allow_redirects=False
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            self._warn(str(error) or "no answer")
            return None
        if response.status == 200 and response.content_type == remote.MEDIA_TYPE:
            if self._warned_at is not None:
                log.info("the server is reachable again")
            self._warned_at, self._has_been_accepted = None, True
            return content
        if response.status == 413 and isinstance(request, remote.Ask | remote.Log):
            raise TooLargeError(
                f"a proxy before the server refuses a request of {len(body):,} bytes;"
                f" raise its limit for {remote.PATH}"
            )
        refusal = f"{self._url} answered {response.status}: {content[:200].decode(errors='replace')}"
        if response.status < 500 and not self._has_been_accepted:
            raise SlipstreamError(refusal)
        self._warn(refusal)
        return None

    def _warn(self, cause: str) -> None:
        if self._warned_at is None or time.monotonic() - self._warned_at > WARN_EVERY_SECONDS:
            self._warned_at = time.monotonic()
            log.warning("waiting for the server", error=cause)
