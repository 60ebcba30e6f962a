"""How the API ends, so that each request that reached it gets an answer.

While running tasks have their grace period, the server is *stopping*: it is not ready, but serves as usual.
In its last moments it is *closing*: it refuses new requests, and answers those that wait.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TypedDict

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from slipstream.api.framework.http import respond

ANSWER_SECONDS = 1  # for the requests that are under way when the server closes
STOPPING = "the server is stopping"
# What a caller must know if its request is cut short, once that request has changed something.
DONE_SO_FAR = web.RequestKey("done_so_far", str)


class Interruption(TypedDict):
    """Why a wait has ended early, and the path and query of the GET request that goes on with it."""

    detail: str
    resume: str


def interruption(subject: str, resume: URL) -> Interruption:
    return {"detail": f"{STOPPING}; to go on following {subject}, GET {resume}", "resume": str(resume)}


class Shutdown:
    def __init__(self) -> None:
        self.is_stopping = False
        self.closing = asyncio.Event()
        self._deadlines: set[asyncio.Timeout] = set()  # one for each request that is under way
        self._all_answered = asyncio.Event()
        self.on_close: list[Callable[[], None]] = []

    async def close(self) -> None:
        """Returns once each request has been answered, or else after `ANSWER_SECONDS`."""
        self.closing.set()
        for notify in self.on_close:
            notify()
        if self._deadlines:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._all_answered.wait(), ANSWER_SECONDS)
        for deadline in self._deadlines:
            deadline.reschedule(0)

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self.closing.is_set():
            response: web.StreamResponse = _unavailable("nothing was done; try again")
        else:
            response = await self._handle(request, handler)
        if self.is_stopping:
            response.force_close()  # the next request could meet the moment when the connection is closed
        return response

    async def _handle(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                return await handler(request)
        except TimeoutError:
            if request.writer.output_size and request.transport:
                request.transport.abort()  # the answer has begun, and must not look complete
            return _unavailable(request.get(DONE_SO_FAR, "it could not finish this request; try again"))
        finally:
            self._deadlines.remove(deadline)
            if self.closing.is_set() and not self._deadlines:
                self._all_answered.set()


SHUTDOWN = web.AppKey("shutdown", Shutdown)


def _unavailable(consequence: str) -> web.Response:
    response = respond({"detail": f"{STOPPING}, and {consequence}"}, 503)
    response.headers["Retry-After"] = "1"
    return response
