"""What the client raises. Each is a SlipstreamError, and can be pickled."""

from slipstream.client.models import Ending, Json, Run
from slipstream.common import errors
from slipstream.common.errors import SlipstreamError


class UnavailableError(SlipstreamError):
    """The server is down, or cannot answer for now. What was asked may have been done."""

    idempotency_key: str | None = None  # of a trigger, which is safe to send again with it


class ApiError(SlipstreamError):
    """The server has refused the request."""

    def __init__(self, message: str, status: int, body: Json) -> None:
        super().__init__(message, status, body)
        self.status, self.body = status, body

    def __str__(self) -> str:
        return str(self.args[0])


class NotFoundError(ApiError, errors.NotFoundError):
    """There is no such DAG, run or task."""


class ConflictError(ApiError):
    """The present state rules the request out, as when a run id is taken."""


class EventsLostError(SlipstreamError):
    """The server no longer has the events that come next. Read the state anew, and follow from now."""


class RunFailedError(SlipstreamError):
    """The run has failed, timed out, been cancelled or been marked as failed."""

    def __init__(self, run: Run, ending: Ending) -> None:
        super().__init__(run, ending)
        self.run, self.ending = run, ending

    def __str__(self) -> str:
        return f"{self.run.run_id} of {self.run.dag_id} did not succeed: {self.run.reason}"


class WaitTimeoutError(SlipstreamError, TimeoutError):
    """The run was not seen to end in time. It goes on."""
