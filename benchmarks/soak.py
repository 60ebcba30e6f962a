"""Watch memory, descriptors and processes over 100,000 tasks, with an edit of the DAG file before each run.

    python benchmarks/soak.py .venv/bin/slipstream [tasks]

The files take turns: one is plain, and one is executed again for each task. Each edit makes a new version,
with new task ids. A sample is taken between runs. Postgres is left out.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

from engines import Engine, engine, wait_for

WIDTH, SAMPLES = 50, 10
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
    dag_id, top_level = [("plain", ""), ("impure", "BEGAN = time.time()")][edit % 2]
    draft = made.dags / ".draft"
    draft.write_text(SOURCE.format(dag_id=dag_id, edit=edit, width=WIDTH, top_level=top_level))
    draft.replace(made.dags / f"{dag_id}.py")
    wait_for("edit", lambda: made.get(f"/dags/{dag_id}/tasks/work_{edit}"), 60, every=0.02)
    made.trigger(dag_id, f"run_{edit}")
    assert made.finish(dag_id, f"run_{edit}", 60, every=0.05) == "success"


def descriptors(pid: int) -> int:
    with contextlib.suppress(OSError):
        return len(os.listdir(f"/proc/{pid}/fd"))
    return 0


def own_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def main(program: str, tasks: str = "100000") -> None:
    runs = -(-int(tasks) // TASKS_A_RUN // SAMPLES)
    with tempfile.TemporaryDirectory() as folder, engine(program, Path(folder)) as made:
        made.start()
        print("| tasks | edits | all, MB | server, MB | supervisor, MB | descriptors | processes |")
        for edit in range(1, 1 + runs * SAMPLES):
            run_after_edit(made, edit)
            if edit % runs == 0:
                server, supervisor, *_ = tree = made.tree()
                row = [edit * TASKS_A_RUN, edit, made.memory_mb(), own_mb(server), own_mb(supervisor)]
                row += [sum(map(descriptors, tree)), len(tree)]
                print("|", " | ".join(f"{round(figure, 1):,}" for figure in row), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
