"""A task's output, as an argument of another task."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from slipstream.sdk.basics import NOTSET, XCOM_RETURN_KEY
from slipstream.sdk.exceptions import XComNotFound
from slipstream.sdk.templating import Resolvable
from slipstream.sdk.unsupported import unsupported
from slipstream.sdk.wiring import Linkable

if TYPE_CHECKING:
    from slipstream.sdk.operator import BaseOperator


class XComArg(Linkable, Resolvable):
    """Passing one to an operator draws the edge, and gives it the value when it runs."""

    def __init__(self, operator: "BaseOperator", key: str = XCOM_RETURN_KEY) -> None:
        self.operator = operator
        self.key = key

    @property
    def roots(self) -> Sequence["BaseOperator"]:
        return (self.operator,)

    def resolve(self, context: Mapping[str, Any]) -> Any:
        task_id = self.operator.task_id
        value = context["ti"].xcom_pull(task_id, key=self.key, default=NOTSET)
        if value is not NOTSET:
            return value
        if self.key == XCOM_RETURN_KEY or self.operator.multiple_outputs:
            return None
        raise XComNotFound(
            f"task {task_id!r} pushed no XCom with the key {self.key!r};"
            " to index a returned dict, give that task multiple_outputs=True"
        )

    def __getitem__(self, key: str) -> "XComArg":
        if not isinstance(key, str):
            raise TypeError(f"a task's output can be indexed only by an XCom key, not by {key!r}")
        return XComArg(self.operator, key)

    def __iter__(self) -> Any:
        raise TypeError(
            f"the output of {self.operator.task_id!r} cannot be iterated or unpacked here:"
            " it has no value until the task has run"
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, XComArg) and (self.operator, self.key) == (other.operator, other.key)

    def __hash__(self) -> int:
        return hash((self.operator, self.key))

    def __str__(self) -> str:
        """A template for the value, so that it works in an f-string."""
        source = f"task_ids={self.operator.task_id!r}, dag_id={self.operator.dag_id!r}, key={self.key!r}"
        return f"{{{{ task_instance.xcom_pull({source}) }}}}"

    def __repr__(self) -> str:
        return f"XComArg({self.operator!r}, {self.key!r})"

    map = zip = concat = unsupported("dynamic task mapping (map, zip, concat)")
    as_setup = as_teardown = unsupported("setup and teardown")
