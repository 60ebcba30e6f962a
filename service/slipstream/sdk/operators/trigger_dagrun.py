"""Starting a run of another DAG."""

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from slipstream.common.conf import TOO_DEEP
from slipstream.core.dag.dialects import Dialect
from slipstream.core.states import RunState
from slipstream.protocol.calls import DagFacts, FindDag, TriggerRun
from slipstream.protocol.jobs import RunInfo
from slipstream.sdk.basics import NOTSET, ArgNotSet
from slipstream.sdk.dates import aware, in_utc
from slipstream.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowSkipException,
    DagIsPaused,
    DagNotFound,
    DagRunAlreadyExists,
)
from slipstream.sdk.runtime import waiting
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.runtime.instances import DagRun, active_dialect_defaults
from slipstream.sdk.runtime.reporting import say
from slipstream.sdk.sensors.standard import SuspendingOperator
from slipstream.sdk.triggers.external_task import DagStateTrigger
from slipstream.sdk.unsupported import refuses

XCOM_LOGICAL_DATE_ISO = "trigger_logical_date_iso"
XCOM_RUN_ID = "trigger_run_id"

_Date = str | datetime | None
_Conf = Mapping[str, Any] | str | None


def trigger_dag(
    dag_id: str,
    run_id: str | None = None,
    conf: _Conf = None,
    execution_date: datetime | None = None,
    replace_microseconds: bool = True,
    *,
    logical_date: datetime | None = None,
    run_after: datetime | None = None,
    note: str | None = None,
    triggered_by: object = None,
    triggering_user_name: str | None = None,
) -> DagRun:
    """Start a run from a task or a callback. The server itself records who did so."""
    _find(dag_id)
    date = logical_date or execution_date
    if date is None and not ((defaults := active_dialect_defaults()) and defaults.undated_runs):
        date = waiting.now()
    if date and replace_microseconds:
        date = date.replace(microsecond=0)
    return DagRun(None, _start(dag_id, run_id, conf, date, run_after, note))


def _find(dag_id: str) -> DagFacts:
    if (dag := ask(FindDag(dag_id=dag_id)).dag) is None:
        raise DagNotFound(f"there is no DAG {dag_id!r} to trigger")
    return dag


