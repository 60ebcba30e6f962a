"""What the client needs of the network.

The client's logic is written once, as coroutines that await nothing but a `Transport`. One transport
uses the event loop. The other blocks instead of suspending, so that `run_blocking` needs no loop.
"""

import contextlib
import functools
import ipaddress
import ssl
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any, Protocol, TypeVar
from urllib.parse import urlsplit

from slipstream.client.errors import UnavailableError
from slipstream.common.errors import SlipstreamError
from slipstream.common.tls import accepting_older_certificates

T = TypeVar("T")
CLOSED = "the client is closed"


class Response(Protocol):
    url: str
    status: int
    reason: str
    header: Callable[[str], str | None]

    async def read(self, seconds: float) -> bytes:
        """The next piece of the body, which is empty at the end."""

    def close(self) -> None: ...


class Transport(Protocol):
    async def open(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, seconds: float
    ) -> Response:
        """Follows no redirect, which would hand the token to another address."""

    async def sleep(self, seconds: float) -> None: ...

    async def close(self) -> None:
        """Ends the calls that are under way, and refuses new ones."""


def run_blocking(call: Coroutine[Any, Any, T]) -> T:
    try:
        call.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("a blocking call has waited for an event loop")


@contextlib.contextmanager
def as_unavailable(url: str, protocol_error: type[Exception]) -> Iterator[None]:
    parts = urlsplit(url)
    server = f"{parts.scheme}://{parts.netloc}"
    try:
        yield
    except ssl.SSLCertVerificationError as error:  # trying again would not help
        raise SlipstreamError(f"the certificate of {server} is not trusted: {error}") from None
    except (OSError, protocol_error) as error:
        cause = getattr(error, "strerror", None) or str(error) or "timed out"
        raise UnavailableError(f"no answer from {server} ({cause}); is the server running?") from None


@functools.cache  # loading the CA certificates takes time
def default_tls() -> ssl.SSLContext:
    return accepting_older_certificates(ssl.create_default_context())


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names. Loopback is never reached through one."""
    parts = urlsplit(url)
    with contextlib.suppress(ValueError):
        if parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname or "").is_loopback:
            return None
    from urllib.request import getproxies, proxy_bypass  # slow to import

    proxy = None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")
