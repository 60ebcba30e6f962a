"""Computes the delay between a failed try and the next one."""

import math
import zlib

from slipstream.core.dag.spec import TaskSpec

LONGEST_BACKOFF = 24 * 60 * 60


def retry_delay(task: TaskSpec, try_number: int, seed: str) -> float:
    """Returns the delay in seconds.

    As in Airflow, an exponential back-off lies between the grown delay and twice that. `seed` picks the point
    in that range.
    """
    if task.retry_backoff <= 0 or task.retry_backoff == 1:
        return task.retry_delay
    try:
        least = max(1, math.ceil(task.retry_delay * task.retry_backoff ** (try_number - 1)))
    except OverflowError:
        least = LONGEST_BACKOFF
    delay = min(least + zlib.crc32(seed.encode()) % least, LONGEST_BACKOFF)
    return delay if task.max_retry_delay is None else min(delay, task.max_retry_delay)
