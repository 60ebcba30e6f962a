"""The protocol between the leader and an engine that runs attempts on other hosts.

A courier only gets an attempt's id to a worker. That worker claims the attempt from a server, and all else
goes between those two. So an id may be sent twice, late or in vain, and the attempt still runs once.
"""

from collections.abc import Collection
from importlib.util import find_spec
from typing import NamedTuple, NoReturn, Protocol

from slipstream.core.settings import Remote
from slipstream.core.slot_groups import ExecutorName

_PACKAGES = {"celery": "celery", "kubernetes": "kubernetes_asyncio"}


def lacking(executor: ExecutorName, remote: Remote) -> str | None:
    """What has to be installed or set before it can be used."""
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
    # For people to find it by.
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int
    is_repeat: bool = False  # it may have been sent before, by an earlier leader too


class ExecutorEvents(Protocol):
    """What a courier calls. The coroutines wait through a database outage, and repeating them is harmless."""

    def troubled(self, why: str | None) -> None:
        """Nothing can be sent, or with None, it can again. It is a clause for people, and holds no secret."""

    async def remark(self, attempt: str, why: str | None) -> None:
        """Why it has not begun. Or, if it has, the likely cause should its lease end."""

    async def gone(self, attempt: str, cause: str) -> None:
        """None of its processes is left, or will ever start. Unless it has ended already, its try fails."""

    async def vanished(self, attempt: str, cause: str) -> None:
        """As `gone`, but if no worker had claimed it, it is sent again instead."""


class RemoteExecutor(Protocol):
    async def run(self, executor_events: ExecutorEvents) -> NoReturn:
        """For one leader's term. It outlasts any failure of its engine, and running attempts outlive it."""

    def send(self, launch_request: LaunchRequest) -> None:
        """This is repeated, ever less often, until a worker has claimed it. It never blocks."""

    def keep_only(self, attempts: Collection[str]) -> None:
        """All that are live, among them all that were sent and have not ended. It comes every few seconds."""
