"""The Celery settings that the server and the workers share: broker connection, queues and message format."""

import contextlib
import hashlib
import re
import ssl
from collections.abc import Iterator
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

import amqp
import redis
from kombu import Connection, Queue

from slipstream.common.errors import SlipstreamError
from slipstream.common.masking import MASK
from slipstream.common.tls import STRICT_FORMAT

TASK = "slipstream.attempt"
RETRY_SECONDS = 1
_ANSWER_SECONDS = 5
_SCHEMES = ("redis", "rediss", "amqp", "amqps", "pyamqp")
_LONGEST_NAME = 160  # with the prefix and a hash, within AMQP's 255 bytes
_TRANSPORT_OPTIONS = {
    # These options are for Redis. The server resends lost messages, so the broker need not keep copies for a
    # visibility timeout.
    "ack_emulation": False,
    "priority_steps": [0],
    "socket_connect_timeout": _ANSWER_SECONDS,
    "socket_timeout": _ANSWER_SECONDS,
    "health_check_interval": 2 * _ANSWER_SECONDS,
    # RabbitMQ
    "read_timeout": _ANSWER_SECONDS,
    "write_timeout": _ANSWER_SECONDS,
}


class BrokerError(SlipstreamError):
    """A broker failure. Its message is a clause that is shown to users, and contains no password."""


def queue_named(name: str) -> Queue:
    """The broker's queue for a task queue.

    It is bound only to the default exchange, which routes by queue name.
    """
    text = quote(name, safe="", errors="surrogatepass")
    if len(text) > _LONGEST_NAME:
        text = f"{text[:_LONGEST_NAME]}:{hashlib.sha256(text.encode()).hexdigest()}"
    return Queue(f"slipstream.{text}", routing_key=f"slipstream.{text}")


def headers_of(attempt: str) -> dict[str, str]:
    """The smallest set of headers that version 2 of Celery's message protocol allows."""
    return {"lang": "py", "task": TASK, "id": attempt}


def body_of(attempt: str) -> list[Any]:
    """The body of a Celery message: the arguments, the keyword arguments and the workflow."""
    return [[attempt], {}, {}]


@contextlib.contextmanager
def connected(url: str, heartbeat: int = 0) -> Iterator[Connection]:
    """Connect to the broker. Any exception inside the block is raised as a `BrokerError`."""
    parts = _split(url)
    # By default, kombu verifies neither Redis's certificate nor RabbitMQ's host name.
    tls: dict[str, dict[str, object]] = {
        "rediss": {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_exclude_verify_flags": (STRICT_FORMAT,)},
        "amqps": {"server_hostname": parts.hostname},
    }
    try:
        connection = Connection(
            url,
            ssl=tls.get(parts.scheme, False),
            heartbeat=heartbeat,
            connect_timeout=_ANSWER_SECONDS,
            transport_options=_TRANSPORT_OPTIONS,
        )
    except (TypeError, KeyError, ValueError):
        raise BrokerError("the broker URL has an option after its ? that Celery does not accept") from None
    if parts.scheme in tls and isinstance(connection.ssl, dict):
        connection.ssl = tls[parts.scheme] | connection.ssl  # kombu drops ours if the URL has any of its own
    try:
        connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
        yield connection
        connection.release()
    except Exception as error:
        with contextlib.suppress(Exception):
            # Unlike `release`, this skips the closing handshake, which the broker may never answer.
            connection.collect()
        address = parts.netloc.rpartition("@")[2]
        raise BrokerError(f"the broker at {address} {_describe_failure(error, parts)}") from None


def _split(url: str) -> SplitResult:
    """Parse the broker URL.

    Errors quote only the scheme, since any other part of a malformed URL may be the password.
    """
    scheme = re.match(r"([\w+.-]+)://", url)
    if not scheme or scheme[1] not in _SCHEMES:
        found = f", not {scheme[0]}" if scheme else ""
        raise BrokerError(f"the broker URL must begin with redis://, rediss://, amqp:// or amqps://{found}")
    try:
        parts = urlsplit(url)
        is_well_formed = (
            parts.hostname and parts.port != 0 and "@" not in parts.path + parts.query + parts.fragment
        )
    except ValueError:
        is_well_formed = False
    if not is_well_formed or ";" in url:
        raise BrokerError(
            f"the broker URL is not of the form {scheme[0]}USER:PASSWORD@HOST:PORT/NAME, "
            "with any / ? # ; [ ] in the password percent-encoded"
        )
    if parts.scheme.startswith("redis") and not re.fullmatch(r"/?[0-9]*", parts.path):
        raise BrokerError("the broker URL must end with the number of a Redis database, such as /0")
    return parts


def _describe_failure(error: Exception, parts: SplitResult) -> str:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, redis.AuthenticationError) or _is_refused_login(cause):
            return "refuses the user name or password in the broker URL"
        if isinstance(cause, ConnectionRefusedError):
            return "refuses connections"
        if isinstance(cause, TimeoutError | redis.TimeoutError):
            return f"has not answered for {_ANSWER_SECONDS} s"
        cause = cause.__context__
    text = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    if parts.password:  # Redis quotes the arguments of a command that it does not know
        text = text.replace(unquote(parts.password), MASK)
    return f"cannot be used: {text[:300]}"


def _is_refused_login(error: BaseException) -> bool:
    return isinstance(error, amqp.AccessRefused) and "Login" in str(error)
