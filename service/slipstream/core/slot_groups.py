"""Decides where a task runs.

A slot group is a place that has its own slots: this host, a Celery queue, or the Kubernetes cluster.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

ExecutorName = Literal["local", "celery", "kubernetes"]
EXECUTORS: tuple[ExecutorName, ...] = get_args(ExecutorName)


class SlotGroup(NamedTuple):
    executor: ExecutorName
    queue: str = ""  # only for Celery


LOCAL, CLUSTER = SlotGroup("local"), SlotGroup("kubernetes")


def executor_named(text: str) -> ExecutorName | None:
    """Finds an executor by its own name, or by the name or path of Airflow's executor class."""
    name = text.rpartition(".")[2].strip().lower().removesuffix("executor")
    return "local" if name == "sequential" else next((one for one in EXECUTORS if one == name), None)


def slot_group_of(asked: ExecutorName | None, queue: str, executors: Sequence[ExecutorName]) -> SlotGroup:
    """A task that asks for no executor, or for one that the server lacks, gets the first of `executors`."""
    if asked is None and queue == "kubernetes":  # as with Airflow's hybrid executors
        asked = "kubernetes"
    executor = asked if asked and (asked == "local" or asked in executors) else executors[0]
    return SlotGroup(executor, queue if executor == "celery" else "")
