"""Run the benchmarks, print their tables as Markdown, save them as JSON, and draw the chart.

    .venv/bin/python benchmarks/all.py [SUITE ...]

The peers are installed from PyPI on first use. `targets` stands for the suites peers, overhead and idle.
With `wide`, they take about a quarter of an hour. With no suite named all run, which needs 10 GB of disk,
redis-server and Chromium. Each also runs as a script, and its docstring gives its method.
"""

import importlib
import json
import os
import platform
import subprocess
import sys
import traceback
from pathlib import Path

from suite import VENV, Options, parser_for

TARGETS = ["peers", "overhead", "idle"]
OTHERS = [
    "sql_hop",
    "schedules",
    "flow",
    "fairness",
    "printing",
    "remote",
    "api",
    "events",
    "commands",
    "ui",
    "growth",
    "soak",
]
SUITES = [*TARGETS, "wide", *OTHERS]


def machine() -> str:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = f"{os.cpu_count()} {platform.machine()} cores"
    return f"{cores}, {memory:.0f} GB, {platform.system()}, Python {platform.python_version()}"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(["targets", *SUITES]))
    parser.add_argument(
        "--json", type=Path, default=VENV / "benchmarks.json", help="where to save the results"
    )
    parser.add_argument("--chart", type=Path, default=VENV / "benchmarks.svg", help="and the chart")
    options = parser.parse_args(namespace=Options())
    names = [
        name for asked in options.suites or SUITES for name in (TARGETS if asked == "targets" else [asked])
    ]
    if unknown := set(names) - set(SUITES):
        parser.error(f"there is no suite {', '.join(sorted(unknown))}")
    results, failed = {"machine": machine(), "tables": []}, []
    print(results["machine"], end="\n\n")
    for name in names:
        try:
            for table in importlib.import_module(name).measure(options):
                print(table, flush=True)
                results["tables"].append({"suite": name, **table.as_json()})
                options.json.write_text(json.dumps(results, indent=1))
        except Exception:  # the other suites are still worth their time
            traceback.print_exc()
            failed.append(name)
    if any("Ratio" in row and "Target" in row for table in results["tables"] for row in table["rows"]):
        chart = [options.venv("matplotlib") / "bin/python", Path(__file__).with_name("chart.py")]
        subprocess.run([*chart, options.json, options.chart], check=True)
    if failed:
        sys.exit(f"These suites failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
