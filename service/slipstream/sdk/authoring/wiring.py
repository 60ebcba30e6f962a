"""Sets dependencies between tasks: `>>`, `<<`, labels, `chain` and `cross_downstream`."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, TypeVar

from slipstream.sdk.authoring.checks import check_edges
from slipstream.sdk.exceptions import AirflowException
from slipstream.sdk.unsupported import refuses

if TYPE_CHECKING:
    from slipstream.sdk.authoring.groups import TaskGroup
    from slipstream.sdk.authoring.operator import BaseOperator

_Other = TypeVar("_Other", bound="Linkables")


@refuses("update_relative")
class Linkable:
    """Anything that can be an operand of `>>`. Edges arrive at its roots and leave from its leaves."""

    task_group: "TaskGroup | None" = None  # of a task or a group
    _sdk_has_fixed_ends = True  # whatever edges are drawn, its roots and leaves stay the same

    @property
    def roots(self) -> Sequence["BaseOperator"]:
        raise NotImplementedError

    @property
    def leaves(self) -> Sequence["BaseOperator"]:
        return self.roots

    def _sdk_edges_leave_from(self) -> Sequence["BaseOperator"]:
        return self.leaves

    def _sdk_edges_arrive_at(self, sources: Sequence["BaseOperator"]) -> Sequence["BaseOperator"]:
        return self.roots

    def _sdk_leads_to(self, other: "Linkable") -> None:
        """Called for `self >> other`, so that a group can record its own neighbours."""

    def set_downstream(
        self, task_or_task_list: "Linkables", edge_modifier: "EdgeModifier | None" = None
    ) -> None:
        _connect(self, task_or_task_list, edge_modifier)

    def set_upstream(
        self, task_or_task_list: "Linkables", edge_modifier: "EdgeModifier | None" = None
    ) -> None:
        _connect(task_or_task_list, self, edge_modifier)

    def __rshift__(self, other: _Other) -> _Other:
        self.set_downstream(other)
        return other

    def __lshift__(self, other: _Other) -> _Other:
        self.set_upstream(other)
        return other

    def __rrshift__(self, other: "Linkables") -> Self:
        self.set_upstream(other)
        return self

    def __rlshift__(self, other: "Linkables") -> Self:
        self.set_downstream(other)
        return self


Linkables = Linkable | Iterable[Linkable]


class EdgeModifier(Linkable):
    """A label in a dependency chain. It connects all that is upstream of it to all that is downstream."""

    _sdk_has_fixed_ends = False

    def __init__(self, label: str | None = None) -> None:
        self.label = label
        self.before: list[Linkable] = []
        self.after: list[Linkable] = []

    def widened(self, side: Sequence[Linkable]) -> list[Linkable]:
        """As in Airflow, if a label crosses a group boundary, the side given first means its whole group."""
        nodes = [getattr(node, "operator", node) for node in (*self.before, *self.after)]
        crosses = len({getattr(node, "task_group", None) for node in nodes} - {None}) > 1
        return [
            node.task_group if crosses and node.task_group and not node.task_group.is_root else node
            for node in side
            if not isinstance(node, EdgeModifier)
        ]


Label = EdgeModifier


def _members(side: object) -> Sequence[Linkable]:
    if isinstance(side, Linkable):
        return (side,)
    members: list[Any] = list(side) if isinstance(side, Iterable) and not isinstance(side, str) else [side]
    for member in members:
        if not isinstance(member, Linkable):
            hint = "; a @task function must be called first" if callable(member) else ""
            raise TypeError(f"only tasks can depend on each other, and {member!r:.100} is not one{hint}")
    return members


def _connect(upstream: Linkables, downstream: Linkables, modifier: EdgeModifier | None = None) -> None:
    ups, downs = _members(upstream), _members(downstream)
    if all(node._sdk_has_fixed_ends for node in (*ups, *downs)):
        leaves: Sequence[BaseOperator] = [leaf for up in ups for leaf in up.leaves]
        _add_edges(leaves, [root for down in downs for root in down.roots], modifier)
        return
    for up in ups:
        if isinstance(up, EdgeModifier):
            up.after += downs
            _connect(up.widened(up.before), downs, up)
            continue
        leaves = up._sdk_edges_leave_from()
        for down in downs:
            if isinstance(down, EdgeModifier):
                down.before.append(up)
                _connect(up, down.widened(down.after), down)
            else:
                _add_edges(leaves, down._sdk_edges_arrive_at(leaves), modifier)
                up._sdk_leads_to(down)


def _add_edges(
    ups: Sequence["BaseOperator"], downs: Sequence["BaseOperator"], modifier: EdgeModifier | None
) -> None:
    """Add an edge from every task in `ups` to every task in `downs`.

    This makes no function call per edge, because calls are slow under the profiler that a file is parsed
    with.
    """
    if not (ups and downs):
        return
    dag = next(filter(None, [task.get_dag() for task in (*ups, *downs)]), None)
    if dag is None:
        raise AirflowException(
            f"neither {ups[0].task_id!r} nor {downs[0].task_id!r} belongs to a DAG:"
            " create them inside `with DAG(...)`, or pass dag="
        )
    for task in (*ups, *downs):
        task.dag = dag
    up_ids, down_ids = {up.task_id for up in ups}, {down.task_id for down in downs}
    check_edges(len(up_ids) * len(down_ids))  # before the edges can fill the memory
    for up in ups:
        up.downstream_task_ids.update(down_ids)
        if modifier and modifier.label:
            dag._sdk_edge_labels.setdefault(up.task_id, {}).update(dict.fromkeys(down_ids, modifier.label))
    for down in downs:
        down.upstream_task_ids.update(up_ids)


def chain(*tasks: Linkables) -> None:
    """Each step follows the one before it. Two lists in a row are joined pairwise."""
    steps = [step if isinstance(step, Linkable) else _members(step) for step in tasks]
    for up, down in pairwise(steps):
        if isinstance(up, Linkable) or isinstance(down, Linkable):
            _connect(up, down)
        elif len(up) == len(down):
            for pair in zip(up, down, strict=True):
                _connect(*pair)
        else:
            raise AirflowException(
                f"chain joins two lists pairwise, but these have {len(up)} and {len(down)} tasks;"
                " chain_linear joins all to all"
            )


def chain_linear(*elements: Linkables) -> None:
    """Every task of each step follows every task of the step before it."""
    if len(elements) < 2:
        raise ValueError("chain_linear needs at least two steps; pass a list of steps as *steps")
    for up, down in pairwise(map(_members, elements)):
        _connect(up, down)


def cross_downstream(from_tasks: Linkables, to_tasks: Linkables) -> None:
    _connect(from_tasks, to_tasks)
