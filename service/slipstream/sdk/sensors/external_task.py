"""Waiting for a run, a task or a group of another DAG."""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from slipstream.core.dag.dialects import Dialect
from slipstream.core.waits import Wait
from slipstream.protocol.calls import FindDag
from slipstream.sdk.authoring import checks
from slipstream.sdk.dates import to_pendulum
from slipstream.sdk.exceptions import (
    AirflowException,
    AirflowSkipException,
    ExternalDagFailedError,
    ExternalDagNotFoundError,
    ExternalTaskFailedError,
    ExternalTaskNotFoundError,
)
from slipstream.sdk.operators.empty import EmptyOperator
from slipstream.sdk.operators.python import determine_kwargs
from slipstream.sdk.runtime import waiting
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.sensors.standard import StandardSensor
from slipstream.sdk.states import State
from slipstream.sdk.triggers.external_task import WorkflowTrigger, tasks_in_group
from slipstream.sdk.unsupported import refuses


class ExternalTaskGroupFailedError(AirflowException):
    pass


class ExternalTaskGroupNotFoundError(AirflowException):
    pass


class DuplicateStateError(AirflowException):
    pass


@refuses("external_dates_filter get_count get_external_task_group_task_ids")
class ExternalTaskSensor(StandardSensor):
    """Waits on the run with this run's logical date, or the one from `execution_delta` or
    `execution_date_fn`.
    """

    template_fields: Sequence[str] = (
        "external_dag_id",
        "external_task_id",
        "external_task_ids",
        "external_task_group_id",
    )
    ui_color = "#4db7db"

    def __init__(
        self,
        *,
        external_dag_id: str,
        external_task_id: str | None = None,
        external_task_ids: Collection[str] | None = None,
        external_task_group_id: str | None = None,
        allowed_states: Iterable[str | None] | None = None,
        skipped_states: Iterable[str | None] | None = None,
        failed_states: Iterable[str | None] | None = None,
        execution_delta: timedelta | None = None,
        execution_date_fn: Callable[..., Any] | None = None,
        check_existence: bool = False,
        poll_interval: float | None = None,
        deferrable: bool = False,
        **kwargs: Any,
    ) -> None:
        if poll_interval is not None:
            kwargs.setdefault("poke_interval", poll_interval)
        super().__init__(**kwargs)
        if sum(map(bool, (external_task_id, external_task_ids, external_task_group_id))) > 1:
            raise ValueError(
                "give only one of external_task_id, external_task_ids and external_task_group_id"
            )
        if execution_delta is not None and execution_date_fn is not None:
            raise ValueError("give execution_delta or execution_date_fn, not both")
        self.external_dag_id = external_dag_id
        self.external_task_id = external_task_id
        self.external_task_ids = [external_task_id] if external_task_id else external_task_ids or None
        self.external_task_group_id = external_task_group_id
        self.allowed_states = list(allowed_states or [State.SUCCESS])
        self.skipped_states = list(skipped_states or ())
        self.failed_states = list(failed_states or ())
        self.execution_delta = execution_delta
        self.execution_date_fn = execution_date_fn
        self.check_existence = check_existence
        self.poll_interval = self.poke_interval
        self.deferrable = deferrable
        self._sdk_check_states()

    def _sdk_check_states(self) -> None:
        given = [*self.allowed_states, *self.skipped_states, *self.failed_states]
        if len(set(given)) < len(given):
            raise DuplicateStateError(
                "a state may be only once in allowed_states, skipped_states and failed_states"
            )
        of_tasks = self.external_task_ids or self.external_task_group_id
        known = State.task_states if of_tasks else State.dag_states
        for state in given:
            if state not in known:
                raise ValueError(
                    f"{state!r} is not a state of a {'task' if of_tasks else 'run'}:"
                    f" use {', '.join(map(str, known))}"
                )

    def _get_dttm_filter(self, context: Context) -> Sequence[datetime]:
        run = context["dag_run"]
        date = run.logical_date or run.run_after
        if not self.execution_date_fn:
            return [date - self.execution_delta if self.execution_delta else date]
        offered = context.copy()
        offered["context"] = context
        for name in ("logical_date", "execution_date"):  # it is the first argument, under whatever name
            offered.pop(name, None)
        found = self.execution_date_fn(
            to_pendulum(date), **determine_kwargs(self.execution_date_fn, [date], offered)
        )
        dates = list(found) if isinstance(found, list | tuple) else [found]
        if not all(isinstance(each, datetime) for each in dates):
            raise TypeError(f"execution_date_fn must return a datetime or a list of them, not {found!r:.100}")
        return dates

    def _sdk_trigger(self, context: Context) -> WorkflowTrigger:
        if isinstance(self.external_task_ids, str):
            raise TypeError("external_task_ids must be a list; for one task use external_task_id")
        if self.check_existence:
            self._check_for_existence()
        return WorkflowTrigger(
            external_dag_id=self.external_dag_id,
            logical_dates=self._get_dttm_filter(context),
            external_task_ids=self.external_task_ids,
            external_task_group_id=self.external_task_group_id,
            failed_states=self.failed_states,
            skipped_states=self.skipped_states,
            allowed_states=self.allowed_states,
            poke_interval=self.poke_interval,
        )

    def _check_for_existence(self) -> None:
        dag_id, group = self.external_dag_id, self.external_task_group_id
        dag = ask(FindDag(dag_id=dag_id)).dag
        if dag is None:
            raise ExternalDagNotFoundError(f"there is no DAG {dag_id!r}")
        for name in self.external_task_ids or ():
            if name not in dag.task_groups:
                hint = checks.suggestion(name, dag.task_groups)
                raise ExternalTaskNotFoundError(f"the DAG {dag_id!r} has no task {name!r}{hint}")
        if group and not tasks_in_group(dag, group):
            raise ExternalTaskGroupNotFoundError(f"the DAG {dag_id!r} has no group {group!r}")

    def _sdk_pending_wait(self, context: Context) -> Wait | None:
        trigger = self._sdk_trigger(context)
        wait = trigger._sdk_pending_wait()
        if wait is None:
            self._sdk_conclude(trigger.status)
        elif self.execution_date_fn:  # it may give another date next time, such as that of the newest run
            again = waiting.now() + timedelta(seconds=max(self.poke_interval, 1))
            return replace(wait, until=waiting.earliest(wait.until, again))
        return wait

    def execute_complete(self, context: Context, event: Any = None) -> None:
        self._sdk_conclude(event["status"])

    def _sdk_conclude(self, status: str | None) -> None:
        failure: type[AirflowException] = ExternalDagFailedError
        what = "the run"
        if self.external_task_group_id:
            failure, what = ExternalTaskGroupFailedError, f"a task of the group {self.external_task_group_id}"
        elif self.external_task_ids:
            failure, what = ExternalTaskFailedError, f"the task {' or '.join(self.external_task_ids)}"
        message = f"{what} of {self.external_dag_id} is in one of the {status}_states"
        if status == "skipped" or (status == "failed" and self.soft_fail):
            raise AirflowSkipException(message)
        if status == "failed":
            raise failure(message)


class ExternalTaskMarker(EmptyOperator):
    """Shows that a task of another DAG depends on this one."""

    template_fields: Sequence[str] = ("external_dag_id", "external_task_id", "logical_date")
    ui_color = "#4db7db"

    def __init__(
        self,
        *,
        external_dag_id: str,
        external_task_id: str,
        logical_date: str | datetime | None = None,
        execution_date: str | datetime | None = None,
        recursion_depth: int = 10,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if recursion_depth <= 0:
            raise ValueError(f"recursion_depth must be at least 1, not {recursion_depth}")
        if execution_date:
            self._sdk_shows_version(Dialect.AIRFLOW2, "execution_date")
        self.external_dag_id = external_dag_id
        self.external_task_id = external_task_id
        self.logical_date = self.execution_date = logical_date or execution_date
        self.recursion_depth = recursion_depth
