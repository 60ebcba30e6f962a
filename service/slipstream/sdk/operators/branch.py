"""Tasks that choose which of the tasks after them are skipped."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from slipstream.sdk.authoring import checks
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.exceptions import AirflowException
from slipstream.sdk.operators.python import PythonOperator
from slipstream.sdk.runtime.context import Context, get_current_context
from slipstream.sdk.runtime.instances import TaskInstance
from slipstream.sdk.runtime.reporting import say

Branches = str | Iterable[str] | None


class SkipMixin:
    """The skips take effect when the task succeeds."""

    inherits_from_skipmixin = True
    _sdk_may_skip: Literal["children", "descendants"] = "descendants"

    def skip(self, *args: Any, tasks: Iterable[BaseOperator] = (), **_: Any) -> None:
        """Takes Airflow 2's `(dag_run, execution_date, tasks)`, and Airflow 3's `(ti, tasks)`."""
        place = 1 if args and isinstance(args[0], TaskInstance) else 2
        ti = get_current_context()["ti"]
        names = {task.task_id for task in (args[place] if len(args) > place else tasks)}
        direct = self._sdk_may_skip == "children"
        if unrelated := names - (ti.task.downstream_task_ids if direct else ti.task.get_flat_relative_ids()):
            raise AirflowException(
                f"this task can skip only its {self._sdk_may_skip}, and not {min(unrelated)!r}"
            )
        _skip(ti, names)

    def _sdk_skip_downstream(self, ti: TaskInstance, *, all_below: bool) -> None:
        """Skip the direct downstream tasks, or all descendants, except teardowns."""
        after = ti.task.get_flat_relatives() if all_below else ti.task.downstream_list
        self.skip(ti=ti, tasks=[task for task in after if not task.is_teardown])

    def skip_all_except(self, ti: TaskInstance, branch_task_ids: Branches) -> None:
        """Skip the direct downstream tasks, except the chosen ones and any that are downstream of those."""
        dag, followed = ti.task.dag, set()
        for name in _names(branch_task_ids):
            if not dag.has_task(name):
                hint = checks.suggestion(name, dag.task_dict)
                raise AirflowException(f"the chosen branch {name!r} is not a task or group of this DAG{hint}")
            if name not in followed:
                followed |= {name, *dag.get_task(name).get_flat_relative_ids()}
        _skip(ti, ti.task.downstream_task_ids - followed)


def _skip(ti: TaskInstance, names: set[str]) -> None:
    if names:
        say(f"Skipping {', '.join(sorted(names)):.10000}")
        ti.skips |= names


def _names(branches: object) -> Iterator[str]:
    if branches is None:
        return
    for name in branches if isinstance(branches, Iterable) and not isinstance(branches, str) else [branches]:
        if not isinstance(name, str):
            raise AirflowException(
                f"a branch is chosen by a task id, a list of them or None, not {name!r:.100}"
            )
        yield name


class BranchMixIn(SkipMixin):
    _sdk_may_skip = "children"

    def do_branch(self, context: Context, branches_to_execute: Branches) -> Branches:
        """Follow the chosen branches. A group's id stands for the group's root tasks."""
        ti, names = context["ti"], list(_names(branches_to_execute))
        groups = ti.task.dag.task_group_dict
        chosen = [name for name in names if name not in groups]
        chosen += [root.task_id for name in names if name in groups for root in groups[name].roots]
        self.skip_all_except(ti, chosen)
        return names if isinstance(branches_to_execute, Iterator) else branches_to_execute


class BaseBranchOperator(BaseOperator, BranchMixIn):
    """A subclass implements `choose_branch`, which names the tasks or groups to follow."""

    def choose_branch(self, context: Context) -> Branches:
        raise NotImplementedError(f"{type(self).__name__} has no choose_branch method")

    def execute(self, context: Context) -> Branches:
        return self.do_branch(context, self.choose_branch(context))


class BranchPythonOperator(BaseBranchOperator, PythonOperator):
    """Follows the tasks or groups whose ids its callable returns."""

    def choose_branch(self, context: Context) -> Any:
        return PythonOperator.execute(self, context)


class ShortCircuitOperator(PythonOperator, SkipMixin):
    """If its callable returns a false value, it skips what comes after it, apart from teardowns."""

    def __init__(self, *, ignore_downstream_trigger_rules: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules
        self._sdk_may_skip = "descendants" if ignore_downstream_trigger_rules else "children"

    def execute(self, context: Context) -> Any:
        condition = super().execute(context)
        if not condition:
            self._sdk_skip_downstream(context["ti"], all_below=self.ignore_downstream_trigger_rules)
        return condition
