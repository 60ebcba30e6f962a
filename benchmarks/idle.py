"""Measure the CPU that a server with 1,000 scheduled DAGs uses while nothing is due.

    python benchmarks/idle.py

All of its processes count, with those that end meanwhile. A file that reads the clock as it loads is parsed
again and again, so a second folder has some of those.
"""

import contextlib
import time
from collections.abc import Iterator

from engines import Engine, engine, wait_for
from folders import many_files
from processes import cpu_seconds
from results import Figure, Table
from stamps import dag_folder
from suite import Options, run_alone

DAGS, READING_THE_CLOCK = 1000, 100
SETTLING_SECONDS, SECONDS = 5, 60  # each of the server's housekeeping jobs runs in that time
TARGET_PERCENT = 1


def used(e: Engine) -> tuple[float, float]:
    return cpu_seconds(e.tree()), cpu_seconds(e.postgres_tree())


def measure(options: Options) -> Iterator[Table]:
    cases = {f"{DAGS:,} DAGs": 0, f"The same, if {READING_THE_CLOCK} files read the clock": READING_THE_CLOCK}
    with contextlib.ExitStack() as stack:
        engines = []
        for reading_the_clock in cases.values():
            folder = stack.enter_context(dag_folder(many_files(DAGS, reading_the_clock)))
            engines.append(e := stack.enter_context(engine(options.slipstream, folder)))
            e.start()
            wait_for("all DAGs", lambda e=e: e.count("/dags?paused=false") == DAGS, 120)
        time.sleep(SETTLING_SECONDS)
        before = [used(e) for e in engines]
        time.sleep(SECONDS)
        after = [used(e) for e in engines]
    rows = []
    for case, first, last in zip(cases, before, after, strict=True):
        ours, postgres = (Figure(100 * (b - a) / SECONDS, "%") for a, b in zip(first, last, strict=True))
        rows.append({"Case": case, "Slipstream": ours, "Postgres": postgres})
    is_met = rows[0]["Slipstream"].value < TARGET_PERCENT
    rows[0] |= {"Target": Figure(TARGET_PERCENT, "%", "<"), "Met": "yes" if is_met else "no"}
    yield Table("Idle CPU, as a share of one core", rows)


if __name__ == "__main__":
    run_alone(measure)
