"""Builds the rows of a DAG's grid, and encodes each run's column as one letter for each row."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from string import ascii_lowercase
from typing import Literal, TypedDict

from slipstream.api.runs.summaries import STATE_PRECEDENCE
from slipstream.core.dag.spec import DagSpec, GroupSpec, TaskSpec
from slipstream.core.states import TaskState

LETTERS = dict(zip(STATE_PRECEDENCE, ascii_lowercase, strict=False))
ABSENT = "."


class GridRow(TypedDict):
    id: str
    name: str
    kind: Literal["task", "mapped", "group"]
    parent: int | None  # the position of its group, which comes before it
    is_gone: bool  # only older versions have it


def rows_of(specs: Sequence[DagSpec]) -> list[GridRow]:
    """`specs` has the newest first. A group stands where its first task would, and older tasks come last."""
    tasks: dict[str, TaskSpec] = {}
    groups: dict[str, GroupSpec] = {}
    for spec in specs:
        tasks |= {task.task_id: task for task in spec.tasks if task.task_id not in tasks}
        groups |= {group.group_id: group for group in spec.groups if group.group_id not in groups}
    members = defaultdict[str | None, list[TaskSpec | GroupSpec]](list)
    for task in tasks.values():
        member: TaskSpec | GroupSpec = task
        within = task.group
        while within is not None and within not in members:
            members[within].append(member)
            member, within = groups[within], groups[within].parent
        members[within].append(member)

    current_tasks = {task.task_id for task in specs[0].tasks}
    current_groups = {group.group_id for group in specs[0].groups}
    rows: list[GridRow] = []

    def add(group_id: str | None, parent: int | None) -> None:
        for one in members[group_id]:
            key = one.task_id if isinstance(one, TaskSpec) else one.group_id
            name = one.display_name or (key.removeprefix(f"{group_id}.") if group_id else key)
            row: GridRow = {"id": key, "name": name, "kind": "group", "parent": parent, "is_gone": False}
            rows.append(row)
            if isinstance(one, TaskSpec):
                row["kind"], row["is_gone"] = "mapped" if one.expansion else "task", key not in current_tasks
            else:
                row["is_gone"] = key not in current_groups
                add(key, len(rows) - 1)

    add(None, None)
    return rows


class Columns:
    def __init__(self, rows: Sequence[GridRow]) -> None:
        self._rows = rows
        self._filled_by = {
            row["id"]: tuple(self._with_groups(at)) for at, row in enumerate(rows) if row["kind"] != "group"
        }

    def _with_groups(self, position: int | None) -> Iterator[int]:
        while position is not None:
            yield position
            position = self._rows[position]["parent"]

    def of(self, tasks_by_state: Mapping[TaskState | None, Collection[str]]) -> str:
        """Encodes one run's column.

        A row for several instances gets the state that has the highest precedence.
        """
        cells = [ABSENT] * len(self._rows)
        for state, letter in reversed(LETTERS.items()):
            for task_id in tasks_by_state.get(state, ()):
                for position in self._filled_by.get(task_id, ()):
                    cells[position] = letter
        return "".join(cells)
