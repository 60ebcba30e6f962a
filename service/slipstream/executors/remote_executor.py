"""The interfaces between the leader and a remote executor, which runs attempts on other hosts.

A remote executor only delivers an attempt's id to a worker. The worker then claims the attempt from a server,
and all further communication is between those two. So an id may be sent twice, late or needlessly, and the
attempt still runs only once.
"""

from collections.abc import Collection
from importlib.util import find_spec
from typing import NamedTuple, NoReturn, Protocol

from slipstream.core.settings import Remote
from slipstream.core.slot_groups import ExecutorName

_PACKAGES = {"celery": "celery", "kubernetes": "kubernetes_asyncio"}


def lacking(executor: ExecutorName, remote: Remote) -> str | None:
    """Say what must be installed or configured before the executor can be used, or return None if it is
    ready.
    """
    if not find_spec(_PACKAGES[executor]):
        return f"the extra is missing; install Slipstream again, as in pip install '.[{executor}]'"
    needed = {"BROKER_URL": remote.broker_url, "WORKER_TOKEN": remote.worker_token}
    for name, value in (needed if executor == "celery" else {"SERVER_URL": remote.server_url}).items():
        if not value:
            return f"SLIPSTREAM_{name} is not set"
    return None


class LaunchRequest(NamedTuple):
    attempt: str
    queue: str
    executor_config: str  # as in `TaskSpec`
    token: str  # lets its bearer run this attempt, and nothing else
    # These fields let people identify the attempt.
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int
    is_repeat: bool = False  # it may have been sent before, by an earlier leader too


class ExecutorEvents(Protocol):
    """The status callbacks of a remote executor.

    The coroutines wait through a database outage, and are idempotent.
    """

    def set_trouble(self, why: str | None) -> None:
        """Report why no attempt can be sent, or with None, that sending works again.

        The reason is a clause that is shown to users, and contains no secret.
        """

    async def set_status_message(self, attempt: str, why: str | None) -> None:
        """Record why the attempt has not started or, if it has, the likely cause should its lease expire."""

    async def attempt_failed(self, attempt: str, cause: str) -> None:
        """Report that none of the attempt's processes is left or will ever start.

        Its try fails unless it has ended.
        """

    async def attempt_disrupted(self, attempt: str, cause: str) -> None:
        """Like `attempt_failed`, except that an attempt which no worker has claimed is sent again instead."""


class RemoteExecutor(Protocol):
    async def run(self, executor_events: ExecutorEvents) -> NoReturn:
        """Run for as long as this server leads.

        This survives any failure of the broker or cluster, and running attempts survive its cancellation.
        """

    def send(self, launch_request: LaunchRequest) -> None:
        """Send an attempt without blocking.

        The leader repeats this with backoff until a worker claims the attempt.
        """

    def keep_only(self, attempts: Collection[str]) -> None:
        """Called every few seconds with all live attempts, which include all that were sent and have not
        ended.
        """
