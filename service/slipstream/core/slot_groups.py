"""Where a task runs. A station is what has slots: this host, a Celery queue, or the Kubernetes cluster."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

ExecutorName = Literal["local", "celery", "kubernetes"]
EXECUTORS: tuple[ExecutorName, ...] = get_args(ExecutorName)


class SlotGroup(NamedTuple):
    executor: ExecutorName
    queue: str = ""  # on Celery


LOCAL, CLUSTER = SlotGroup("local"), SlotGroup("kubernetes")


def executor_named(text: str) -> ExecutorName | None:
    """Also by the name or the path of Airflow's class."""
    name = text.rpartition(".")[2].strip().lower().removesuffix("executor")
    return "local" if name == "sequential" else next((one for one in EXECUTORS if one == name), None)


def slot_group_of(asked: ExecutorName | None, queue: str, executors: Sequence[ExecutorName]) -> SlotGroup:
    """The first of a server's `executors` takes the tasks that ask for none, or for one that it lacks."""
    if asked is None and queue == "kubernetes":  # as with Airflow's hybrid executors
        asked = "kubernetes"
    executor = asked if asked and (asked == "local" or asked in executors) else executors[0]
    return SlotGroup(executor, queue if executor == "celery" else "")
