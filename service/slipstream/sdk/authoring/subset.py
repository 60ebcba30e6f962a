"""`dag.partial_subset()`: a copy of a DAG with some of its tasks, which code mostly makes to clear them."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slipstream.sdk.authoring.dag import DAG
    from slipstream.sdk.authoring.operator import BaseOperator

Wanted = str | re.Pattern[str] | Iterable[str]


def matching(dag: "DAG", wanted: Wanted) -> list["BaseOperator"]:
    """Airflow 2 takes text as a pattern, and Airflow 3 as a part of an id, which is such a pattern too."""
    if isinstance(wanted, str | re.Pattern):
        return [task for task in dag.tasks if re.search(wanted, task.task_id)]
    names = set(wanted)
    return [task for task in dag.tasks if task.task_id in names]


def with_relatives(
    tasks: list["BaseOperator"], *, upstream: bool, downstream: bool, depth: int | None
) -> set["BaseOperator"]:
    """Whatever is chosen brings the setups that it needs, and their teardowns."""
    below = {after for task in tasks if downstream for after in task.get_flat_relatives(False, depth)}
    chosen = below.union(tasks)
    for task in (below - set(tasks)) if upstream else chosen.copy():
        if not (task.is_setup or task.is_teardown):
            chosen.update(task.get_upstreams_only_setups_and_teardowns())
    for task in tasks:
        chosen.update(task.get_upstreams_follow_setups(depth) if upstream else ())
        chosen.update(after for after in task.downstream_list if task.is_setup and after.is_teardown)
    return chosen


def _copy(original: Any, **changed: Any) -> Any:
    clone = object.__new__(type(original))
    vars(clone).update(vars(original), **changed)
    return clone


def keeping(dag: "DAG", task_ids: set[str]) -> "DAG":
    part: DAG = _copy(dag, task_group_dict={}, partial=len(task_ids) < len(dag.task_dict))

    def with_edges(node: Any, **changed: Any) -> Any:
        edges = {
            name: getattr(node, name) & task_ids for name in ("upstream_task_ids", "downstream_task_ids")
        }
        return _copy(node, **edges, **changed)

    def copy_group(group: Any, parent: Any) -> Any:
        clone = with_edges(group, dag=part, parent_group=parent, task_group=parent, children={})
        for name, child in group.children.items():
            if name in part.task_dict:
                clone.children[name] = part.task_dict[name]
                part.task_dict[name].task_group = clone
            elif name in dag.task_group_dict and (inner := copy_group(child, clone)).children:
                clone.children[name] = part.task_group_dict[name] = inner
        return clone

    part.task_dict = {
        task.task_id: with_edges(task, _dag=part) for task in dag.tasks if task.task_id in task_ids
    }
    part.task_group = copy_group(dag.task_group, None)
    for group in part.task_group_dict.values():
        group.upstream_group_ids = group.upstream_group_ids & part.task_group_dict.keys()
        group.downstream_group_ids = group.downstream_group_ids & part.task_group_dict.keys()
    return part
