"""Successes on their way into the leader's next write, which saves each a commit of its own."""

import asyncio
from collections.abc import Callable, Collection

from slipstream.core.scheduling.engine import Engine
from slipstream.protocol.jobs import Outcome

Offer = tuple[str, Outcome, "asyncio.Future[bool]"]


class Successes:
    def __init__(self, engine: Engine, wake_loop: Callable[[], None]) -> None:
        self._engine, self._wake_loop = engine, wake_loop
        self._offers: list[Offer] = []
        self._in_hand: list[Offer] = []
        self._runs: dict[str, int] = {}  # of those in hand that the engine has taken
        self._is_closed = False

    async def commit(self, attempt: str, outcome: Outcome) -> bool:
        """False if the caller has to write it after all."""
        if self._is_closed:
            return False
        committed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._offers.append((attempt, outcome, committed))
        self._wake_loop()
        return await committed

    def gather(self) -> None:
        """At the moment when the loop takes the events, so that none overtakes an event that came first."""
        self._in_hand, self._offers = self._offers, []

    def apply(self) -> None:
        for attempt, outcome, committed in self._in_hand:
            if run := self._engine.succeed(attempt, outcome):
                self._runs[attempt] = run.key
            elif not committed.done():
                committed.set_result(False)

    def settle(self, landed: Collection[int]) -> None:
        for attempt, _, committed in self._in_hand:
            if not committed.done():
                committed.set_result(self._runs.get(attempt) in landed)
        self._in_hand, self._runs = [], {}

    def close(self) -> None:
        self._is_closed = True
        self._in_hand += self._offers
        self.settle(())
