"""Time the hop and the fan beside Luigi and DBOS, the fastest peers.

    python benchmarks/peers.py [--sides slipstream luigi] [--rounds 7]

All sides stay up, and take turns. A figure is the median of the rounds, after one that warms up. It comes
from the time between the first task's code and the last one's.
"""

import contextlib
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from engines import SLOTS, engine, postgres
from results import Figure, Table, compared
from stamps import DAGS, hop_ms, stamped, timed_run
from suite import Options, run_alone

CHAIN, FAN = 50, 200
TASKS = {"chain": CHAIN, "fan": FAN + 2}
PEERS = {"luigi": "Luigi", "dbos": "DBOS"}
# The case, its shape, our side, the peer's, and the ratio that is aimed for.
CASES = [
    ("Hop", "chain", "slipstream", "luigi", 2),
    ("Fan", "fan", "slipstream", "luigi", 2),
    ("Hop with `reuse_process`", "chain", "reuse_process", "dbos", 1),
    ("Fan with `reuse_process`", "fan", "reuse_process", "dbos", 2),
]
Run = Callable[[str, str], list[float]]  # runs a shape under a run id, and gives the times of its tasks


@contextlib.contextmanager
def on_slipstream(options: Options, side: str) -> Iterator[Run]:
    reuses = side == "reuse_process"
    with engine(options.slipstream, DAGS) as e:
        e.env |= {"SPEED_CHAIN": str(CHAIN), "SPEED_FAN": str(FAN), "SPEED_REUSE": "yes" * reuses}
        e.start()
        for shape in TASKS:
            e.unpause(shape)
        yield lambda shape, run_id: timed_run(e, shape, run_id, isolated=not reuses)


@contextlib.contextmanager
def on_peer(options: Options, side: str) -> Iterator[Run]:
    script = Path(__file__).with_name("peer_workloads") / f"on_{side}.py"
    command = [options.venv("light") / "bin/python", script, *map(str, (CHAIN, FAN, SLOTS))]
    with tempfile.TemporaryDirectory() as scratch, postgres() as database:
        env = os.environ | {
            "BENCHMARK_SCRATCH": scratch,
            "BENCHMARK_DATABASE": database,
            "PYTHONPATH": str(DAGS),
        }
        with subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as peer:

            def run(shape: str, run_id: str) -> list[float]:
                print(shape, run_id, file=peer.stdin, flush=True)
                if peer.stdout.readline() != "\n":
                    raise RuntimeError(f"{shape} failed on {side}")
                return stamped(Path(scratch), run_id, TASKS[shape], isolated=side == "luigi")

            yield run


def figure_of(shape: str, gaps_ms: list[float]) -> Figure:
    gap = statistics.median(gaps_ms[1:])
    return Figure(gap, "ms") if shape == "chain" else Figure(1000 / gap, "tasks/s")


def measure(options: Options) -> Iterator[Table]:
    with contextlib.ExitStack() as stack:
        runs = {
            side: stack.enter_context((on_peer if side in PEERS else on_slipstream)(options, side))
            for side in options.sides
            if side != "airflow"
        }
        gaps = {(side, shape): [] for shape in TASKS for side in runs}
        for number in range(1 + options.rounds):
            for (side, shape), found in gaps.items():
                found.append(hop_ms(runs[side](shape, f"{shape}{number}")))
    figures = {(side, shape): figure_of(shape, found) for (side, shape), found in gaps.items()}
    rows = [
        compared(
            case, {"slipstream": figures.get((ours, shape)), PEERS[peer]: figures.get((peer, shape))}, target
        )
        for case, shape, ours, peer, target in CASES
    ]
    yield Table("Beside Luigi and DBOS", rows)


if __name__ == "__main__":
    run_alone(measure)
