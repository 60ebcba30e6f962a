"""Time the hop of a chain of `SELECT 1` tasks through PostgresHook, side by side.

    python benchmarks/sql_hop.py .venv/bin/slipstream /path/to/airflow-venv/bin/airflow

Each program needs the postgres provider. A hop is from one task's answer to the next one's, so it
includes looking up the stored connection and connecting. The first run is shown apart, and the
others give the median. SPEED_CHAIN changes the length. With --json it prints the figures by engine.
"""

import argparse
import statistics
from pathlib import Path
from urllib.parse import urlsplit

from engines import Engine, engine
from overhead import hop_ms, report, stamps

DAGS = Path(__file__).with_name("sql_dags")


def measure(e: Engine, runs: int) -> dict[str, float]:
    e.start()
    target = urlsplit(e.database)
    connection = {"connection_id": "target", "conn_type": "postgres", "schema": target.path[1:]}
    connection |= {"host": target.hostname, "port": target.port, "login": target.username}
    e.request("POST", f"{e.api}/connections", connection)
    e.unpause("sql_chain")
    first, *later = (hop_ms(stamps(e, "sql_chain", f"run{i}")) for i in range(1 + runs))
    return {"first_run_hop_ms": first, "sql_hop_ms": statistics.median(later)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+")
    parser.add_argument("--runs", type=int, default=3, help="how many runs follow the first")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    results = {}
    for program in args.programs:
        with engine(program, DAGS) as e:
            results[e.name] = measure(e, args.runs)
    report(results, args.json)


if __name__ == "__main__":
    main()
