"""All that a task of these workloads does, on every engine."""

import os
import time


def stamp(run_id):
    with open(f"{os.environ['BENCHMARK_SCRATCH']}/{run_id}.stamps", "a") as out:
        out.write(f"{time.time()} {os.getpid()}\n")
