"""The exceptions that DAG files raise and catch, under Airflow's names."""

from datetime import datetime, timedelta
from typing import Any

from slipstream.sdk.dates import aware, in_utc


class AirflowException(Exception):
    """Fails the try. The task's `retries` decide what follows."""


class AirflowSkipException(AirflowException):
    """Ends the task as skipped."""


class AirflowFailException(AirflowException):
    """Fails the task with no retry."""


class AirflowSensorTimeout(AirflowException):
    """A wait has lasted too long. The task is not retried."""


class AirflowTaskTimeout(BaseException):
    """`execution_timeout` has passed. `except Exception` does not catch it."""


class AirflowTaskTerminated(BaseException):
    """The task was told to stop. `except Exception` does not catch it."""


class AirflowBadRequest(AirflowException):
    pass


class AirflowConfigException(AirflowException):
    pass


class AirflowNotFoundException(AirflowException):
    pass


class AirflowOptionalProviderFeatureException(AirflowException):
    pass


class AirflowTimetableInvalid(AirflowException):
    pass


class AirflowDagCycleException(AirflowException):
    pass


class AirflowDagDuplicatedIdException(AirflowException):
    pass


class DuplicateTaskIdFound(AirflowException):
    pass


class ParamValidationError(AirflowException, ValueError):
    pass


class DagNotFound(AirflowNotFoundException):
    pass


class DagRunNotFound(AirflowNotFoundException):
    pass


class TaskNotFound(AirflowNotFoundException):
    pass


class NodeNotFound(TaskNotFound, KeyError):
    """Raised by `dag[...]` and `group[...]`."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it


class TaskInstanceNotFound(AirflowNotFoundException):
    pass


class XComNotFound(AirflowException):
    pass


class UnmappableXComTypePushed(AirflowException):
    pass


class UnmappableXComLengthPushed(AirflowException):
    pass


class TaskDeferralError(AirflowException):
    pass


class TaskDeferralTimeout(AirflowException):
    pass


class AirflowRuntimeError(Exception):
    pass


class DagRunAlreadyExists(AirflowBadRequest):
    pass


class DagIsPaused(AirflowException):
    pass


class ExternalTaskFailedError(AirflowException):
    pass


class ExternalDagFailedError(AirflowException):
    pass


class ExternalDagNotFoundError(AirflowException):
    pass


class ExternalTaskNotFoundError(AirflowException):
    pass


class HITLTimeoutError(AirflowException):
    pass


class HITLRejectException(AirflowException):
    pass


class AirflowProviderDeprecationWarning(DeprecationWarning):
    pass


class RemovedInAirflow3Warning(DeprecationWarning):
    pass


class RemovedInAirflow4Warning(DeprecationWarning):
    pass


class TaskDeferred(BaseException):
    """Ends the process. When the trigger fires, the try resumes in the named method."""

    def __init__(
        self,
        *,
        trigger: Any,
        method_name: str,
        kwargs: dict[str, Any] | None = None,
        timeout: timedelta | float | None = None,
    ) -> None:
        super().__init__()
        self.trigger = trigger
        self.method_name = method_name
        self.kwargs = kwargs
        self.timeout = timedelta(seconds=timeout) if isinstance(timeout, int | float) else timeout


class AirflowRescheduleException(AirflowException):
    """Ends the process. At that date the try starts over, from `execute`."""

    def __init__(self, reschedule_date: datetime) -> None:
        super().__init__()
        self.reschedule_date = in_utc(aware(reschedule_date, "reschedule_date"))


__all__ = [
    name for name, value in globals().items() if isinstance(value, type) and issubclass(value, BaseException)
]
