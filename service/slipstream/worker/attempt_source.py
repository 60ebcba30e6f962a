"""The interfaces between a worker and its source of attempt ids, such as a Celery queue."""

from typing import NoReturn, Protocol


class AttemptSink(Protocol):
    """Accepts attempts into a worker's slots. Call it on the worker's event loop."""

    async def room(self) -> None:
        """Wait until the worker has a free slot and a lease.

        Once the worker is draining, this never returns.
        """

    def has_room(self) -> bool: ...

    def take(self, attempt: str) -> None:
        """Fill a slot with the attempt at once. The slot is freed when the attempt ends or its claim is
        refused.

        With no free slot this does nothing, and the server sends the attempt again later.
        """


class Intake(Protocol):
    async def run(self, attempt_sink: AttemptSink) -> NoReturn:
        """Feed attempts to the sink until cancelled, which is how a drain begins.

        This survives any failure of the broker.
        """
