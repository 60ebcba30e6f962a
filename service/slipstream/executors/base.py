"""The interfaces between the scheduler and the executor that runs jobs on the server's own host."""

from typing import NoReturn, Protocol

from msgspec import Struct

from slipstream.protocol.calls import Reply
from slipstream.protocol.jobs import CallbackJob, Outcome, TaskJob
from slipstream.protocol.wire import AnyCall


class SupervisorSnapshot(Struct, frozen=True):
    """The jobs that a supervisor has.

    Any job of an earlier supervisor of the same home that is not listed is dead.
    """

    home: str  # stays the same for one home folder
    supervisor: str  # changes when a supervisor dies, and may have lost jobs
    jobs: frozenset[str]  # running, or ended with a result that is not yet committed


class Server(Protocol):
    """The server's methods that an executor calls. The coroutines wait through a database outage."""

    async def finish(self, job_id: str, outcome: Outcome) -> None:
        """Returns once the outcome is committed. Repeating it is harmless."""

    async def answer(self, job_id: str, call: AnyCall) -> Reply: ...

    def reconnected(self) -> None:
        """Report that jobs may have been lost, so the server must take a new supervisor snapshot."""


class Executor(Protocol):
    async def run(self, server: Server) -> NoReturn:
        """Pass jobs, their calls and their results along until cancelled.

        Running jobs survive the cancellation.
        """

    async def supervisor_snapshot(self) -> SupervisorSnapshot:
        """Wait until jobs can be run, and list the supervisor's jobs, including all that were submitted
        before.

        Only the leader calls this. Afterwards the supervisor does not run jobs that another server submits.
        """

    def submit(self, job: TaskJob | CallbackJob) -> None:
        """Start a job, unless it is known already. If it gets lost, `reconnected` follows."""

    def stop(self, job_id: str, reason: str) -> None:
        """End a job's processes. Its outcome arrives when they are gone."""
