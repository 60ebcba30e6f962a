"""Time the hop on a database of ten million task instances, beside the hop on an empty one.

    python benchmarks/growth.py

The history has 2,000 runs of each of 100 chains of 50 tasks (see history.py), and takes about 10 GB.
Both servers stay up, and take turns at running a chain.
"""

import statistics
from collections.abc import Iterator

from engines import engine
from history import start_with_history
from results import Figure, Table
from stamps import DAGS, dag_folder, hop_ms, timed_run
from suite import Options, run_alone

CHAINS, RUNS, ROUNDS = 100, 2000, 15


def measure(options: Options) -> Iterator[Table]:
    chain = (DAGS / "chain.py").read_text()
    sources = {name: chain.replace('"chain"', repr(name)) for name in map("dag_{:03}".format, range(CHAINS))}
    with (
        dag_folder(sources) as folder,
        engine(options.slipstream, folder) as empty,
        engine(options.slipstream, folder) as full,
    ):
        stored = [start_with_history(empty, CHAINS, 0), start_with_history(full, CHAINS, RUNS)]
        turns = [[timed_run(e, "dag_000", f"turn_{n}") for e in (empty, full)] for n in range(1 + ROUNDS)]
    rows = [
        {
            "Task instances stored": Figure(instances),
            "Hop": Figure(statistics.median(map(hop_ms, runs)), "ms"),
            "Trigger to first task": Figure(1000 * statistics.median(run[0] for run in runs), "ms"),
        }
        for instances, runs in zip(stored, zip(*turns[1:], strict=True), strict=True)
    ]
    yield Table("With a long history", rows)


if __name__ == "__main__":
    run_alone(measure)
