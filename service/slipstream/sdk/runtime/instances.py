"""`ti` and `dag_run`: the try and the run, as a task's code sees them."""

import json
import os
from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from slipstream.common import limits, values
from slipstream.core.dag.dialects import DIALECT_DEFAULTS, DialectDefaults
from slipstream.core.states import RunState, RunType, TaskState
from slipstream.protocol.calls import FindPreviousRun, FindRuns, PushXCom
from slipstream.protocol.jobs import RunInfo, TryInfo
from slipstream.sdk.basics import LoggingMixin
from slipstream.sdk.exceptions import AirflowException
from slipstream.sdk.models import members
from slipstream.sdk.models.orm import Table
from slipstream.sdk.params import ParamsDict
from slipstream.sdk.runtime import pulling
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.states import DagRunType
from slipstream.sdk.unsupported import UnsupportedError, refuses_arguments

if TYPE_CHECKING:
    from slipstream.sdk.authoring.dag import DAG
    from slipstream.sdk.authoring.mapped import MappedOperator
    from slipstream.sdk.authoring.operator import BaseOperator
    from slipstream.sdk.runtime.context import Context


active_contexts: list["Context"] = []  # holds the context while a task or a callback runs
after_callbacks: list[Callable[[], object]] = []  # requests that would stop the try whose callbacks made them


def active_dialect_defaults() -> DialectDefaults | None:
    """Those of the current run. The dialect is certain only within a run."""
    return active_contexts[-1]["dag_run"].dialect_defaults if active_contexts else None


def encode_xcom(key: object, value: object) -> str:
    if not (isinstance(key, str) and 0 < len(key) <= limits.XCOM_KEY_LENGTH and key.isprintable()):
        raise ValueError(
            f"an XCom key is printable text of 1 to {limits.XCOM_KEY_LENGTH} characters, not {key!r:.100}"
        )
    return values.encode_as(f"the XCom {key!r}", value)


class DagRun(LoggingMixin, metaclass=Table):
    def __init__(self, dag: "DAG | None", info: RunInfo) -> None:
        self.dag: Any = dag  # None for a run of another DAG
        self.info = info
        self.dialect_defaults = DIALECT_DEFAULTS[info.dialect]
        self.dag_id = info.dag_id
        self.run_id = info.run_id
        self.state = info.state
        self.external_trigger = info.run_type == RunType.MANUAL
        self.logical_date = self.execution_date = info.logical_date
        self.data_interval_start = info.data_interval_start
        self.data_interval_end = info.data_interval_end
        self.run_after = info.run_after
        self.start_date = info.start_date
        self.end_date = info.end_date

    @cached_property
    def run_type(self) -> DagRunType:
        if self.info.run_type == RunType.ASSET_TRIGGERED:
            return DagRunType(self.dialect_defaults.asset_run_type)
        return DagRunType(self.dialect_defaults.task_run_type if self.info.by_task else self.info.run_type)

    @cached_property
    def conf(self) -> dict[str, Any]:
        conf, params = json.loads(self.conf_text) or {}, getattr(self.dag, "params", None)
        return params.typed(conf) if isinstance(params, ParamsDict) else conf

    @cached_property
    def conf_text(self) -> str:
        if self.info.conf:
            return self.info.conf
        for run in ask(FindRuns(dag_ids=(self.dag_id,), run_ids=(self.run_id,))).runs:
            return run.conf
        raise AirflowException(f"the run {self.run_id!r} has been deleted, and its conf with it")

    @cached_property
    def previous_success(self) -> "DagRun | None":
        return self.get_previous_dagrun(RunState.SUCCESS)

    def get_previous_dagrun(self, *given: Any, state: str | None = None, **named: Any) -> "DagRun | None":
        """Since Airflow 2.8 this is a static method, which takes the run before the state and the session."""
        if isinstance(run := named.get("dag_run", given[0] if given else None), DagRun):
            return run.get_previous_dagrun(*given[1:], state=state)
        state = state or (given[0] if given else None)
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
        return members.look_up(self, "dag_run", name)

    def __repr__(self) -> str:
        return f"<DagRun {self.dag_id} {self.run_id} [{self.state}]>"


class TaskInstanceKey(NamedTuple):
    dag_id: str
    task_id: str
    run_id: str
    try_number: int = 1
    map_index: int = -1


