"""The rules of webhooks: their URLs, secrets, signatures and retries, after the Standard Webhooks
specification.
"""

import contextlib
import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from slipstream.common.errors import InvalidError
from slipstream.common.masking import MASK, is_sensitive

# The last two are causes of the state `failed`.
WantedState = Literal["success", "failed", "cancelled", "timed_out"]
DeliveryState = Literal["pending", "success", "failed"]

RETRY_FOR = OLD_SECRET_SIGNS_FOR = timedelta(days=1)
FIRST_DELAY, LONGEST_DELAY = timedelta(seconds=1), timedelta(hours=1)
JITTER = 0.25
GONE = 410
_OVERLOADED = (429, 502, 503, 504)
_LONGEST_PAUSE = timedelta(minutes=5)
_SECRET_PREFIX = "whsec_"
_OLD_SECRETS_AT_MOST = 5


def is_wanted(states: Collection[str] | None, state: str | None, cause: str | None) -> bool:
    return states is None or state in states or cause in states


class Endpoint(Struct, frozen=True):
    """The part of a webhook that is stored encrypted."""

    url: str
    secret: str
    old_secrets: tuple[tuple[str, datetime], ...] = ()  # each with the time until which it signs

    def rotated(self, secret: str, now: datetime) -> "Endpoint":
        old = ((self.secret, now + OLD_SECRET_SIGNS_FOR), *self.old_secrets)
        return replace(self, secret=secret, old_secrets=old[:_OLD_SECRETS_AT_MOST])

    def signed_headers(self, message_id: str, now: datetime, body: bytes) -> dict[str, str]:
        timestamp = str(int(now.timestamp()))
        content = f"{message_id}.{timestamp}.".encode() + body
        secrets = [self.secret, *(secret for secret, until in self.old_secrets if now < until)]
        digests = (hmac.digest(_key_of(secret), content, "sha256") for secret in secrets)
        return {
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": " ".join(f"v1,{b64encode(digest).decode()}" for digest in digests),
        }

    def secrets(self) -> Iterator[str]:
        """What is masked everywhere. A URL with a user and no password holds a token in the user's place."""
        parts = urlsplit(self.url)
        yield self.secret.removeprefix(_SECRET_PREFIX)
        yield from (secret.removeprefix(_SECRET_PREFIX) for secret, _ in self.old_secrets)
        yield from (value for name, value in parse_qsl(parts.query) if is_sensitive(name))
        if login := basic_login(self.url):
            yield from (login, unquote(parts.password or parts.username or ""))


def secret_of(key: bytes) -> str:
    return _SECRET_PREFIX + b64encode(key).decode()


def _key_of(secret: str) -> bytes:
    return b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)


def checked_secret(secret: str) -> str:
    with contextlib.suppress(ValueError):
        if 24 <= len(key := _key_of(secret)) <= 64:
            return secret_of(key)
    raise InvalidError(
        "secret",
        f"it must be {_SECRET_PREFIX} and then 24 to 64 random bytes in Base64, or be left out",
    )


def checked_url(url: str) -> str:
    """No error quotes the URL, since it may hold a password."""
    if MASK in url:
        raise InvalidError("url", f"{MASK} stands for a secret that is not shown; send the whole URL")
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isprintable() and not re.search(r"[ \\#]", url)
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            parts.hostname.encode("idna")  # which raises for an empty or overlong label
            return url
    raise InvalidError(
        "url",
        "it must be an http or https URL, such as https://example.com/hooks, "
        "with any space, # or backslash percent-encoded",
    )


def masked_url(url: str) -> str:
    """The URL without its login and the values of its query, any of which may be a credential."""
    parts = urlsplit(url)
    _, at, host = parts.netloc.rpartition("@")
    fields = (field.partition("=") for field in parts.query.split("&") if field)
    query = "&".join(f"{name}={MASK}" if value else MASK for name, _, value in fields)
    return parts._replace(netloc=f"{MASK}@{host}" if at else host, query=query).geturl()


def basic_login(url: str) -> str | None:
    """The URL's user and password, as the Authorization header carries them."""
    parts = urlsplit(url)
    if not (parts.username or parts.password):
        return None
    return b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()


def without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


class Attempt(Struct, frozen=True):
    """One request. `status` is null if no answer came, and `error` then says why."""

    at: datetime
    duration: float
    status: int | None
    error: str | None
    response: str | None

    @property
    def has_succeeded(self) -> bool:
        return self.status is not None and 200 <= self.status < 300


def read_retry_after(header: str, now: datetime) -> timedelta:
    """The wait that a Retry-After header asks for, up to a day. It is zero if the header is unreadable."""
    try:
        if header.isdecimal():
            seconds = float(header)
        else:
            date = parsedate_to_datetime(header)
            seconds = (date.replace(tzinfo=date.tzinfo or UTC) - now).total_seconds()
    except (ValueError, OverflowError):
        return timedelta()
    return timedelta(seconds=min(max(seconds, 0), RETRY_FOR.total_seconds()))


def next_attempt_at(
    failures: int, failing_since: datetime, now: datetime, retry_after: timedelta, chance: float
) -> datetime | None:
    """When to try again after this many failures, or None to give up. `chance` is from 0 to 1."""
    if now - failing_since >= RETRY_FOR:
        return None
    delay: timedelta = min(FIRST_DELAY * 2 ** min(failures - 1, 20), LONGEST_DELAY)
    # The jitter is added to Retry-After too, or all that a receiver had put off would return at once.
    return now + max(delay * (1 - JITTER), retry_after) + delay * 2 * JITTER * chance


def pause_after(status: int | None, retry_after: timedelta) -> timedelta:
    """For how long a receiver that says it is overloaded is sent no other delivery either."""
    return min(retry_after, _LONGEST_PAUSE) if status in _OVERLOADED else timedelta()
