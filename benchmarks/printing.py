"""Time the hop of a chain beside a task that prints as fast as it can, and see what that does to memory.

    python benchmarks/printing.py .venv/bin/slipstream

Each printer writes up to a few gigabytes to the temporary folder.
"""

import argparse
import shutil
import statistics
import tempfile
from itertools import pairwise
from pathlib import Path

from engines import Engine, engine, wait_for
from overhead import DAGS, stamps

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


def show(e: Engine, beside: str) -> None:
    runs = [stamps(e, "chain", f"{beside}{number}") for number in range(2)]
    hops = [1000 * (after - before) for times in runs for before, after in pairwise(times)]
    logs = sum(log.stat().st_size for log in e.home.glob("logs/*/*")) / 1e6
    print(f"{beside:12}{statistics.median(hops):12.1f}{max(hops):12.1f}{e.memory_mb():12.0f}{logs:12.0f}")


def measure(e: Engine) -> None:
    e.start()
    e.unpause("chain")
    e.unpause("printer")
    stamps(e, "chain", "warm-up")
    print(f"{'beside':12}{'median ms':>12}{'worst ms':>12}{'memory MB':>12}{'logs MB':>12}")
    show(e, "nothing")
    for name in PRINTERS:
        e.trigger("printer", name)
        wait_for("printer", (e.home / "printing").exists, 30)
        show(e, name)
        (e.home / "printing").unlink()
        e.finish("printer", name, timeout=60, every=0.1)
        shutil.rmtree(e.home / "logs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program")
    program = parser.parse_args().program
    with tempfile.TemporaryDirectory() as folder:
        for name in ("chain.py", "stamping.py"):
            shutil.copy(DAGS / name, folder)
        Path(folder, "printer.py").write_text(SOURCE.format(printers=PRINTERS))
        with engine(program, Path(folder)) as e:
            measure(e)


if __name__ == "__main__":
    main()