class TaskInstance(LoggingMixin, metaclass=Table):
    context: "Context"
    pulled: list[Any] | None = None  # the values pulled from other tasks, kept only while fields are rendered

    is_running_here = True  # this process runs the try, rather than reads of it

    def __new__(cls, *args: Any, **kwargs: Any) -> "TaskInstance":
        """Users' code calls this class with Airflow's arguments, and copying calls it with none."""
        if cls is TaskInstance and (args or kwargs) and not (len(args) > 1 and isinstance(args[1], DagRun)):
            from slipstream.sdk.models.queries import NamedInstance

            return super().__new__(NamedInstance)
        return super().__new__(cls)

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
        return (
            (self.end_date - self.start_date).total_seconds() if self.end_date and self.start_date else None
        )

    @property
    def log_url(self) -> str:
        return f"{page_url(self)}?try_number={self.try_number}"

    @property
    def key(self) -> TaskInstanceKey:
        return TaskInstanceKey(self.dag_id, self.task_id, self.run_id, self.try_number, self.map_index)

    def variables(self) -> dict[str, str]:
        """The environment variables that tell a task's processes which try they belong to."""
        email = self.task.email
        variables = {
            "AIRFLOW_CTX_DAG_ID": self.dag_id,
            "AIRFLOW_CTX_TASK_ID": self.task_id,
            "AIRFLOW_CTX_DAG_RUN_ID": self.run_id,
            "AIRFLOW_CTX_TRY_NUMBER": self.try_number,
            "AIRFLOW_CTX_DAG_OWNER": self.task.owner,
            "AIRFLOW_CTX_DAG_EMAIL": ",".join(map(str, email)) if isinstance(email, list | tuple) else email,
            self.dag_run.dialect_defaults.date_variable: self.logical_date and self.logical_date.isoformat(),
        }
        return {name: str(value) for name, value in variables.items() if value}

    def is_eligible_to_retry(self) -> bool:
        """It goes by what the server knows, which a task cannot change by assigning to `max_tries`."""
        return self.info.try_number <= self.info.max_tries

    def get_dagrun(self, session: object = None) -> DagRun:
        return self.dag_run

    def get_template_context(self, session: object = None, ignore_param_exceptions: bool = True) -> "Context":
        return self.context

    @refuses_arguments("jinja_env")
    def render_templates(self, context: "Context | None" = None) -> "BaseOperator":
        self.pulled = []
        if self.task.is_mapped:
            self.context["task"] = self.task = cast("MappedOperator", self.task)._sdk_unmap(self)
            self.context.forget("params")  # they may be among the mapped arguments
        self.task._sdk_render(
            self.context if context is None else context,
            shares_params=self.dag_run.dialect_defaults.task_params_are_contexts,
        )
        self.pulled = None
        return self.task

    def read_xcom(self, text: str) -> Any:
        value = values.decode(text)
        if self.pulled is not None:
            self.pulled.append(value)
        return value

    def xcom_push(self, key: str, value: Any, execution_date: Any = None, session: object = None) -> None:
        """Store a value at once. It stays even if this try fails, until the next one starts."""
        if execution_date is not None and execution_date != self.logical_date:
            raise UnsupportedError("xcom_push() with the execution_date of another run")
        encoded = encode_xcom(key, value)
        ask(PushXCom(key=str(key), value=encoded))

    xcom_pull = pulling.xcom_pull

    def __getattr__(self, name: str) -> Any:
        return members.look_up(self, "ti", name)

    def __repr__(self) -> str:
        return f"<TaskInstance: {self.dag_id}.{self.task_id} {self.run_id} [{self.state}]>"


def page_url(ti: TaskInstance, base_url: str | None = None) -> str:
    """The URL of a task instance's page. It is only a path if there is no server, as in `dag.test()`."""
    from urllib.parse import quote

    dag_id, run_id, task_id = (quote(part, safe="") for part in (ti.dag_id, ti.run_id, ti.task_id))
    mapped = f"/mapped/{ti.map_index}" if ti.map_index >= 0 else ""
    base = (base_url or os.environ.get("SLIPSTREAM_BASE_URL", "")).rstrip("/")
    return f"{base}/dags/{dag_id}/runs/{run_id}/tasks/{task_id}{mapped}"
