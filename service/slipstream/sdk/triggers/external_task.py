"""Triggers that fire on the states of another DAG's runs and tasks."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, ClassVar

from msgspec.structs import replace

from slipstream.core.states import TaskState
from slipstream.core.waits import ForStates, StateQuery, Wait
from slipstream.protocol.calls import DagFacts, FindDag, FindStates, StateRow
from slipstream.sdk.dates import aware, in_utc
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.waiting import now
from slipstream.sdk.triggers.base import StandardTrigger, TriggerEvent

# A wait on a count of rows does not notice a row that moves between two of the counted states, or a change to
# a group. So the trigger also checks again after this long.
_RECHECK = timedelta(minutes=5)


def tasks_in_group(dag: DagFacts | None, group_id: str) -> tuple[str, ...]:
    return tuple(name for name, groups in dag.task_groups.items() if group_id in groups) if dag else ()


def _runs(dag_id: str, run_ids: Iterable[str] | None, dates: Iterable[datetime] | None) -> StateQuery:
    if run_ids:
        return StateQuery(dag_id=dag_id, run_ids=tuple(sorted(set(run_ids))))
    moments = {in_utc(aware(date, "a logical date")) for date in dates or ()}
    return StateQuery(dag_id=dag_id, logical_dates=tuple(sorted(moments)))


def _keys(query: StateQuery) -> list[str]:
    return list(query.run_ids or (date.isoformat() for date in query.logical_dates or ()))


def _for_change(
    query: StateQuery, rows: Sequence[StateRow], states: Collection[str | None], what: str
) -> Wait:
    seen = sum(row.state in states for row in rows)
    return ForStates(
        query=replace(query, states=tuple(sorted({str(state or "none") for state in states}))),
        seen=seen,
        until=now() + _RECHECK if seen else None,
        about=f"{what} of {query.dag_id} at {', '.join(_keys(query))}",
    )


class WorkflowTrigger(StandardTrigger):
    """Waits for another DAG's runs or tasks.

    Its event is {"status": ...}, which is "failed" or "skipped" if any of them is in such a state, and
    "success" when all are in allowed states.
    """

    _sdk_arguments: ClassVar[tuple[str, ...]] = (
        "external_dag_id",
        "run_ids",
        "logical_dates",
        "external_task_ids",
        "external_task_group_id",
        "failed_states",
        "skipped_states",
        "allowed_states",
        "poke_interval",
        "soft_fail",
    )

    def __init__(
        self,
        external_dag_id: str,
        run_ids: Iterable[str] | None = None,
        execution_dates: Iterable[datetime] | None = None,
        logical_dates: Iterable[datetime] | None = None,
        external_task_ids: Iterable[str] | None = None,
        external_task_group_id: str | None = None,
        failed_states: Iterable[str | None] | None = None,
        skipped_states: Iterable[str | None] | None = None,
        allowed_states: Iterable[str | None] | None = None,
        poke_interval: float = 2,
        soft_fail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.external_dag_id = external_dag_id
        self.run_ids = list(run_ids or ())
        self.logical_dates = self.execution_dates = list(logical_dates or execution_dates or ())
        self.external_task_ids = list(external_task_ids or ())
        self.external_task_group_id = external_task_group_id
        self.failed_states = list(failed_states or ())
        self.skipped_states = list(skipped_states or ())
        self.allowed_states = list(allowed_states or [TaskState.SUCCESS])
        self.poke_interval = poke_interval
        self.soft_fail = soft_fail
        self.status: str | None = None

    def _sdk_pending_wait(self) -> Wait | None:
        query = _runs(self.external_dag_id, self.run_ids, self.logical_dates)
        group, task_ids = self.external_task_group_id, tuple(self.external_task_ids)
        if group and not task_ids:
            task_ids = tasks_in_group(ask(FindDag(dag_id=self.external_dag_id)).dag, group)
            if not task_ids:
                runs = len(ask(FindStates(query=query)).states)
                about = f"the DAG {self.external_dag_id} to have the group {group}"
                return ForStates(query=query, seen=runs, until=now() + _RECHECK, about=about)
        query = replace(query, task_ids=task_ids or None)
        rows = ask(FindStates(query=query)).states
        self.status = self._sdk_status(query, rows)
        if self.status:
            return None
        counted = [*self.allowed_states, *self.failed_states, *self.skipped_states]
        if not task_ids:
            return _for_change(query, rows, counted, "the run")
        what = f"the group {group}" if group else ", ".join(task_ids)
        return _for_change(query, rows, [*counted, TaskState.REMOVED], what)

    def _sdk_status(self, query: StateQuery, rows: Sequence[StateRow]) -> str | None:
        for status, states in (("failed", self.failed_states), ("skipped", self.skipped_states)):
            if any(row.state in states for row in rows):
                return status
        tasks_by_run = defaultdict(set)
        for row in rows:
            if row.state in self.allowed_states:
                tasks_by_run[row.run_id].add(row.task_id)
            elif row.state != TaskState.REMOVED:
                return None
        # A run that is older than a task of the group has no row for it.
        named = set(self.external_task_ids)
        done = sum(tasks >= named for tasks in tasks_by_run.values())
        return "success" if done == len(_keys(query)) else None

    def _sdk_event(self) -> TriggerEvent:
        return TriggerEvent({"status": self.status})


class DagStateTrigger(StandardTrigger):
    """Fires when all the runs are in one of the states.

    Its event is its own serialized form, with the state of each run added.
    """

    _sdk_arguments: ClassVar[tuple[str, ...]] = (
        "dag_id",
        "states",
        "run_ids",
        "execution_dates",
        "poll_interval",
    )

    def __init__(
        self,
        dag_id: str,
        states: Iterable[str],
        run_ids: list[str] | None = None,
        execution_dates: list[datetime] | None = None,
        poll_interval: float = 5,
    ) -> None:
        super().__init__()
        self.dag_id = dag_id
        self.states = list(states)
        self.run_ids = run_ids
        self.execution_dates = execution_dates
        self.poll_interval = self.poke_interval = poll_interval
        self.rows: Sequence[StateRow] = ()

    def _sdk_pending_wait(self) -> Wait | None:
        query = _runs(self.dag_id, self.run_ids, self.execution_dates)
        self.rows = ask(FindStates(query=query)).states
        if sum(row.state in self.states for row in self.rows) == len(_keys(query)):
            return None
        return _for_change(query, self.rows, self.states, "the run")

    def _sdk_event(self) -> TriggerEvent:
        path, kwargs = self.serialize()
        return TriggerEvent((path, kwargs | {row.run_id: row.state for row in self.rows}))
