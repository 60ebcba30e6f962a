"""Which `with` blocks are open, and which DAGs the file has entered so far."""

import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slipstream.sdk.authoring.dag import DAG
    from slipstream.sdk.authoring.groups import TaskGroup
    from slipstream.sdk.authoring.mapped import MappedOperator
    from slipstream.sdk.authoring.setup_teardown import Block

open_dags: list["DAG"] = []
open_groups: list["TaskGroup"] = []
open_blocks: list["Block"] = []  # of setups and teardowns
entered_dags: list["DAG"] = []
unmapping: list["MappedOperator"] = []  # holds a mapped task while one of its instances is constructed


def reset() -> None:
    for stack in (open_dags, open_groups, open_blocks, entered_dags):
        stack.clear()


def place(dag: Any = None, group: "TaskGroup | None" = None) -> tuple["DAG | None", "TaskGroup | None"]:
    """Where a new task or group goes, given its own `dag` and `task_group` arguments."""
    if group is not None:
        if not hasattr(group, "child_id"):
            raise TypeError(f"task_group must be a TaskGroup, not {group!r:.100}")
        return dag or group.dag, group
    dag = dag or (open_dags[-1] if open_dags else None)
    if open_groups and dag in (None, open_groups[-1].dag):
        return open_groups[-1].dag, open_groups[-1]
    try:
        return dag, dag.task_group
    except AttributeError:  # there is no DAG, or it is something else, which the task reports
        return dag, None


class DagContext:
    """Airflow's view of the open `with DAG` blocks, which task factories use."""

    @staticmethod
    def get_current() -> "DAG | None":
        return open_dags[-1] if open_dags else None

    @staticmethod
    def push(dag: "DAG") -> None:
        open_dags.append(dag)
        entered_dags.append(dag)

    @staticmethod
    def pop() -> "DAG":
        return open_dags.pop()

    get_current_dag, push_context_managed_dag, pop_context_managed_dag = get_current, push, pop


class TaskGroupContext:
    """The same for groups. Outside any group, the current one is the DAG's root group."""

    @staticmethod
    def get_current(dag: "DAG | None" = None) -> "TaskGroup | None":
        return place(dag)[1]

    @staticmethod
    def push(task_group: "TaskGroup") -> None:
        open_groups.append(task_group)

    @staticmethod
    def pop() -> "TaskGroup":
        return open_groups.pop()

    get_current_task_group = get_current
    push_context_managed_task_group, pop_context_managed_task_group = push, pop


def imports_airflow_sdk() -> bool:
    """Whether a user's module on the stack imports `airflow.sdk`.

    A DAG's dialect is chosen only after its file has run. This is what can be known of it before then.
    """
    frame: FrameType | None = sys._getframe()
    while frame:
        names = f" {'. '.join(frame.f_code.co_names)}."
        if " airflow.sdk." in names and not frame.f_globals.get("__name__", "").startswith("slipstream."):
            return True
        frame = frame.f_back
    return False


def origin() -> tuple[str, dict[str, int]]:
    """The caller's file, and the current line of each module on the stack.

    All modules are recorded because it is not yet known which one is the DAG file.
    """
    file, lines = "", dict[str, int]()
    frame: FrameType | None = sys._getframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith("slipstream."):
            lines.setdefault(module, frame.f_lineno)
            file = file or frame.f_code.co_filename
        frame = frame.f_back
    return file, lines
