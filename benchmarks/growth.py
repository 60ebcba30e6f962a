"""Time the hop on a database of ten million task instances, beside the hop on an empty one.

    python benchmarks/growth.py .venv/bin/slipstream [runs of each DAG]

The history has 2,000 runs of each of 100 chains of 50 tasks (see history.py), and takes about 10 GB.
Both servers stay up, and take turns at running a chain.
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from engines import Engine, engine
from history import start_with_history
from overhead import DAGS, hop_ms, stamps

CHAINS, ROUNDS = 100, 15


def compare(empty: Engine, full: Engine) -> None:
    turns = [[stamps(made, "dag_000", f"turn_{n}") for made in (empty, full)] for n in range(1 + ROUNDS)]
    for name, runs in zip(("empty", "full"), zip(*turns[1:], strict=True), strict=True):
        hop, first = statistics.median(map(hop_ms, runs)), statistics.median(run[0] for run in runs)
        print(f"{name:5}  hop {hop:.2f} ms, trigger to first task {1000 * first:.1f} ms")


def main(program: str, runs: str = "2000") -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, chain = Path(name), (DAGS / "chain.py").read_text()
        shutil.copy(DAGS / "stamping.py", folder)
        for dag_id in (f"dag_{number:03}" for number in range(CHAINS)):
            (folder / f"{dag_id}.py").write_text(chain.replace('"chain"', repr(dag_id)))
        with engine(program, folder) as empty, engine(program, folder) as full:
            print(f"{start_with_history(full, CHAINS, int(runs)):,} task instances", flush=True)
            start_with_history(empty, CHAINS, 0)
            compare(empty, full)


if __name__ == "__main__":
    main(*sys.argv[1:])
