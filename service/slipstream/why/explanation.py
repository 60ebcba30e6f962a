"""The types of an explanation: the steps from the subject to the root cause, and suggested actions."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple, TypedDict

from slipstream.common.words import instance_name
from slipstream.core.reasons import Reason


class Subject(NamedTuple):
    """A DAG, one of its runs or tasks, or the runs that it should have for some dates."""

    dag_id: str
    run_id: str | None = None
    task_id: str | None = None
    map_index: int | None = None  # None: the instance that explains the most
    dates: tuple[datetime, datetime] | None = None

    @property
    def task_name(self) -> str:
        return instance_name(self.task_id or "", self.map_index)

    def __str__(self) -> str:
        return "/".join(filter(None, [self.dag_id, self.run_id, self.task_id and self.task_name]))


class Step(TypedDict):
    kind: Reason
    text: str
    dag_id: str
    dag_run_id: str | None
    task_id: str | None
    map_index: int | None
    pool: str | None


class ActionKind(StrEnum):
    UNPAUSE_DAG = "unpause_dag"
    TRIGGER_DAG = "trigger_dag"
    BACKFILL = "backfill"
    RESUME_BACKFILL = "resume_backfill"
    CANCEL_RUN = "cancel_run"
    CLEAR_RUN = "clear_run"
    CLEAR_TASK = "clear_task"
    MARK_SUCCESS = "mark_success"
    SET_POOL = "set_pool"
    ANSWER = "answer"
    READ_LOG = "read_log"
    LIST_CALLBACKS = "list_callbacks"
    ASK_WHY = "ask_why"
    # No command can do these.
    EDIT_FILE = "edit_file"
    START_WORKER = "start_worker"
    RESTART_SERVER = "restart_server"


class Target(TypedDict, total=False):
    """The fields that the action's request needs, under the API's names."""

    dag_id: str
    dag_run_id: str
    task_id: str
    map_index: int
    include_downstream: bool
    only_failed: bool
    pool: str
    slots: int
    backfill_id: int
    logical_date: datetime
    from_date: datetime
    to_date: datetime
    option: str
    file: str


class Action(TypedDict):
    kind: ActionKind
    text: str
    target: Target
    command: str | None


class Explanation(TypedDict):
    steps: list[Step]
    actions: list[Action]  # those for the root cause first