def _conf_text(conf: _Conf) -> str:
    try:
        value = json.loads(conf) if conf and isinstance(conf, str) else conf or {}
        if isinstance(value, Mapping):
            return json.dumps(dict(value), allow_nan=False)
    except RecursionError:
        raise ValueError(f"conf: {TOO_DEEP}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"conf must be valid as JSON: {error}") from None
    raise ValueError(f"conf must be a dict, not {conf!r:.100}")


def _start(
    dag_id: str,
    run_id: object,
    conf: _Conf,
    date: _Date,
    after: _Date,
    note: str | None,
    *,
    reset: bool = False,
    rejoins: tuple[RunState, ...] = (),
) -> RunInfo:
    logical_date = None if date is None else aware(date, "logical_date")
    run_after = None if after is None else aware(after, "run_after")
    if not run_id:
        run_id = f"manual__{(run_after or logical_date or waiting.now()).isoformat()}"
        run_id += "" if logical_date else f"_{os.urandom(4).hex()}"
    request = TriggerRun(
        dag_id=dag_id,
        run_id=str(run_id),
        logical_date=logical_date and in_utc(logical_date),
        run_after=run_after and in_utc(run_after),
        conf=_conf_text(conf),
        note=note,
        reset=bool(reset),
        rejoins=rejoins,
    )
    reply = ask(request)
    assert reply.run
    if reply.conflict:
        error = DagRunAlreadyExists(
            f"the run {reply.run.run_id!r} of {dag_id} already has that id or logical date"
        )
        vars(error)["dag_run"] = DagRun(None, reply.run)
        raise error
    if reply.rejoined:
        say(f"Rejoined the run {reply.run.run_id} of {dag_id}. With durable=False each try starts its own.")
    else:
        say(f"Triggered the run {reply.run.run_id} of {dag_id}.")
    if reset and json.loads(reply.run.conf) != json.loads(request.conf):
        say("That run existed with another conf. As in Airflow, reset_dag_run keeps the conf that it had.")
    return reply.run


@refuses(
    "attributes_not_supported_in_airflow_2 execute_resumable external_id_key get_job_result get_job_status"
    " get_resume_decision is_job_active is_job_succeeded persist_job_id poll_until_complete submit_job"
    " openlineage_inject_parent_info"
)
class TriggerDagRunOperator(SuspendingOperator):
    """Starts a run. With `wait_for_completion` it ends as that run does, and has no slot meanwhile."""

    template_fields: Sequence[str] = (
        "trigger_dag_id",
        "trigger_run_id",
        "logical_date",
        "conf",
        "wait_for_completion",
        "skip_when_already_exists",
    )
    ui_color = "#ffefeb"
    # Unless it is deferrable, it counts against its pool and its DAG's limits while it waits. They then limit
    # how many triggered runs are active at once.
    _sdk_limited_while_waiting = True

    def __init__(
        self,
        *,
        trigger_dag_id: str,
        trigger_run_id: str | None = None,
        conf: _Conf = None,
        logical_date: _Date | ArgNotSet = NOTSET,
        execution_date: _Date = None,
        run_after: _Date = None,
        reset_dag_run: bool = False,
        wait_for_completion: bool = False,
        poke_interval: float = 60,
        allowed_states: Iterable[str] | None = None,
        failed_states: Iterable[str] | None = None,
        skip_when_already_exists: bool = False,
        fail_when_dag_is_paused: bool = False,
        note: str | None = None,
        deferrable: bool = False,
        openlineage_inject_parent_info: bool = True,
        durable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if execution_date is not None:
            logical_date = execution_date
            self._sdk_shows_version(Dialect.AIRFLOW2, "execution_date")
        if run_after or note or fail_when_dag_is_paused or durable is not None:
            self._sdk_shows_version(
                Dialect.AIRFLOW3, "an argument that TriggerDagRunOperator gained in Airflow 3"
            )
        self.trigger_dag_id = trigger_dag_id
        self.trigger_run_id = trigger_run_id
        self.conf = conf
        self.logical_date = logical_date
        self.run_after = run_after
        self.reset_dag_run = reset_dag_run
        self.wait_for_completion = wait_for_completion
        self.poke_interval = poke_interval
        self.allowed_states = [RunState(state) for state in allowed_states or [RunState.SUCCESS]]
        self.failed_states = (
            [RunState.FAILED] if failed_states is None else list(map(RunState, failed_states))
        )
        self.skip_when_already_exists = skip_when_already_exists
        self.fail_when_dag_is_paused = fail_when_dag_is_paused
        self.note = note
        self.deferrable = deferrable
        self.durable = durable

    def execute(self, context: Context) -> None:
        ti, run = context["ti"], self._sdk_start(context)
        self.trigger_run_id = run.run_id
        ti.xcom_push(XCOM_RUN_ID, run.run_id)
        if run.logical_date and ti.dag_run.dialect_defaults.pushes_triggered_date:
            ti.xcom_push(XCOM_LOGICAL_DATE_ISO, run.logical_date.isoformat())
        if not self.wait_for_completion:
            return
        dates = [run.logical_date] if run.logical_date else None
        end = DagStateTrigger(run.dag_id, self.allowed_states + self.failed_states, [run.run_id], dates)
        if self.deferrable or waiting.may_suspend(self, context):
            self.defer(trigger=end, method_name="execute_complete")
        while end._sdk_pending_wait():
            time.sleep(self.poke_interval)
        TriggerDagRunOperator.execute_complete(self, context, end._sdk_event().payload)

    def execute_complete(
        self, context: Context, event: tuple[str, dict[str, Any]], session: object = None
    ) -> None:
        found = event[1]
        self.trigger_run_id = run_id = found["run_ids"][0]
        summary = f"the run {run_id} of {found['dag_id']} is in the state {found[run_id]}"
        if found[run_id] in self.failed_states:
            raise AirflowException(summary)
        say(f"Done: {summary}.")

    def _sdk_states_to_rejoin(self, context: Context) -> tuple[RunState, ...]:
        durable = (
            context["dag_run"].dialect_defaults.rejoins_triggered_run
            if self.durable is None
            else self.durable
        )
        # A task that calls operators from its own code may start many runs, which cannot be told apart.
        if not durable or context["ti"].try_number <= 1 or context["task"] is not self:
            return ()
        if self.reset_dag_run and (self.trigger_run_id or self.logical_date not in (NOTSET, None)):
            return ()
        failed = self.failed_states if self.wait_for_completion else ()
        return tuple(state for state in RunState if state not in failed)

    def _sdk_start(self, context: Context) -> RunInfo:
        dag_id = self.trigger_dag_id
        if _find(dag_id).is_paused:
            if self.fail_when_dag_is_paused:
                raise DagIsPaused(f"the DAG {dag_id!r} is paused")
            say(f"The DAG {dag_id} is paused, so its run stays queued until it is unpaused.")
        start = partial(
            _start,
            dag_id,
            self.trigger_run_id,
            self.conf,
            after=self.run_after,
            note=self.note,
            rejoins=self._sdk_states_to_rejoin(context),
        )
        date = self.logical_date
        is_now = (
            not self.run_after
            if date is NOTSET
            else date is None and not context["dag_run"].dialect_defaults.undated_runs
        )
        try:
            if is_now:
                return self._sdk_start_now(start)
            return start(date=None if date is NOTSET else date, reset=self.reset_dag_run)
        except DagRunAlreadyExists as error:
            if self.skip_when_already_exists:
                raise AirflowSkipException(str(error)) from None
            if context["dag_run"].dialect_defaults.existing_run_is_final:
                raise AirflowFailException(str(error)) from None
            raise

    def _sdk_start_now(self, start: Callable[..., RunInfo]) -> RunInfo:
        """Start a run dated now.

        Parallel tasks can read the same microsecond, so on a conflict the next microsecond is tried.
        """
        date = waiting.now()
        while True:
            try:
                return start(date=date)
            except DagRunAlreadyExists as error:
                if self.trigger_run_id and vars(error)["dag_run"].run_id == str(self.trigger_run_id):
                    if self.reset_dag_run:
                        return start(date=date, reset=True)
                    raise
            date += timedelta(microseconds=1)
