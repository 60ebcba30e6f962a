"""What the workloads share."""

import os
from datetime import datetime
from itertools import pairwise

from airflow.operators.bash import BashOperator
from airflow.operators.python import PythonOperator
from stamp import stamp

COMMON = {"schedule": None, "start_date": datetime(2024, 1, 1), "max_active_tasks": 64}
if os.environ.get("SPEED_REUSE"):
    COMMON["reuse_process"] = True
CHAIN = int(os.environ.get("SPEED_CHAIN", 50))
FAN = int(os.environ.get("SPEED_FAN", 200))
BASH_STAMP = 'echo "$EPOCHREALTIME $$" >> "$BENCHMARK_SCRATCH/{{ run_id }}.stamps"'


def python(task_id, work=stamp):
    return PythonOperator(task_id=task_id, python_callable=work)


def bash(task_id):
    return BashOperator(task_id=task_id, bash_command=BASH_STAMP)


def in_line(make, length=CHAIN):
    for before, after in pairwise([make(f"t{i}") for i in range(length)]):
        before >> after


def name_and_size(file):
    """A wide shape's file is named as in `layers_100.py`."""
    name = os.path.splitext(os.path.basename(file))[0]
    return name, int(name.rpartition("_")[2])
