"""Following the event log, with no event lost or repeated when the connection breaks."""

from collections.abc import AsyncGenerator, Mapping
from typing import Self

import msgspec

from slipstream.client.errors import ApiError, EventsLostError
from slipstream.client.exchange import Request
from slipstream.client.models import Event, Json
from slipstream.client.session import Session
from slipstream.client.transport import run_blocking
from slipstream.common.errors import SlipstreamError


class AsyncEventStream:
    """It connects when its `async with` block is entered, or else when the first event is asked for."""

    def __init__(self, session: Session, query: Mapping[str, object], after: int | None = None) -> None:
        self._session, self._query, self._after = session, query, after
        self._messages: AsyncGenerator[Json] | None = None
        self._is_closed = False

    def _resume(self) -> Request:
        return Request("GET", "/events", {**self._query, "after": self._after})

    async def receive(self) -> Json:
        """The next event or keep-alive, as JSON. Each connection begins with a keep-alive."""
        if self._is_closed:
            raise SlipstreamError("the stream of events is closed")
        # An error or a cancellation ends the generator, and the next call then starts another.
        messages, self._messages = self._messages or self._session.follow(self._resume), None
        try:
            message = await anext(messages)
        except ApiError as error:
            # An id that the log has not reached is refused too. A restore of the database leads to that.
            if error.status == 410 or (error.status == 422 and str(error).startswith("after:")):
                raise EventsLostError(str(error)) from None
            raise
        self._messages, self._after = messages, message["id"]
        return message

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while (message := await self.receive())["type"] == "keepalive":
            pass
        return msgspec.convert(message, Event)

    async def __aenter__(self) -> Self:
        if not self._messages:
            await self.receive()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closed = True
        if self._messages:
            await self._messages.aclose()


class EventStream:
    """It connects when its `with` block is entered, or else when the first event is asked for."""

    def __init__(self, stream: AsyncEventStream) -> None:
        self._stream = stream

    def receive(self) -> Json:
        """The next event or keep-alive, as JSON."""
        return run_blocking(self._stream.receive())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        return run_blocking(self._stream.__anext__())

    def __enter__(self) -> Self:
        run_blocking(self._stream.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        run_blocking(self._stream.__aexit__())
