"""A chain in which each task takes 1 MB of rows from the one before, checks them and hands them on."""

from airflow.sdk import DAG, task
from stamp import stamp
from stamping import COMMON, name_and_size

NAME, SIZE = name_and_size(__file__)
ROWS, TEXT = 1000, "0123456789" * 98


@task(show_return_value_in_logs=False)
def step(number, rows, run_id=None):
    assert rows == [{"id": row + number, "text": TEXT} for row in range(ROWS if number else 0)]
    stamp(run_id)
    return [{"id": row + number + 1, "text": TEXT} for row in range(ROWS)]


with DAG(NAME, **COMMON):
    rows = []
    for number in range(SIZE):
        rows = step.override(task_id=f"t{number}")(number, rows)
