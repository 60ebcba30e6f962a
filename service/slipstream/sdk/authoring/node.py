"""A task's relations to its DAG, its group and other tasks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from slipstream.sdk.authoring.relatives import Relatives
from slipstream.sdk.authoring.setup_teardown import SetupTeardownMixin
from slipstream.sdk.exceptions import AirflowException

if TYPE_CHECKING:
    from slipstream.sdk.authoring.dag import DAG
    from slipstream.sdk.authoring.groups import TaskGroup
    from slipstream.sdk.authoring.operator import BaseOperator


class Node(SetupTeardownMixin, Relatives):
    """The base class that gives an operator its DAG, its group and its upstream and downstream tasks."""

    task_id: str
    owner: str
    is_setup = False
    is_teardown = False
    on_failure_fail_dagrun = False
    is_mapped = False
    _sdk_is_mapped_over = False  # other tasks are mapped over its output
    _dag: "DAG | None" = None

    @property
    def dag(self) -> "DAG":
        if self._dag is None:
            raise AirflowException(f"task {self.task_id!r} does not belong to a DAG yet")
        return self._dag

    @dag.setter
    def dag(self, dag: "DAG") -> None:
        if self._dag is dag:
            return
        if not hasattr(dag, "_sdk_admit"):
            raise TypeError(f"dag must be a DAG, not {dag!r:.100}")
        if self._dag is not None:
            raise AirflowException(
                f"task {self.task_id!r} is in the DAG {self.dag_id!r}, and cannot also join {dag.dag_id!r}"
            )
        dag._sdk_admit(cast("BaseOperator", self))
        self._dag = dag

    def get_dag(self) -> "DAG | None":
        return self._dag

    def has_dag(self) -> bool:
        return self._dag is not None

    @property
    def dag_id(self) -> str:
        return self._dag.dag_id if self._dag else f"adhoc_{self.owner}"

    @property
    def roots(self) -> Sequence["BaseOperator"]:
        return (cast("BaseOperator", self),)

    @property
    def node_id(self) -> str:
        return self.task_id

    def get_closest_mapped_task_group(self) -> "TaskGroup | None":
        return self.task_group._sdk_closest_mapped() if self.task_group else None
