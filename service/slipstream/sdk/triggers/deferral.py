"""The task's side of a deferral: saving its trigger, and resuming once the trigger has fired."""

from functools import reduce
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from slipstream.common import values
from slipstream.core.states import TaskState
from slipstream.core.waits import ForTime, ForTrigger, Wait
from slipstream.sdk.basics import XCOM_RETURN_KEY
from slipstream.sdk.exceptions import AirflowFailException, AirflowSkipException, TaskDeferred
from slipstream.sdk.helpers import import_string
from slipstream.sdk.runtime.waiting import (
    FAILED,
    TIMED_OUT,
    Ending,
    Progress,
    SavedTrigger,
    Suspended,
    now,
    progress_of,
)
from slipstream.sdk.triggers.base import BaseTaskEndEvent, BaseTrigger, StandardTrigger, TriggerEvent

if TYPE_CHECKING:
    from slipstream.sdk.runtime.instances import TaskInstance


def save(trigger: BaseTrigger) -> SavedTrigger:
    if not isinstance(trigger, BaseTrigger):
        raise TypeError(f"a task can defer to a BaseTrigger, not to {trigger!r:.100}")
    path, kwargs = trigger.serialize()
    module, _, name = path.rpartition(".")
    # The class's own module is preferred to the one in the path, since a DAG file is not imported under its
    # own name.
    for base in type(trigger).__mro__:
        if base.__name__ == name:
            module, name = base.__module__, base.__qualname__
            break
    if "<locals>" in name:
        raise TypeError(f"the trigger class {name} must be defined at the top level of a module")
    return SavedTrigger(module, name, values.encode_as(f"the arguments of {name}", kwargs))


def restore(saved: SavedTrigger) -> Any:
    trigger_class: Any = reduce(getattr, saved.qualname.split("."), values.import_stored(saved.module))
    return trigger_class(**values.decode(saved.kwargs))


def ending_of(event: TriggerEvent) -> Ending:
    if isinstance(event, BaseTaskEndEvent):
        xcoms = values.encode_as("the XComs of the trigger's event", event.xcoms or {})
        return Ending(payload=xcoms, task_state=event.task_instance_state)
    return Ending(payload=values.encode_as("the trigger's event", event.payload))


def at_start(ti: "TaskInstance") -> TaskDeferred:
    """The deferral with which a task that has `start_from_trigger` begins."""
    start = ti.task.start_trigger_args
    assert start
    kwargs = ti.task._sdk_rendered_as_fields(start.trigger_kwargs or {}, ti.context)
    trigger = import_string(start.trigger_cls)(**kwargs)
    return TaskDeferred(
        trigger=trigger, method_name=start.next_method, kwargs=start.next_kwargs, timeout=start.timeout
    )


def begin(deferral: TaskDeferred, ti: "TaskInstance") -> Suspended:
    before = progress_of(ti)
    progress = Progress(
        began=before.began,
        reschedules=before.reschedules,
        timed=True,
        trigger=save(deferral.trigger),
        method=deferral.method_name,
        kwargs=values.encode_as(f"the kwargs for {deferral.method_name}", deferral.kwargs or {}),
        deadline=None if deferral.timeout is None else now() + deferral.timeout,
    )
    found = _check_trigger(progress) if _needs_no_process(type(deferral.trigger)) else for_trigger(progress)
    if isinstance(found, Ending):
        return Suspended(ready_to_resume(), replace(progress, ending=found))
    return Suspended(found, progress)


def for_trigger(progress: Progress) -> Wait:
    assert progress.trigger
    return ForTrigger(deferred=True, about=f"its trigger {progress.trigger.qualname}")


def ready_to_resume() -> Wait:
    return ForTime(until=now(), deferred=True, about="its turn to go on")


def _needs_no_process(kind: type[BaseTrigger]) -> bool:
    return kind.run is StandardTrigger.run and kind.cleanup is BaseTrigger.cleanup


def _check_trigger(progress: Progress) -> Ending | Wait:
    assert progress.trigger
    trigger = restore(progress.trigger)
    if not _needs_no_process(type(trigger)):
        return for_trigger(progress)
    wait: Wait | None = trigger._sdk_pending_wait()
    return replace(wait, deferred=True) if wait else ending_of(trigger._sdk_event())


def resume_deferred(ti: "TaskInstance", progress: Progress) -> Any:
    assert progress.method
    ending = progress.ending or _check_trigger(progress)
    if not isinstance(ending, Ending):
        if progress.deadline is None or now() < progress.deadline:
            raise Suspended(ending, progress)
        ending = Ending(error=TIMED_OUT)
    call = ti.task.resume_execution
    if ending.error:
        return call(FAILED, {"error": ending.error}, ti.context)
    payload = values.decode(ending.payload)
    if ending.task_state:
        return _end(ti, ending.task_state, payload)
    kwargs = values.decode(progress.kwargs) | {"event": payload}
    return call(progress.method, kwargs, ti.context)


def _end(ti: "TaskInstance", state: str, xcoms: dict[str, Any]) -> Any:
    result = xcoms.pop(XCOM_RETURN_KEY, None) if state == TaskState.SUCCESS else None
    for key, value in xcoms.items():
        ti.xcom_push(key, value)
    if state == TaskState.SKIPPED:
        raise AirflowSkipException("its trigger skipped it")
    if state == TaskState.FAILED:
        raise AirflowFailException("its trigger failed it")
    return result
