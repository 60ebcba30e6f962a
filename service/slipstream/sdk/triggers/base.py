"""The base of all triggers, and the events that they yield."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar

from slipstream.core.states import TaskState
from slipstream.core.waits import Wait
from slipstream.sdk.basics import LoggingMixin
from slipstream.sdk.runtime.reporting import report
from slipstream.sdk.runtime.waiting import now


class TriggerEvent:
    def __init__(self, payload: Any) -> None:
        self.payload = payload

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"TriggerEvent<{self.payload!r}>"


class BaseTaskEndEvent(TriggerEvent):
    """Ends the deferred task without calling its method."""

    task_instance_state: ClassVar[TaskState]

    def __init__(self, *, xcoms: dict[str, Any] | None = None) -> None:
        super().__init__(self.task_instance_state.value)
        self.xcoms = xcoms


class TaskSuccessEvent(BaseTaskEndEvent):
    task_instance_state = TaskState.SUCCESS


class TaskFailedEvent(BaseTaskEndEvent):
    task_instance_state = TaskState.FAILED


class TaskSkippedEvent(BaseTaskEndEvent):
    task_instance_state = TaskState.SKIPPED


@dataclass
class StartTriggerArgs:
    """The deferral with which an operator that has `start_from_trigger` begins, in place of `execute`."""

    trigger_cls: str
    next_method: str
    trigger_kwargs: dict[str, Any] | None = None
    next_kwargs: dict[str, Any] | None = None
    timeout: timedelta | None = None


class BaseTrigger(LoggingMixin):
    """A subclass implements `serialize`, and `run` as an async generator of events."""

    task_instance: Any = None
    trigger_id: int | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__()

    def serialize(self) -> tuple[str, dict[str, Any]]:
        """The path of its class, and the arguments from which another process makes it again."""
        raise NotImplementedError(f"{type(self).__name__} has no serialize method")

    def run(self) -> AsyncIterator[TriggerEvent]:
        raise NotImplementedError(f"{type(self).__name__} has no run method")

    async def cleanup(self) -> None:
        """Called when `run` has ended, for whatever reason."""

    async def on_kill(self) -> None:
        """Stop the work that the trigger watches. Called when somebody clears or marks the deferred task."""


class BaseEventTrigger(BaseTrigger):
    """A trigger that may also watch for an asset."""


class StandardTrigger(BaseTrigger):
    """A built-in trigger. The server waits for it without a process, unless a subclass overrides `run`."""

    _sdk_arguments: ClassVar[tuple[str, ...]]
    poke_interval: float = 1

    def _sdk_pending_wait(self) -> Wait | None:
        """Check the condition once.

        Returns what is still to be waited for, or None if the trigger has fired.
        """
        raise NotImplementedError

    def _sdk_event(self) -> TriggerEvent:
        """The event, once `_sdk_pending_wait` has returned None."""
        raise NotImplementedError

    def serialize(self) -> tuple[str, dict[str, Any]]:
        owner = next(base for base in type(self).__mro__ if "_sdk_arguments" in vars(base))
        return f"{owner.__module__}.{owner.__name__}", {
            name: getattr(self, name) for name in self._sdk_arguments
        }

    async def run(self) -> AsyncIterator[TriggerEvent]:
        import asyncio

        while wait := await asyncio.to_thread(self._sdk_pending_wait):
            left = (wait.until - now()).total_seconds() if wait.until else self.poke_interval
            await asyncio.sleep(min(left, self.poke_interval))
        yield self._sdk_event()


@asynccontextmanager
async def running(trigger: BaseTrigger) -> AsyncIterator[AsyncIterator[TriggerEvent]]:
    """Gives a trigger's events. However the block ends, the trigger is closed and cleaned up."""
    events = _checked(trigger)
    try:
        yield events
    finally:
        try:
            await events.aclose()
        finally:
            try:
                await trigger.cleanup()
            except Exception as error:  # as in Airflow, it does not undo an event
                report(error)


async def _checked(trigger: BaseTrigger) -> AsyncGenerator[TriggerEvent]:
    name = type(trigger).__name__
    events: object = trigger.run()
    if not isinstance(events, AsyncIterator):
        raise TypeError(f"{name}.run must be an `async def` that yields a TriggerEvent")
    try:
        async for event in events:
            if not isinstance(event, TriggerEvent):
                raise TypeError(f"{name}.run must yield a TriggerEvent, not {event!r:.100}")
            yield event
    finally:
        if isinstance(events, AsyncGenerator):
            await events.aclose()
