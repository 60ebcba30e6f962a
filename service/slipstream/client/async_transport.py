"""aiohttp's client, with a pool of connections that belongs to one event loop."""

import asyncio
import io
import ssl
import weakref
from collections.abc import Callable, Mapping

import aiohttp
from yarl import URL

from slipstream.client.transport import CLOSED, as_unavailable, default_tls, proxy_for
from slipstream.common.errors import SlipstreamError


class _Response:
    def __init__(self, url: str, raw: aiohttp.ClientResponse) -> None:
        self.url, self.status, self.reason = url, raw.status, raw.reason or ""
        self.header: Callable[[str], str | None] = raw.headers.get
        self._raw = raw

    async def read(self, seconds: float) -> bytes:
        with as_unavailable(self.url, aiohttp.ClientError):
            async with asyncio.timeout(seconds):
                return await self._raw.content.readany()

    def close(self) -> None:
        self._raw.close()  # a response that was read to its end has already given its connection back


class AsyncTransport:
    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls, self._is_closed = tls, False
        self._pool: aiohttp.ClientSession | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._responses = weakref.WeakSet[aiohttp.ClientResponse]()

    def _pool_of_this_loop(self) -> aiohttp.ClientSession:
        if self._is_closed:
            raise SlipstreamError(CLOSED)
        if self._pool is None:
            self._loop = asyncio.get_running_loop()
            self._pool = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),  # or else many waits would hold up a cancel
                timeout=aiohttp.ClientTimeout(),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        if self._loop is not asyncio.get_running_loop():
            raise SlipstreamError("an AsyncClient belongs to the event loop that first used it")
        return self._pool

    async def open(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, seconds: float
    ) -> _Response:
        with as_unavailable(url, aiohttp.ClientError):
            async with asyncio.timeout(seconds):
                raw = await self._pool_of_this_loop().request(
                    method,
                    URL(
                        url, encoded=True
                    ),  # as it is, so that an id such as ".." cannot lead to another route
                    headers=headers,
                    data=body and io.BytesIO(body),  # aiohttp warns of bytes over 1 MB
                    allow_redirects=False,
                    proxy=proxy_for(url),
                    ssl=url.startswith("http:") or self._tls or default_tls(),
                )
        self._responses.add(raw)
        if self._is_closed:  # by another task, while the answer arrived
            raw.close()
        return _Response(url, raw)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        self._is_closed = True
        for response in self._responses:
            response.close()  # closing the pool would not wake the task that reads it
        if self._pool:
            await self._pool.close()
