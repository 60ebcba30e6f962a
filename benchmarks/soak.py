"""Watch memory, descriptors and processes over 100,000 tasks, with an edit of the DAG file before each run.

    python benchmarks/soak.py

The files take turns: one is cacheable, and one is executed again for each task. Each edit makes a new
version, with new task ids. A sample is taken between runs. Postgres is left out.
"""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

from engines import Engine, engine, wait_for
from processes import descriptors, memory_mb
from results import Figure, Row, Table
from suite import Options, run_alone

TASKS, WIDTH, SAMPLES = 100_000, 50, 10
SOURCE = """
import time
from airflow.sdk import DAG, task

{top_level}
with DAG("{dag_id}", description="edit {edit}"):
    @task
    def spread():
        return list(range({width}))

    @task(task_id="work_{edit}", retries=1, retry_delay=0)
    def work(item, ti=None):
        print("item", item)
        assert item or ti.try_number > 1
        ti.xcom_push("seen", item)

    @task.bash
    def finish():
        return "echo done"

    work.expand(item=spread()) >> finish()
"""
TASKS_A_RUN = WIDTH + 2


def run_after_edit(made: Engine, edit: int) -> None:
    dag_id, top_level = [("cacheable", ""), ("impure", "BEGAN = time.time()")][edit % 2]
    draft = made.dags / ".draft"
    draft.write_text(SOURCE.format(dag_id=dag_id, edit=edit, width=WIDTH, top_level=top_level))
    draft.replace(made.dags / f"{dag_id}.py")
    wait_for("edit", lambda: made.get(f"/dags/{dag_id}/tasks/work_{edit}"), 60, every=0.02)
    made.trigger(dag_id, f"run_{edit}")
    made.succeed(dag_id, f"run_{edit}", every=0.05)


def sample(made: Engine, edits: int) -> Row:
    server, supervisor, *_ = tree = made.tree()
    return {
        "Tasks": Figure(edits * TASKS_A_RUN),
        "Edits": Figure(edits),
        "All memory": Figure(made.memory_mb(), "MB"),
        "The server's own": Figure(memory_mb([server], "Anonymous"), "MB"),
        "The supervisor's": Figure(memory_mb([supervisor], "Anonymous"), "MB"),
        "Descriptors": Figure(sum(map(descriptors, tree))),
        "Processes": Figure(len(tree)),
    }


def measure(options: Options) -> Iterator[Table]:
    runs, rows = math.ceil(TASKS / TASKS_A_RUN / SAMPLES), []
    with tempfile.TemporaryDirectory() as folder, engine(options.slipstream, Path(folder)) as made:
        made.start()
        for edit in range(1, 1 + runs * SAMPLES):
            run_after_edit(made, edit)
            if edit % runs == 0:
                rows.append(sample(made, edit))
    yield Table("Over many tasks and edits", rows)


if __name__ == "__main__":
    run_alone(measure)
