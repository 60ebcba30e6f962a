"""Time the hop of a chain of `SELECT 1` tasks through PostgresHook, side by side.

    python benchmarks/sql_hop.py

Slipstream needs the postgres provider. A hop is from one task's answer to the next one's, so it includes
looking up the stored connection and connecting. The first run is shown apart, and the others give the median.
"""

import statistics
from collections.abc import Iterator
from urllib.parse import urlsplit

from engines import Engine, engine
from results import Figure, Table, side_by_side
from stamps import dag_folder, hop_ms, source_of, timed_run
from suite import Options, run_alone

LATER_RUNS = 3


def figures_of(e: Engine) -> dict[str, Figure]:
    e.start()
    target = urlsplit(e.database)
    connection = {"connection_id": "target", "conn_type": "postgres", "schema": target.path[1:]}
    connection |= {"host": target.hostname, "port": target.port, "login": target.username}
    e.request("POST", f"{e.api}/connections", connection)
    e.unpause("sql_chain")
    first, *later = (hop_ms(timed_run(e, "sql_chain", f"run{i}")) for i in range(1 + LATER_RUNS))
    return {"Hop, in the first run": Figure(first, "ms"), "Hop": Figure(statistics.median(later), "ms")}


def measure(options: Options) -> Iterator[Table]:
    sides = {}
    for program in options.programs:
        with (
            dag_folder({"sql_chain": source_of("other_dags/sql_chain")}) as folder,
            engine(program, folder) as e,
        ):
            sides[e.name] = figures_of(e)
    yield Table("`SELECT 1` through `PostgresHook`", side_by_side(sides))


if __name__ == "__main__":
    run_alone(measure)
