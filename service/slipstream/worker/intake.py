"""The protocol between a worker and whatever brings it the ids of attempts."""

from typing import NoReturn, Protocol


class AttemptSink(Protocol):
    """A worker's slots. Call it on its event loop."""

    async def room(self) -> None:
        """Returns once it has a free slot and a lease. That is never, once it drains."""

    def has_room(self) -> bool: ...

    def take(self, attempt: str) -> None:
        """It fills a slot at once, which comes free when the attempt ends or its claim is refused.

        Without room it does nothing, and the server sends the attempt again later.
        """


class Intake(Protocol):
    async def run(self, attempt_sink: AttemptSink) -> NoReturn:
        """Until cancelled, which is how a drain begins. It outlasts any failure of its engine."""
