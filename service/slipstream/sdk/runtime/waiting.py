"""What a try stores when it ends its process to wait, for the later process that resumes it."""

import signal
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from msgspec import Struct, json
from msgspec.structs import replace

from slipstream.common.words import storable
from slipstream.core.waits import ForTime, Wait
from slipstream.protocol.calls import FetchResume, FindFirstWait
from slipstream.protocol.jobs import Outcome
from slipstream.sdk.exceptions import AirflowTaskTimeout
from slipstream.sdk.runtime.channel import ask

if TYPE_CHECKING:
    from slipstream.sdk.authoring.operator import BaseOperator
    from slipstream.sdk.runtime.instances import TaskInstance

# How Airflow tells `resume_execution` of a failure. Operators that override it look for these words.
FAILED = "__fail__"
TIMED_OUT = "Trigger timeout"


class SavedTrigger(Struct, frozen=True):
    module: str
    qualname: str
    kwargs: str  # as `common.values` encodes it, like the other values here


class Ending(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The result of a trigger: an event or an error."""

    payload: str = "null"
    task_state: str | None = None  # if the event ends the task; the payload then holds its XComs
    error: str | None = None


class Progress(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The state of a try that is stored while it waits."""

    began: datetime
    reschedules: int = 0
    timed: bool = False  # the wait counts towards execution_timeout
    trigger: SavedTrigger | None = None
    # The remaining fields are set only for a deferral.
    method: str | None = None
    kwargs: str = "{}"
    deadline: datetime | None = None
    ending: Ending | None = None


class Suspended(BaseException):
    """Ends the process with a wait that the SDK has already computed."""

    def __init__(self, wait: Wait, progress: Progress) -> None:
        super().__init__()
        self.wait = wait
        self.progress = progress


def now() -> datetime:
    return datetime.now(UTC)


def progress_of(ti: "TaskInstance") -> Progress:
    if "_progress" not in vars(ti):
        saved = ask(FetchResume()).text if ti.info.resumed or ti.info.watching else None
        vars(ti)["_progress"] = json.decode(saved, type=Progress) if saved else Progress(began=_began(ti))
    progress: Progress = vars(ti)["_progress"]
    return progress


def _began(ti: "TaskInstance") -> datetime:
    """The moment from which a sensor's timeout counts."""
    if getattr(ti.task, "reschedule", False) and ti.dag_run.dialect_defaults.sensor_timeout_spans_tries:
        # Clearing a task renews its retries, and restarts the timeout too.
        first_try = max(ti.info.max_tries - ti.task.retries, 0) + 1
        if ti.info.try_number > first_try and (began := ask(FindFirstWait(from_try=first_try)).text):
            return datetime.fromisoformat(began)
    return now()


def reschedule_count(ti: "TaskInstance") -> int:
    return progress_of(ti).reschedules if ti.info.resumed else 0


def execution_deadline(ti: "TaskInstance") -> datetime | None:
    return ti.info.start_date + ti.task.execution_timeout if ti.task.execution_timeout else None


def earliest(*moments: datetime | None) -> datetime | None:
    return min(filter(None, moments), default=None)


def may_suspend(task: "BaseOperator", context: Mapping[str, Any]) -> bool:
    """Whether a built-in operator may end its process to wait.

    It may not if users' code has to continue in that process, or would be called again by the next one.
    """
    if context.get("task") is not task or task.dag.get_task(task.task_id)._pre_execute_hook:
        return False
    steps = filter(None, (getattr(task, name, None) for name in ("pre_execute", "execute", "poke")))
    return all(getattr(step, "__module__", "").startswith("slipstream.") for step in steps)


def waiting_outcome(wait: Wait, progress: Progress, ti: "TaskInstance") -> Outcome:
    until = earliest(wait.until, progress.deadline, execution_deadline(ti) if progress.timed else None)
    return Outcome(
        state="waiting",
        wait=replace(wait, until=until, about=storable(wait.about)[:500]),
        resume=json.encode(progress).decode(),
    )


def rescheduled(until: datetime, ti: "TaskInstance") -> Suspended:
    before = progress_of(ti)
    wait = ForTime(until=until, about="its next poke")
    return Suspended(wait, Progress(began=before.began, reschedules=before.reschedules + 1))


def restore_time_limit(ti: "TaskInstance", progress: Progress) -> None:
    """In a try that has waited, the original time limit still applies."""
    if progress.timed and (deadline := execution_deadline(ti)):
        left = (deadline - now()).total_seconds()
        if left <= 0:
            raise AirflowTaskTimeout(f"its execution_timeout of {ti.task.execution_timeout} passed in a wait")
        signal.setitimer(signal.ITIMER_REAL, left)
