"""Requests and streams that outlast a restart of the server."""

import contextlib
import math
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import NamedTuple

from slipstream.client.errors import UnavailableError
from slipstream.client.exchange import LINES, Request, decode, not_the_api, read_json
from slipstream.client.models import Json
from slipstream.client.transport import Response, Transport
from slipstream.common.errors import SlipstreamError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2
_KEEPALIVE_SECONDS = 15  # the longest that the server leaves a stream silent
_LEAST_SECONDS = 1  # for the start of an answer, so that even a wait with no time left looks once


class Session(NamedTuple):
    """A `deadline` is a time of the monotonic clock."""

    transport: Transport
    open: Callable[[Request, float], Awaitable[Response]]
    answer_seconds: float
    retry_seconds: float
    on_outage: Callable[[], None] = lambda: None  # called when the server has stopped answering

    async def call(
        self, request: Request, *, is_repeatable: bool = False, deadline: float = math.inf
    ) -> Json:
        """Only a request that reads, or that `is_repeatable`, is ever sent twice."""
        outage = _Outage(self, deadline)
        while True:
            try:
                seconds = self._seconds_to_answer(deadline)
                return await read_json(await self.open(request, seconds), seconds)
            except UnavailableError as error:
                if not (is_repeatable or request.method == "GET"):
                    raise
                await outage.pause_or_raise(error)

    async def lines(self, request: Request, deadline: float = math.inf) -> AsyncGenerator[Json]:
        """The lines of JSON of one response. A line that was cut off is left out."""
        seconds = self._seconds_to_answer(deadline)
        response = await self.open(request._replace(headers={"Accept": LINES}), seconds)
        with contextlib.closing(response):
            if not (response.header("Content-Type") or "").startswith(LINES):
                raise SlipstreamError(not_the_api(response))
            unread = bytearray()
            while seconds > 0 and (piece := await response.read(seconds)):
                unread += piece
                if b"\n" in piece:
                    *whole, unread = unread.split(b"\n")
                    for line in whole:
                        yield decode(response, line)
                seconds = min(self.answer_seconds + _KEEPALIVE_SECONDS, deadline - time.monotonic())

    async def follow(self, resume: Callable[[], Request], deadline: float = math.inf) -> AsyncGenerator[Json]:
        """The lines of a stream, for which `resume` gives a new request whenever it ends."""
        outage = _Outage(self, deadline)
        while True:
            try:
                async with contextlib.aclosing(self.lines(resume(), deadline)) as lines:
                    async for line in lines:
                        outage.end()
                        if line.get("type") != "interrupted":
                            yield line
                raise UnavailableError("the server has ended the stream")
            except UnavailableError as error:
                await outage.pause_or_raise(error)

    def _seconds_to_answer(self, deadline: float) -> float:
        return min(self.answer_seconds, max(deadline - time.monotonic(), _LEAST_SECONDS))


class _Outage:
    def __init__(self, session: Session, deadline: float) -> None:
        self._session, self._deadline = session, deadline
        self.end()

    def end(self) -> None:
        self._began: float | None = None
        self._pause = _FIRST_PAUSE

    async def pause_or_raise(self, error: UnavailableError) -> None:
        now = time.monotonic()
        if self._began is None:
            self._began = now
            self._session.on_outage()
        if (left := min(self._began + self._session.retry_seconds, self._deadline) - now) <= 0:
            raise error
        # The pauses vary, so that a restarted server does not meet all of its clients at once.
        await self._session.transport.sleep(min(left, self._pause * random.SystemRandom().uniform(0.5, 1)))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
