"""Task groups, which prefix their tasks' ids, give them defaults, and can be used in dependencies."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from slipstream.common import limits
from slipstream.common.copying import snapshot
from slipstream.sdk import scope
from slipstream.sdk.authoring import checks
from slipstream.sdk.authoring.graph import in_order
from slipstream.sdk.authoring.relatives import Relatives
from slipstream.sdk.authoring.wiring import Linkable
from slipstream.sdk.basics import LoggingMixin
from slipstream.sdk.exceptions import AirflowException, NodeNotFound
from slipstream.sdk.unsupported import refuses, refuses_arguments

if TYPE_CHECKING:
    from slipstream.sdk.authoring.dag import DAG
    from slipstream.sdk.authoring.expansion import ExpandInput
    from slipstream.sdk.authoring.operator import BaseOperator


@refuses("as_setup as_teardown create_root serialize_for_task_group")
class TaskGroup(Linkable, Relatives, LoggingMixin):
    """Holds the tasks and groups made in its `with` block. Each DAG has a root group, with no id."""

    _sdk_expand_input: "ExpandInput | None" = None  # if the group is mapped
    _sdk_has_fixed_ends = False

    def __init__(
        self,
        group_id: str | None,
        prefix_group_id: bool = True,
        parent_group: "TaskGroup | None" = None,
        dag: "DAG | None" = None,
        default_args: Mapping[str, Any] | None = None,
        tooltip: str = "",
        ui_color: str = "CornflowerBlue",
        ui_fgcolor: str = "#000",
        add_suffix_on_collision: bool = False,
        *,
        group_display_name: str = "",
        doc_md: str | None = None,
    ) -> None:
        dag, parent = scope.place(dag, parent_group)
        if dag is None:
            raise AirflowException(f"the group {group_id!r} must be made in `with DAG(...)`, or given dag=")
        if not isinstance(default_args, Mapping | None):
            raise TypeError(f"default_args must be a dict, not {default_args!r:.100}")
        self._sdk_nesting: int = parent._sdk_nesting + 1 if parent else 0
        if self._sdk_nesting > limits.GROUP_NESTING:
            raise AirflowException(
                f"the group {group_id!r} is nested over the limit of {limits.GROUP_NESTING} deep;"
                " put some groups side by side"
            )
        self.dag: DAG = dag
        self.parent_group = self.task_group = parent
        self.prefix_group_id = prefix_group_id
        self.default_args: dict[str, Any] = {
            **(parent.default_args if parent else {}),
            **(snapshot(dict(default_args)) if default_args else {}),
        }
        self.tooltip = tooltip
        self.doc_md = doc_md
        self.ui_color = ui_color
        self.ui_fgcolor = ui_fgcolor
        self.group_display_name = group_display_name
        self.children: dict[str, BaseOperator | TaskGroup] = {}
        self.add_suffix_on_collision = add_suffix_on_collision
        self.upstream_task_ids, self.downstream_task_ids = set(), set()
        self.upstream_group_ids: set[str | None] = set()
        self.downstream_group_ids: set[str | None] = set()
        self.group_id = self._group_id = None
        if parent is not None:
            name = checks.identifier(group_id, "group_id")
            self._group_id = parent._sdk_unused_name(name) if add_suffix_on_collision else name
            self.group_id = checks.identifier(parent.child_id(self._group_id), "group_id")
            dag._sdk_claim_id(self.group_id)
            dag.task_group_dict[self.group_id] = parent.children[self.group_id] = self

    def __enter__(self) -> Self:
        scope.open_groups.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        scope.open_groups.pop()

    def __repr__(self) -> str:
        return f"<TaskGroup: {self.group_id}>"

    # Names.

    @property
    def node_id(self) -> str | None:
        return self.group_id

    @property
    def label(self) -> str | None:
        return self.group_display_name or self._group_id

    @property
    def is_root(self) -> bool:
        return self.parent_group is None

    @property
    def upstream_join_id(self) -> str:
        return f"{self.group_id}.upstream_join_id"

    @property
    def downstream_join_id(self) -> str:
        return f"{self.group_id}.downstream_join_id"

    @property
    def used_group_ids(self) -> set[str | None]:
        return {None, *self.dag.task_dict, *self.dag.task_group_dict}

    @property
    def dag_id(self) -> str:
        return self.dag.dag_id

    def get_dag(self) -> "DAG":
        return self.dag

    def has_dag(self) -> bool:
        return True

    def child_id(self, label: str) -> str:
        return f"{self.group_id}.{label}" if self.prefix_group_id and self.group_id else label

    def _sdk_unused_name(self, label: str) -> str:
        """`label`, with a suffix if a child of that name would take an id that is in use."""
        wanted = self.child_id(label)
        return self.dag._sdk_unused_id(wanted)[len(wanted) - len(label) :]

    # Members.

    def add(self, task: "BaseOperator") -> "BaseOperator":
        """Move a task here. It keeps its id."""
        task.dag = self.dag
        del (task.task_group or self).children[task.task_id]
        task.task_group, self.children[task.task_id] = self, task
        return task

    def __iter__(self) -> Iterator["BaseOperator"]:
        for child in self.children.values():
            yield from child if isinstance(child, TaskGroup) else (child,)

    def iter_tasks(self) -> Iterator["BaseOperator"]:
        return iter(self)

    def has_task(self, task: "BaseOperator") -> bool:
        return task in self

    def get_child_by_label(self, label: str) -> "BaseOperator | TaskGroup":
        if (child := self.children.get(self.child_id(label))) is None:
            raise NodeNotFound(f"the group {self.group_id!r} has no task or group {label!r}")
        return child

    __getitem__ = get_child_by_label

    def get_task_group_dict(self) -> dict[str | None, "TaskGroup"]:
        groups: dict[str | None, TaskGroup] = {self.group_id: self}
        for child in self.children.values():
            if isinstance(child, TaskGroup):
                groups |= child.get_task_group_dict()
        return groups

    def hierarchical_alphabetical_sort(self) -> list["BaseOperator | TaskGroup"]:
        """Its children by id, with the groups first."""
        ordered = sorted(
            self.children.items(), key=lambda item: (not isinstance(item[1], TaskGroup), item[0])
        )
        return [child for _, child in ordered]

    @refuses_arguments("group_dict")
    def topological_sort(self) -> list["BaseOperator | TaskGroup"]:
        """Its children, each after those that it depends on."""
        places = {task.task_id: place for place, task in enumerate(in_order(self.dag.task_dict))}

        def last_place(child: "BaseOperator | TaskGroup") -> int:
            return max((places[task.task_id] for task in child.leaves), default=-1)

        return sorted(self.children.values(), key=last_place)

    def _sdk_closest_mapped(self) -> "TaskGroup | None":
        """This group or the one around it that is mapped, if any."""
        if self._sdk_expand_input is not None:
            return self
        return self.parent_group._sdk_closest_mapped() if self.parent_group else None

    # Edges.

    @property
    def roots(self) -> list["BaseOperator"]:
        members = {task.task_id: task for task in self}
        return [task for task in members.values() if members.keys().isdisjoint(task.upstream_task_ids)]

    @property
    def leaves(self) -> list["BaseOperator"]:
        """The last tasks that are not teardowns, since downstream tasks do not wait for those."""
        members = {task.task_id: task for task in self}
        ends = [task for task in members.values() if members.keys().isdisjoint(task.downstream_task_ids)]
        leaves = {task.task_id: task for task in ends if not task.is_teardown}
        teardowns = [task for task in ends if task.is_teardown]
        seen = set(teardowns)
        while teardowns:
            for task in teardowns.pop().upstream_list:
                if task in seen or task.task_id not in members or task.is_setup:
                    continue
                seen.add(task)
                if task.is_teardown:
                    teardowns.append(task)
                elif all(members[name].is_teardown for name in task.downstream_task_ids if name in members):
                    leaves[task.task_id] = task
        return list(leaves.values())

    def get_roots(self) -> Iterator["BaseOperator"]:
        return iter(self.roots)

    def get_leaves(self) -> Iterator["BaseOperator"]:
        return iter(self.leaves)

    def _sdk_edges_leave_from(self) -> Sequence["BaseOperator"]:
        """The group's leaves. An empty group gives its upstream tasks, so that it does not break a chain."""
        return self.leaves or [self.dag.task_dict[name] for name in self.upstream_task_ids]

    def _sdk_leads_to(self, other: Linkable) -> None:
        if isinstance(other, TaskGroup):
            self.downstream_group_ids.add(other.group_id)
            other.upstream_group_ids.add(self.group_id)
        else:
            self.downstream_task_ids.update(task.task_id for task in other.roots)

    def _sdk_edges_arrive_at(self, sources: Sequence["BaseOperator"]) -> Sequence["BaseOperator"]:
        self.upstream_task_ids.update(task.task_id for task in sources)
        return self.roots
