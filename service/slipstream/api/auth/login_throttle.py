"""Checks passwords, with rate limits that stop guessing but do not let an attacker lock a user out.

Failures count against the source that they came from. A source is familiar if the user has logged in from it
before. Only unfamiliar sources are also limited by failures elsewhere, and they wait for password hashing in
a queue that is separate from that of familiar sources.
"""

import asyncio
import contextlib
import hmac
import math
import secrets
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

import structlog
from aiohttp import web

from slipstream.api.auth.hashing import digest_of, new_token, password_matches
from slipstream.api.framework import proxies
from slipstream.core.access import User
from slipstream.core.accounts import ANONYMOUS, NAME_LENGTH_AT_MOST, TokenKind
from slipstream.protocol.events import about
from slipstream.services.context import Context
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import accounts, tokens
from slipstream.store.tables.tokens import Login

log = structlog.get_logger()

LIFETIMES = {TokenKind.LOGIN: timedelta(hours=24), TokenKind.SESSION: timedelta(days=7)}
BROWSER_COOKIE = "slipstream_browser"
UNFAMILIAR_SOURCES_AT_ONCE = 100
WAITING_FOR_EACH_SOURCE = 250
FAMILIAR_AT_MOST = 10_000
NO_SUCH_USER = "(no such user)"  # what was typed is not recorded, as it is often a password


class TokenBucket:
    """Each key has `burst` to spend, and gets one back every `refill_seconds`. Memory is bounded."""

    def __init__(self, burst: int, refill_seconds: float, keys_at_most: int = 20_000) -> None:
        self._burst, self._refill_seconds, self._keys_at_most = burst, refill_seconds, keys_at_most
        self._full_again_at: OrderedDict[Hashable, float] = OrderedDict()

    def __len__(self) -> int:
        return len(self._full_again_at)

    def seconds_to_wait(self, key: Hashable, now: float) -> float:
        owed = self._full_again_at.get(key, now) - now
        return max(0, owed - (self._burst - 1) * self._refill_seconds)

    def spend(self, key: Hashable, now: float) -> None:
        self._full_again_at[key] = max(self._full_again_at.pop(key, now), now) + self._refill_seconds
        if len(self) > self._keys_at_most:
            self._full_again_at.popitem(last=False)


class LoginResult(NamedTuple):
    token: str
    user: User
    browser_mark: str  # a cookie value that later proves that this browser has logged in


class _LoginAttempt(NamedTuple):
    name: str
    address: str
    source: str  # the address, or the browser itself if it has a mark
    is_familiar: bool


@dataclass
class _Queue:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    length: int = 0


