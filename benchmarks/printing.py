"""Time the hop of a chain beside a task that prints as fast as it can, and see what that does to memory.

    python benchmarks/printing.py

Each printer writes up to a few gigabytes to the temporary folder.
"""

import shutil
import statistics
from collections.abc import Iterator
from itertools import pairwise

from engines import Engine, engine, wait_for
from results import Figure, Row, Table
from stamps import dag_folder, timed_run
from suite import Options, run_alone

PRINTERS = {"short_lines": b"y\n", "log_lines": b"x" * 99 + b"\n", "one_line": b"x", "not_utf8": b"\xff\x80"}
SOURCE = """
import os
from airflow import DAG
from airflow.operators.python import PythonOperator

def work(run_id):
    piece = {printers}[run_id]
    block, flag = piece * (65536 // len(piece)), os.environ["BENCHMARK_SCRATCH"] + "/printing"
    open(flag, "w").close()
    while os.path.exists(flag):
        os.write(1, block)

with DAG("printer", schedule=None):
    PythonOperator(task_id="work", python_callable=work)
"""


def row_beside(e: Engine, beside: str) -> Row:
    runs = [timed_run(e, "chain", f"{beside}{number}") for number in range(2)]
    hops = [1000 * (after - before) for times in runs for before, after in pairwise(times)]
    return {
        "Beside": beside.replace("_", " "),
        "Median hop": Figure(statistics.median(hops), "ms"),
        "Worst hop": Figure(max(hops), "ms"),
        "Memory": Figure(e.memory_mb(), "MB"),
        "Logs": Figure(sum(log.stat().st_size for log in e.home.glob("logs/*/*")) / 1e6, "MB"),
    }


def measure(options: Options) -> Iterator[Table]:
    sources = {"printer": SOURCE.format(printers=PRINTERS)}
    with dag_folder(sources, "chain") as folder, engine(options.slipstream, folder) as e:
        e.start()
        e.unpause("chain")
        e.unpause("printer")
        timed_run(e, "chain", "warm-up")
        rows = [row_beside(e, "nothing")]
        for name in PRINTERS:
            e.trigger("printer", name)
            wait_for("printer", (e.home / "printing").exists, 30)
            rows.append(row_beside(e, name))
            (e.home / "printing").unlink()
            e.succeed("printer", name)
            shutil.rmtree(e.home / "logs")
    yield Table("Beside a task that prints as fast as it can", rows)


if __name__ == "__main__":
    run_alone(measure)
