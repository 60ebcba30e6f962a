"""Time the hop and the fan beside Luigi and DBOS, the fastest peers.

    python benchmarks/peers.py --light /path/to/venv-with-luigi-and-dbos [--sides slipstream luigi]

All sides stay up, and take turns. A figure is the median of the rounds, after one that warms up. It comes
from the time between the first task's code and the last one's.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from engines import engine, postgres
from overhead import DAGS, hop_ms, report

CHAIN, FAN, SLOTS = 50, 200, 8
TASKS = {"chain": CHAIN, "fan": FAN + 2}
SIDES = ("slipstream", "luigi", "reuse_process", "dbos")
ISOLATED = ("slipstream", "luigi")
Run = Callable[[str, str], Path]  # runs a shape under a run id, and gives the folder of its stamps


@contextlib.contextmanager
def on_slipstream(program: str, reuses: bool) -> Iterator[Run]:
    with engine(program, DAGS, SLOTS) as e:
        e.env |= {"SPEED_CHAIN": str(CHAIN), "SPEED_FAN": str(FAN), "SPEED_REUSE": "yes" * reuses}
        e.start()
        for shape in TASKS:
            e.unpause(shape, timeout=20)

        def run(shape: str, run_id: str) -> Path:
            e.trigger(shape, run_id)
            if e.finish(shape, run_id, timeout=60, every=0.25) != "success":
                raise RuntimeError(f"{shape} failed")
            return e.home

        yield run


@contextlib.contextmanager
def on_peer(venv: Path, name: str) -> Iterator[Run]:
    script = Path(__file__).with_name("peer_workloads") / f"on_{name}.py"
    command = [venv / "bin/python", script, *map(str, (CHAIN, FAN, SLOTS))]
    with tempfile.TemporaryDirectory() as scratch, postgres() as database:
        env = os.environ | {"BENCHMARK_SCRATCH": scratch, "BENCHMARK_DATABASE": database}
        with subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as peer:

            def run(shape: str, run_id: str) -> Path:
                print(shape, run_id, file=peer.stdin, flush=True)
                if peer.stdout.readline() != "\n":
                    raise RuntimeError(f"{shape} failed on {name}")
                return Path(scratch)

            yield run


def gap_ms(side: str, run: Run, shape: str, run_id: str) -> float:
    rows = [line.split() for line in (run(shape, run_id) / f"{run_id}.stamps").read_text().splitlines()]
    if len(rows) != TASKS[shape] or (side in ISOLATED and len({pid for _, pid in rows}) != len(rows)):
        raise RuntimeError(f"{shape} on {side}: each task must run once, in a process of its own")
    return hop_ms(sorted(float(at) for at, _ in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slipstream", default=str(Path(sys.executable).with_name("slipstream")))
    parser.add_argument("--light", type=Path)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        runs = {
            side: stack.enter_context(
                on_peer(args.light, side)
                if side in ("luigi", "dbos")
                else on_slipstream(args.slipstream, side == "reuse_process")
            )
            for side in args.sides
        }
        gaps = {(side, shape): [] for shape in TASKS for side in runs}
        for number in range(1 + args.rounds):
            for (side, shape), found in gaps.items():
                found.append(gap_ms(side, runs[side], shape, f"{shape}{number}"))
    gap = {key: statistics.median(found[1:]) for key, found in gaps.items()}
    report(
        {s: {"hop_us": 1000 * gap[s, "chain"], "fan_tasks_per_s": 1000 / gap[s, "fan"]} for s in runs}, False
    )


if __name__ == "__main__":
    main()
