"""Time a year's backfill beside the fan, and a thousand DAGs that fall due in the same second.

python benchmarks/schedules.py .venv/bin/slipstream
"""

import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from engines import Engine, engine, wait_for
from overhead import DAGS, stamps

ROUNDS = 3
DUE_TOGETHER = 1000
LEAD = timedelta(seconds=30)  # in which the files are parsed

DUE_DAG = """
from datetime import datetime
from airflow.sdk import DAG, task

with DAG("due{number}", schedule="{cron}", start_date=datetime.fromisoformat("{start}"),
         is_paused_upon_creation=False):
    task(lambda: None, task_id="work")()
"""


def backfill_rate(e: Engine, year: int) -> float:
    """Tasks a second, from the request to the last task's code."""
    began = time.time()
    order = {"dag_id": "days", "from_date": f"{year}-01-01", "to_date": f"{year}-12-31"}
    key = e.request("POST", f"{e.api}/backfills", order)["id"]
    wait_for("end of the backfill", lambda: e.get(f"/backfills/{key}")["completed_at"], 600, every=0.5)
    rows = [
        line.split() for path in e.home.glob(f"backfill__{year}*") for line in path.read_text().splitlines()
    ]
    if len(rows) != 3 * 365:
        raise RuntimeError(f"{len(rows)} tasks ran")
    return len(rows) / (max(float(at) for at, _ in rows) - began)


def backfill(program: str) -> None:
    with engine(program, DAGS) as e:
        e.start()
        e.unpause("fan")
        wait_for("the DAG", lambda: e.get("/dags/days"), 60)
        fans, fills = [], []
        for number in range(ROUNDS):
            fan = stamps(e, "fan", f"fan{number}")
            fans.append(len(fan) / fan[-1])
            fills.append(backfill_rate(e, 2021 + number))
    fan_rate, fill_rate = statistics.median(fans), statistics.median(fills)
    print(f"fan       {fan_rate:6.0f} tasks/s")
    print(f"backfill  {fill_rate:6.0f} tasks/s, {fill_rate / fan_rate:.0%} of the fan")


def due_together(program: str) -> None:
    with tempfile.TemporaryDirectory() as folder, engine(program, Path(folder)) as e:
        now = datetime.now(UTC)
        due = (now + LEAD).replace(microsecond=0)
        for number in range(DUE_TOGETHER):
            cron = f"{due.minute} {due.hour} * * * {due.second}"
            Path(folder, f"due{number}.py").write_text(DUE_DAG.format(number=number, cron=cron, start=now))
        e.start()
        wait_for("all DAGs", lambda: e.get("/dags?limit=1")["total_entries"] == DUE_TOGETHER, LEAD.seconds)
        loaded = (datetime.now(UTC) - now).total_seconds()
        time.sleep((due - datetime.now(UTC)).total_seconds() - 0.2)
        waits, all_exist = [], None
        while e.get("/dags/~/dagRuns?limit=1&state=success")["total_entries"] < DUE_TOGETHER:
            asked = time.monotonic()
            count = e.get("/dags/~/dagRuns?limit=1")["total_entries"]
            waits.append(time.monotonic() - asked)
            if count == DUE_TOGETHER and all_exist is None:
                all_exist = (datetime.now(UTC) - due).total_seconds()
            time.sleep(0.02)
        done = (datetime.now(UTC) - due).total_seconds()
    print(f"{DUE_TOGETHER} files loaded {loaded:.1f} s after the start")
    print(f"their runs all exist {all_exist:.2f} s after the tick, and have all ended after {done:.1f} s")
    print(f"meanwhile the API took {statistics.median(waits):.3f} s, and at worst {max(waits):.3f} s")


if __name__ == "__main__":
    backfill(sys.argv[1])
    due_together(sys.argv[1])
