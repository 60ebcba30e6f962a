"""Tasks side by side that each write 10,000 lines: half through `logging`, and half with `print`."""

import logging

from airflow import DAG
from stamp import stamp
from stamping import COMMON, name_and_size, python

NAME, SIZE = name_and_size(__file__)
log = logging.getLogger(__name__)


def chatter(run_id):
    for row in range(5000):
        log.info("row %d of %s was read from the source, and has passed its checks", row, run_id)
        print(f"row {row} of {run_id} was written to the target, with all of its columns")
    stamp(run_id)


with DAG(NAME, **COMMON):
    for number in range(SIZE):
        python(f"t{number}", chatter)
