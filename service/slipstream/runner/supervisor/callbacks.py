"""Keeps track of the callbacks that a job calls, since its process may not live to tell how they ended."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from slipstream.protocol.jobs import CallbackResult


class CallbackResults:
    def __init__(self) -> None:
        self._results: dict[tuple[str, int], CallbackResult] = {}

    def update(self, results: Iterable[CallbackResult]) -> None:
        self._results.update(((result.kind, result.position), result) for result in results)

    def so_far(self) -> tuple[CallbackResult, ...]:
        return tuple(self._results.values())

    def fail_unfinished(self, error: str, now: datetime) -> None:
        for key, result in self._results.items():
            if result.state in ("pending", "running"):
                cause = error if result.state == "running" else f"it was not called: {error}"
                self._results[key] = replace(result, state="failed", error=cause, ended_at=now)
