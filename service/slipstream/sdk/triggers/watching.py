"""Running a user's trigger for a deferred task, in a process that holds no slot."""

import asyncio
import signal

from msgspec.structs import replace

from slipstream.core.states import TaskState
from slipstream.core.waits import StateQuery
from slipstream.protocol.calls import FindStates
from slipstream.protocol.jobs import Outcome
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.instances import TaskInstance
from slipstream.sdk.runtime.reporting import report, say
from slipstream.sdk.runtime.waiting import TIMED_OUT, Ending, Progress, now, progress_of, waiting_outcome
from slipstream.sdk.triggers import deferral
from slipstream.sdk.triggers.base import BaseTrigger, running


def watch(ti: TaskInstance) -> Outcome:
    progress = progress_of(ti)
    try:
        ending = asyncio.run(_watch(ti, progress))
    except (Exception, SystemExit) as error:
        ending = Ending(error=f"Trigger failure: {report(error)}")
    if ending is None:
        return waiting_outcome(deferral.for_trigger(progress), progress, ti)
    return waiting_outcome(deferral.ready_to_resume(), replace(progress, ending=ending), ti)


async def _watch(ti: TaskInstance, progress: Progress) -> Ending | None:
    """The trigger's result, or None if the process was told to stop, which does not fail the trigger."""
    assert progress.trigger
    trigger: BaseTrigger = deferral.restore(progress.trigger)
    trigger.task_instance = ti
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    first, stop = asyncio.create_task(_first_event(trigger)), asyncio.create_task(stopping.wait())
    seconds = (progress.deadline - now()).total_seconds() if progress.deadline else None
    await asyncio.wait((first, stop), timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    if first.done():
        return Ending(error="Trigger failure: it was cancelled") if first.cancelled() else first.result()
    try:
        if stopping.is_set() and type(trigger).on_kill is not BaseTrigger.on_kill and not _is_deferred(ti):
            await trigger.on_kill()
    finally:
        first.cancel()
        await asyncio.gather(first, return_exceptions=True)
    return None if stopping.is_set() else Ending(error=TIMED_OUT)


async def _first_event(trigger: BaseTrigger) -> Ending:
    async with running(trigger) as events:
        async for event in events:
            say(f"{type(trigger).__name__} fired.")
            return deferral.ending_of(event)
    return Ending(error=f"Trigger failure: {type(trigger).__name__} ended without an event")


def _is_deferred(ti: TaskInstance) -> bool:
    """Whether the task is still deferred.

    It is if the stop came only from a shutdown of the host, and then the work that the trigger watches must
    continue.
    """
    query = StateQuery(dag_id=ti.dag_id, run_ids=(ti.run_id,), task_ids=(ti.task_id,))
    rows = ask(FindStates(query=query)).states
    return any(row.map_index == ti.map_index and row.state == TaskState.DEFERRED for row in rows)
