"""A token-bucket rate limiter for many keys, in bounded memory."""

from collections import OrderedDict
from collections.abc import Hashable


class TokenBucket:
    """Each key has `burst` to spend, and gets one back every `refill_seconds`."""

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
