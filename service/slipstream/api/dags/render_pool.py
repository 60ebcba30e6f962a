"""The single thread in which text is parsed, compared and highlighted for display."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# This work holds the GIL, so more threads would only take time from the scheduler.
_THREAD = ThreadPoolExecutor(1, "render_pool")


async def run_in_render_pool(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREAD, work, *arguments)