class LoginThrottle:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._for_name_at_source = TokenBucket(10, refill_seconds=30)
        self._for_source = TokenBucket(50, refill_seconds=6)
        self._for_name = TokenBucket(100, refill_seconds=3)
        self._for_audit_log = TokenBucket(10, refill_seconds=300)
        self._familiar: OrderedDict[tuple[str, str], None] = OrderedDict()
        self._queues: dict[str, _Queue] = {}
        # Hashing is slow by design, so a flood of logins must not take every core from the tasks.
        self._hashing = {True: asyncio.Lock(), False: asyncio.Lock()}
        self._basic_key = secrets.token_bytes(32)
        self._basic_logins: dict[str, tuple[bytes, str]] = {}  # by user: the password's MAC, and a token
        self._has_mentioned_proxy = False

    async def log_in(
        self, request: web.Request, name: str, password: str, kind: TokenKind
    ) -> LoginResult | None:
        async with self._serialized(request, name) as attempt:
            return await self._issue_token(attempt, password, kind)

    async def confirm(self, request: web.Request, name: str, password: str) -> str | None:
        """Returns the stored hash if the password matches it, and None otherwise."""
        async with self._serialized(request, name) as attempt:
            return await self._check(attempt, password)

    async def basic_login(self, request: web.Request, name: str, password: str) -> Login | None:
        """Handles HTTP Basic login.

        The first request logs in, and later ones reuse its token, which is revoked when the password changes.
        """
        mac = hmac.digest(self._basic_key, password.encode(), "sha256")
        # Even a cached password goes through the limits. Otherwise a guess over the limit would be answered.
        async with self._serialized(request, name) as attempt:
            known, token = self._basic_logins.get(name, (b"", ""))
            if hmac.compare_digest(known, mac) and (login := await self._use(token)):
                self._remember(attempt)
                return login
            if not (login_result := await self._issue_token(attempt, password, TokenKind.LOGIN)):
                return None
            self._basic_logins[name] = (mac, login_result.token)
        return await self._use(login_result.token)

    async def _use(self, token: str) -> Login | None:
        return await tokens.use_token(self._context.database.api, digest_of(token))

    async def _issue_token(
        self, attempt: _LoginAttempt, password: str, kind: TokenKind
    ) -> LoginResult | None:
        if not (stored := await self._check(attempt, password)):
            return None
        pool, token = self._context.database.api, new_token()
        user = await tokens.add_login(pool, digest_of(token), attempt.name, stored, kind, LIFETIMES[kind])
        return user and LoginResult(token, user, _browser_mark(stored))

    async def _check(self, attempt: _LoginAttempt, password: str) -> str | None:
        stored = await accounts.password_hash(self._context.database.api, attempt.name)
        async with self._hashing[attempt.is_familiar]:
            self._refuse_if_over_limit(attempt)
            if await password_matches(stored, password):
                self._remember(attempt)
                return stored
            for token_bucket, key in self._limits(attempt):
                token_bucket.spend(key, time.monotonic())
        await self._record_failure(attempt.name if stored else NO_SUCH_USER, attempt.address)
        return None

    @contextlib.asynccontextmanager
    async def _serialized(self, request: web.Request, name: str) -> AsyncIterator[_LoginAttempt]:
        """Serializes the logins of each source, so that each failure is counted before the next guess is
        checked.
        """
        attempt = await self._recognise(request, name[: NAME_LENGTH_AT_MOST + 1])
        self._refuse_if_over_limit(attempt)
        queue = self._queues.get(attempt.source) or _Queue()
        is_crowded = (
            not (queue.length or attempt.is_familiar) and len(self._queues) >= UNFAMILIAR_SOURCES_AT_ONCE
        )
        if is_crowded or queue.length >= WAITING_FOR_EACH_SOURCE:
            raise _too_many("too many logins at once", 2)
        self._queues[attempt.source] = queue
        queue.length += 1
        try:
            async with queue.lock:
                self._refuse_if_over_limit(attempt)
                yield attempt
        finally:
            queue.length -= 1
            if not queue.length:
                del self._queues[attempt.source]

    async def _recognise(self, request: web.Request, name: str) -> _LoginAttempt:
        address = proxies.source_of(request)
        if not self._has_mentioned_proxy and proxies.is_from_untrusted_proxy(request):
            self._has_mentioned_proxy = True
            log.warning(
                "a login has X-Forwarded-For, which is ignored; if this peer is your proxy, name it in "
                "--trusted-proxies, or all of its clients share one limit on failed logins",
                peer=request.remote,
            )
        if (mark := request.cookies.get(BROWSER_COOKIE)) and mark.isascii():
            stored = await accounts.password_hash(self._context.database.api, name)
            if stored and hmac.compare_digest(mark, _browser_mark(stored)):
                return _LoginAttempt(name, address, f"a browser of {name}", is_familiar=True)
        return _LoginAttempt(name, address, address, (name, address) in self._familiar)

    def _remember(self, attempt: _LoginAttempt) -> None:
        self._familiar[attempt.name, attempt.address] = None
        self._familiar.move_to_end((attempt.name, attempt.address))
        if len(self._familiar) > FAMILIAR_AT_MOST:
            self._familiar.popitem(last=False)

    def _limits(self, attempt: _LoginAttempt) -> list[tuple[TokenBucket, Hashable]]:
        own = (self._for_name_at_source, (attempt.name, attempt.source))
        if attempt.is_familiar:
            return [own]
        return [own, (self._for_source, attempt.source), (self._for_name, attempt.name)]

    def _refuse_if_over_limit(self, attempt: _LoginAttempt) -> None:
        now = time.monotonic()
        if wait := max(token_bucket.seconds_to_wait(key, now) for token_bucket, key in self._limits(attempt)):
            raise _too_many("too many failed logins", math.ceil(wait))

    async def _record_failure(self, name: str, address: str) -> None:
        if not self._for_audit_log.seconds_to_wait(name, time.monotonic()):
            self._for_audit_log.spend(name, time.monotonic())
            log.warning("a login failed", user=name, address=address)
            await log_changes(self._context.database.api, [about("user", ANONYMOUS, "login_failed", name)])


LOGIN_THROTTLE = web.AppKey("login_throttle", LoginThrottle)


def _browser_mark(password_hash: str) -> str:
    """Derives the cookie value from the stored hash.

    The salt is secret, so it reveals nothing of the password.
    """
    return hmac.digest(password_hash.encode(), b"browser", "sha256").hex()


def _too_many(problem: str, seconds: int) -> web.HTTPTooManyRequests:
    return web.HTTPTooManyRequests(
        text=f"{problem}; try again in {seconds} s", headers={"Retry-After": str(seconds)}
    )
