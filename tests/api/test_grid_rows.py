import random

from slipstream.api.runs.grid_rows import ABSENT, LETTERS, Columns, rows_of
from slipstream.api.runs.summaries import STATE_PRECEDENCE, combined_state
from slipstream.core.dag.spec import DagSpec, GroupSpec, TaskSpec
from slipstream.core.states import FINISHED, TaskState


def spec(tasks, groups):
    return DagSpec(
        dag_id="d",
        tasks=tuple(
            TaskSpec(task_id=name, operator="", class_path="", group=of) for name, of in tasks.items()
        ),
        groups=tuple(GroupSpec(group_id=name, parent=of) for name, of in groups.items()),
    )


def test_every_state_has_a_place_and_several_succeed_only_once_all_are_over():
    assert sorted(STATE_PRECEDENCE, key=str) == sorted([*TaskState, None], key=str)
    for state in STATE_PRECEDENCE:
        assert combined_state([state, TaskState.FAILED]) is TaskState.FAILED
        assert state in FINISHED or combined_state([TaskState.SUCCESS, state]) is state
    assert combined_state([TaskState.SKIPPED, TaskState.SUCCESS]) is TaskState.SUCCESS
    assert combined_state([]) is None


def test_a_group_holds_its_tasks_together_with_those_of_older_versions():
    new = spec({"g.a": "g", "x": None, "g.h.b": "g.h"}, {"g": None, "g.h": "g"})
    old = spec({"o.p": "o", "g.c": "g", "x": "o"}, {"g": None, "o": None})
    assert [(row["name"], row["parent"], row["is_gone"]) for row in rows_of([new, old])] == [
        ("g", None, False),
        ("a", 0, False),
        ("h", 0, False),
        ("b", 2, False),
        ("c", 0, True),
        ("x", None, False),
        ("o", None, True),
        ("p", 6, True),
    ]


def test_each_cell_combines_the_instances_below_its_row():
    chance = random.Random(1)
    for _ in range(100):
        groups = {}
        for number in range(4):
            groups[f"g{number}"] = chance.choice([None, *groups])
        made = spec({f"t{number}": chance.choice([None, *groups]) for number in range(8)}, groups)
        instances = [(f"t{chance.randrange(9)}", chance.choice(STATE_PRECEDENCE)) for _ in range(12)]
        rows = rows_of([made])
        cells = Columns(rows).of({state: [t for t, s in instances if s is state] for state in LETTERS})
        for row, cell in zip(rows, cells, strict=True):
            tasks = made.tasks_in(row["id"]) if row["kind"] == "group" else [row["id"]]
            states = [state for task, state in instances if task in tasks]
            assert cell == (LETTERS[combined_state(states)] if states else ABSENT)
