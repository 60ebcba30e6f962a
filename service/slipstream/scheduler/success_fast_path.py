"""Passes simple successes to the leader loop, which stores them with its next write.

That saves each of them a commit of its own. `is_fast_path_success` decides which outcomes qualify.
"""

import asyncio
from collections.abc import Callable, Collection

from slipstream.core.scheduling.engine import Engine
from slipstream.protocol.jobs import Outcome

Offer = tuple[str, Outcome, "asyncio.Future[bool]"]


class SuccessFastPath:
    def __init__(self, engine: Engine, wake_loop: Callable[[], None]) -> None:
        self._engine, self._wake_loop = engine, wake_loop
        self._offers: list[Offer] = []
        self._batch: list[Offer] = []
        # the run's key, for each attempt in the batch that the engine accepted
        self._runs: dict[str, int] = {}
        self._is_closed = False

    async def commit(self, attempt: str, outcome: Outcome) -> bool:
        """Waits until the leader has stored the outcome.

        Returns False if the caller must store it instead.
        """
        if self._is_closed:
            return False
        committed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._offers.append((attempt, outcome, committed))
        self._wake_loop()
        return await committed

    def gather(self) -> None:
        """Takes the waiting successes as the next batch.

        The loop calls this at the moment when it takes its events, so that no success overtakes an earlier
        event.
        """
        self._batch, self._offers = self._offers, []

    def apply(self) -> None:
        for attempt, outcome, committed in self._batch:
            if run := self._engine.succeed(attempt, outcome):
                self._runs[attempt] = run.key
            elif not committed.done():
                committed.set_result(False)

    def settle(self, written: Collection[int]) -> None:
        for attempt, _, committed in self._batch:
            if not committed.done():
                committed.set_result(self._runs.get(attempt) in written)
        self._batch, self._runs = [], {}

    def close(self) -> None:
        self._is_closed = True
        self._batch += self._offers
        self.settle(())
