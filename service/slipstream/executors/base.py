"""The small protocol between the scheduler and whatever runs its jobs."""

from typing import NoReturn, Protocol

from msgspec import Struct

from slipstream.protocol.jobs import CallbackJob, Outcome, Reply, TaskJob
from slipstream.protocol.wire import AnyCall


class SupervisorSnapshot(Struct, frozen=True):
    """What a supervisor holds. Jobs of earlier supervisors of its home that are not here are dead."""

    home: str  # stays the same for one home folder
    supervisor: str  # changes when a supervisor dies, and may have lost jobs
    jobs: frozenset[str]  # running, or ended with a result that is not yet committed


class Server(Protocol):
    """What an executor calls. The coroutines wait through a database outage."""

    async def finish(self, job_id: str, outcome: Outcome) -> None:
        """Returns once the outcome is committed. Repeating it is harmless."""

    async def answer(self, job_id: str, call: AnyCall) -> Reply: ...

    def reconnected(self) -> None:
        """Jobs may have gone missing, so a new census is due."""


class Executor(Protocol):
    async def run(self, server: Server) -> NoReturn:
        """Carry jobs, calls and results until cancelled. Running jobs outlive this."""

    async def supervisor_snapshot(self) -> SupervisorSnapshot:
        """Wait until jobs can be run. The answer covers every job submitted before.

        Only the leader asks. What another server submits afterwards is not run.
        """

    def submit(self, job: TaskJob | CallbackJob) -> None:
        """Start a job, unless it is known already. If it gets lost, `reconnected` follows."""

    def stop(self, job_id: str, reason: str) -> None:
        """End a job's processes. Its outcome arrives when they are gone."""
