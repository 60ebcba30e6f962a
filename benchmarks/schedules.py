"""Time a year's backfill beside the fan, and a thousand DAGs that fall due in the same second.

python benchmarks/schedules.py
"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from engines import Engine, engine, wait_for
from results import Figure, Table, alone
from stamps import DAGS, stamped, timed_run
from suite import Options, run_alone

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
    times = stamped(e.home, f"backfill__{year}*", 3 * 365)
    return len(times) / (times[-1] - began)


def backfill(program: str) -> dict[str, Figure]:
    with engine(program, DAGS) as e:
        e.start()
        e.unpause("fan")
        wait_for("the DAG", lambda: e.get("/dags/days"), 60)
        fans, fills = [], []
        for number in range(ROUNDS):
            fan = timed_run(e, "fan", f"fan{number}")
            fans.append(len(fan) / fan[-1])
            fills.append(backfill_rate(e, 2021 + number))
    return {
        "The fan": Figure(statistics.median(fans), "tasks/s"),
        "A year's backfill of three tasks a day": Figure(statistics.median(fills), "tasks/s"),
    }


def due_together(program: str) -> dict[str, Figure]:
    with tempfile.TemporaryDirectory() as folder, engine(program, Path(folder)) as e:
        now = datetime.now(UTC)
        due = (now + LEAD).replace(microsecond=0)
        for number in range(DUE_TOGETHER):
            cron = f"{due.minute} {due.hour} * * * {due.second}"
            Path(folder, f"due{number}.py").write_text(DUE_DAG.format(number=number, cron=cron, start=now))
        e.start()
        wait_for("all DAGs", lambda: e.count("/dags") == DUE_TOGETHER, LEAD.seconds)
        time.sleep((due - datetime.now(UTC)).total_seconds() - 0.2)
        waits, all_exist = [], None
        while e.count("/dags/~/dagRuns?state=success") < DUE_TOGETHER:
            asked = time.monotonic()
            count = e.count("/dags/~/dagRuns")
            waits.append(time.monotonic() - asked)
            if count == DUE_TOGETHER and all_exist is None:
                all_exist = (datetime.now(UTC) - due).total_seconds()
            time.sleep(0.02)
        done = (datetime.now(UTC) - due).total_seconds()
    return {
        f"{DUE_TOGETHER:,} DAGs due in one second: all runs exist after": Figure(all_exist, "s"),
        "All have ended after": Figure(done, "s"),
        "The API's median answer meanwhile": Figure(1000 * statistics.median(waits), "ms"),
        "Its slowest": Figure(1000 * max(waits), "ms"),
    }


def measure(options: Options) -> Iterator[Table]:
    yield Table("Schedules", alone(backfill(options.slipstream) | due_together(options.slipstream)))


if __name__ == "__main__":
    run_alone(measure)
