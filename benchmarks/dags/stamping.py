"""What the workloads share. Each task only notes when its code ran, and in which process."""

import os
import time
from datetime import datetime
from itertools import pairwise

from airflow.operators.bash import BashOperator
from airflow.operators.python import PythonOperator

COMMON = {"schedule": None, "start_date": datetime(2024, 1, 1), "max_active_tasks": 64}
if os.environ.get("SPEED_REUSE"):
    COMMON["reuse_process"] = True
CHAIN = int(os.environ.get("SPEED_CHAIN", 50))
FAN = int(os.environ.get("SPEED_FAN", 200))


def stamp(run_id):
    with open(f"{os.environ['BENCHMARK_SCRATCH']}/{run_id}.stamps", "a") as out:
        out.write(f"{time.time()} {os.getpid()}\n")


def python(task_id):
    return PythonOperator(task_id=task_id, python_callable=stamp)


def bash(task_id):
    line = 'echo "$EPOCHREALTIME $$" >> "$BENCHMARK_SCRATCH/{{ run_id }}.stamps"'
    return BashOperator(task_id=task_id, bash_command=line)


def in_line(make):
    tasks = [make(f"t{i}") for i in range(CHAIN)]
    for before, after in pairwise(tasks):
        before >> after
