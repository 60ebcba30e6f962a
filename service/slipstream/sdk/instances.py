"""`ti` and `dag_run`: the try and the run, as a task's code sees them."""

import json
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from slipstream.core import values
from slipstream.core.dialects import HABITS
from slipstream.core.jobs import (
    Call,
    FindPreviousRun,
    PullXComs,
    PushXCom,
    Reply,
    RunInfo,
    TryInfo,
    XComValue,
)
from slipstream.core.states import RunState, RunType, TaskState
from slipstream.sdk import channel
from slipstream.sdk.basics import XCOM_RETURN_KEY, LoggingMixin
from slipstream.sdk.exceptions import AirflowException
from slipstream.sdk.unsupported import refusal

if TYPE_CHECKING:
    from slipstream.sdk.context import Context
    from slipstream.sdk.dag import DAG
    from slipstream.sdk.operator import BaseOperator

MAX_KEY_LENGTH = 512


def ask(call: Call) -> Reply:
    reply = channel.current().call(call)
    if reply.refused:
        raise AirflowException(reply.refused)
    return reply


def encode_xcom(key: object, value: object) -> str:
    if not (isinstance(key, str) and 0 < len(key) <= MAX_KEY_LENGTH and key.isprintable()):
        raise ValueError(
            f"an XCom key is printable text of 1 to {MAX_KEY_LENGTH} characters, not {key!r:.100}"
        )
    try:
        return values.encode(value)
    except values.UnstorableError as error:
        error.add_note(f"while storing the XCom {key!r}")
        raise


class DagRun:
    def __init__(self, dag: "DAG | None", info: RunInfo) -> None:
        self.dag: Any = dag  # None for a run of another DAG
        self.info = info
        self.habits = HABITS[info.dialect]
        self.dag_id = info.dag_id
        self.run_id = info.run_id
        self.run_type = info.run_type
        self.state = info.state
        self.external_trigger = info.run_type == RunType.MANUAL
        self.logical_date = self.execution_date = info.logical_date
        self.data_interval_start = info.data_interval_start
        self.data_interval_end = info.data_interval_end
        self.run_after = info.run_after
        self.start_date = info.start_date
        self.end_date = info.end_date

    @cached_property
    def conf(self) -> dict[str, Any]:
        return json.loads(self.info.conf) or {}

    @cached_property
    def previous_success(self) -> "DagRun | None":
        return self.get_previous_dagrun(RunState.SUCCESS)

    def get_previous_dagrun(self, state: str | None = None) -> "DagRun | None":
        if self.logical_date is None:
            return None
        wanted = RunState(state) if state else None
        found = ask(FindPreviousRun(dag_id=self.dag_id, before=self.logical_date, state=wanted)).run
        return DagRun(self.dag, found) if found else None

    def get_dag(self) -> "DAG | None":
        return cast("DAG | None", self.dag)

    def get_state(self) -> RunState:
        return self.state

    def __getattr__(self, name: str) -> Any:
        return _query(self, "DAG_RUN_METHODS", name, "dag_run")

    def __repr__(self) -> str:
        return f"<DagRun {self.dag_id} {self.run_id} [{self.state}]>"


class TaskInstance(LoggingMixin):
    context: "Context"

    def __init__(self, task: "BaseOperator", dag_run: DagRun, info: TryInfo) -> None:
        self.task = task
        self.info = info
        self.dag_run = dag_run
        self.dag_id = dag_run.dag_id
        self.run_id = dag_run.run_id
        self.logical_date = self.execution_date = dag_run.logical_date
        self.task_id = info.task_id
        self.map_index = info.map_index
        self.try_number = info.try_number
        self.max_tries = info.max_tries
        self.start_date = info.start_date
        self.end_date: datetime | None = None
        self.state: TaskState | None = TaskState.RUNNING
        self.skips: set[str] = set()  # the downstream tasks that it has chosen to skip

    @property
    def duration(self) -> float | None:
        return (self.end_date - self.start_date).total_seconds() if self.end_date else None

    @property
    def operator(self) -> str:
        return self.task.task_type

    @property
    def hostname(self) -> str:
        import socket

        return socket.gethostname()

    def is_eligible_to_retry(self) -> bool:
        return self.try_number <= self.max_tries

    def current_state(self) -> TaskState | None:
        return self.state

    def get_dagrun(self) -> DagRun:
        return self.dag_run

    def get_previous_dagrun(self, state: str | None = None) -> DagRun | None:
        return self.dag_run.get_previous_dagrun(state)

    def get_template_context(self) -> "Context":
        return self.context

    def render_templates(self, context: "Context | None" = None) -> "BaseOperator":
        self.task.prepare_template()
        self.task.render_template_fields(self.context if context is None else context)
        return self.task

    def xcom_push(self, key: str, value: Any) -> None:
        """Store a value at once. It stays even if this try fails, until the next one starts."""
        encoded = encode_xcom(key, value)
        ask(PushXCom(key=str(key), value=encoded))

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str | None = XCOM_RETURN_KEY,
        include_prior_dates: bool = False,
        *,
        map_indexes: int | Iterable[int] | None = None,
        default: Any = None,
        run_id: str | None = None,
    ) -> Any:
        """One task's value, or a list of several tasks' values in the order asked for."""
        searches_run = self.dag_run.habits.xcom_pull_searches_run
        if task_ids is None and not searches_run:
            task_ids = self.task_id
        wanted = None if task_ids is None else _task_ids(task_ids)
        if map_indexes is not None:
            map_indexes = (map_indexes,) if isinstance(map_indexes, int) else tuple(map_indexes)
        pull = PullXComs(
            dag_id=dag_id or self.dag_id,
            run_id=run_id or self.run_id,
            task_ids=wanted,
            key=key or None,
            map_indexes=map_indexes,
            include_prior_dates=bool(include_prior_dates),
        )
        found = ask(pull).xcoms
        if wanted is None or isinstance(task_ids, str):
            return values.decode(found[0].value) if found else default
        newest: dict[str, XComValue] = {xcom.task_id: xcom for xcom in reversed(found)}
        if searches_run:
            return [values.decode(newest[name].value) for name in dict.fromkeys(wanted) if name in newest]
        return [values.decode(newest[name].value) if name in newest else default for name in wanted]

    def __getattr__(self, name: str) -> Any:
        if name in ("pool", "pool_slots", "queue", "priority_weight", "operator_name", "task_display_name"):
            return getattr(self.task, name)
        return _query(self, "TASK_INSTANCE_METHODS", name, "ti")

    def __repr__(self) -> str:
        return f"<TaskInstance: {self.dag_id}.{self.task_id} {self.run_id} [{self.state}]>"


def _query(holder: object, table: str, name: str, known_as: str) -> Any:
    """The query methods of Airflow's models are loaded only for a task that uses one."""
    methods = {} if name.startswith("_") else getattr(import_module("slipstream.sdk.models"), table)
    if name not in methods:
        raise AttributeError(refusal(f"{known_as}.{name}"))
    return partial(methods[name], holder)


def _task_ids(given: str | Iterable[str]) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"task_ids must be a task id or a list of them, not {given!r:.100}")
    return names
