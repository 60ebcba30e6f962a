"""One signed request to a receiver, with limits on its time and on what is read of the answer."""

import asyncio
import contextlib
import os
import time
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import aiohttp

from slipstream.api.framework.openapi import own_version
from slipstream.client.transport import default_tls, proxy_for
from slipstream.common.masking import Masker
from slipstream.common.words import storable
from slipstream.core.webhooks import Attempt, Endpoint, basic_login, read_retry_after, without_login
from slipstream.services.context import Context

CONNECT_SECONDS, ANSWER_SECONDS = 5, 15
# More is read than is kept, so that a secret which lies across the cut is still found and masked.
READ_BYTES, KEPT_LENGTH = 8192, 500


def new_session() -> aiohttp.ClientSession:
    """It has no `trust_env`, which would also send the logins of ~/.netrc."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=default_tls()),
        timeout=aiohttp.ClientTimeout(total=ANSWER_SECONDS, connect=CONNECT_SECONDS),
        headers={"User-Agent": f"Slipstream/{own_version()}", "Accept-Encoding": "identity"},
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    )


async def post(
    context: Context, session: aiohttp.ClientSession, endpoint: Endpoint, message_id: str, body: bytes
) -> tuple[Attempt, timedelta]:
    """Returns the attempt, and the wait that its answer asks for."""
    at, began, url = context.now(), time.monotonic(), without_login(endpoint.url)
    headers = endpoint.signed_headers(message_id, at, body) | {"Content-Type": "application/json"}
    if login := basic_login(endpoint.url):
        headers["Authorization"] = f"Basic {login}"
    status, error, start, retry_after = None, None, b"", timedelta()
    try:
        async with session.post(
            url, data=body, headers=headers, allow_redirects=False, proxy=proxy_for(url)
        ) as response:
            status = response.status
            retry_after = read_retry_after(response.headers.get("Retry-After", ""), context.now())
            # The status alone decides, so a body that breaks off or never ends is no failure.
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                while len(start) < READ_BYTES and (piece := await response.content.read(READ_BYTES)):
                    start += piece
    except (aiohttp.ClientError, OSError, ValueError) as failure:
        error = _explained(failure)
    duration = round(time.monotonic() - began, 3)
    text = start.decode(errors="replace")
    if text:  # An error page may quote the URL.
        text = Masker(value for _, value in parse_qsl(urlsplit(url).query)).mask(context.secrets.mask(text))
    return Attempt(at, duration, status, error, storable(text[:KEPT_LENGTH]) or None), retry_after


def _explained(error: Exception) -> str:
    """Many of aiohttp's own messages quote the URL, which may hold credentials."""
    match error:
        case aiohttp.ConnectionTimeoutError():
            return f"no connection within {CONNECT_SECONDS} s"
        case asyncio.TimeoutError():
            return f"no answer within {ANSWER_SECONDS} s"
        case aiohttp.ClientConnectorCertificateError():
            return f"the certificate is not trusted: {error.certificate_error}"
        case aiohttp.ClientConnectorDNSError() | aiohttp.ClientSSLError():
            return f"cannot connect to {error.host}: {error.strerror}"
        case aiohttp.ClientConnectorError():
            return f"cannot connect to {error.host}: {os.strerror(error.errno) if error.errno else 'failed'}"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ClientResponseError():
            return "the answer was not valid HTTP"
        case ValueError():
            return "the URL, or that of the proxy, cannot be used"
    return "the connection was lost before an answer came"
