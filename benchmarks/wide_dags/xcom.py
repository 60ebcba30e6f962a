"""A chain in which each task takes 1 MB of rows from the one before, checks them and hands them on."""

import os
import zlib

from airflow.sdk import DAG, task
from stamp import stamp
from stamping import COMMON, name_and_size

NAME, SIZE = name_and_size(__file__)
ROWS, ROW_BYTES = 1000, 1000


def row_with(text):
    return {"text": text, "checksum": zlib.crc32(text.encode())}


@task(show_return_value_in_logs=False)
def step(rows, run_id=None):
    if rows == "none yet":
        rows = [row_with(os.urandom(ROW_BYTES // 2).hex()) for _ in range(ROWS)]
    assert len(rows) == ROWS
    assert all(row == row_with(row["text"]) for row in rows)
    stamp(run_id)
    return rows


with DAG(NAME, **COMMON):
    rows = "none yet"
    for number in range(SIZE):
        rows = step.override(task_id=f"t{number}")(rows)
