"""Measure what one caller's backlog costs the others, and what a long queue costs throughput.

    python benchmarks/fairness.py

A backlog is made while its DAG is paused, by copying a triggered run in SQL: through the API, 100,000
triggers alone would take minutes.

Waiting: 5,000 runs of one key are queued, each a task of 50 ms, and then runs of other keys are triggered one
at a time. The figure counts the backlog's tasks that began after the trigger was answered and before its own
task. The second case lets all 5,000 be active, so that they compete for slots rather than for places.

Throughput: runs of one Python task, with the default max_active_runs. The usual case is a queue of 2,000 runs
without keys. The cases alternate, and each figure is the median of three spans of 1,000 runs.
"""

import asyncio
import statistics
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import asyncpg
import processes
from engines import SLOTS, Engine, engine, wait_for
from results import Figure, Row, Table
from stamps import dag_folder
from suite import Options, run_alone

BURST, PROBES = 5000, 10
SPAN, SPANS = 1000, 3
USUAL, LONG = "2,000 runs without keys", "100,000 runs over 10,000 keys"

DAGS = f"""
import time
from slipstream import DAG, PythonOperator

for name, seconds, limits in (
    ("queued", 0.05, dict(max_active_runs={SLOTS})),
    ("active", 0.05, dict(max_active_runs={2 * BURST})),
    ("usual", 0, dict()),
    ("long", 0, dict(max_active_runs_per_key=2)),
):
    with DAG(name, is_paused_upon_creation=True, **limits):
        PythonOperator(task_id="t", python_callable=time.sleep, op_args=[seconds])
"""
COPY = """
WITH copies AS (
    INSERT INTO run (dag_id, run_id, run_type, version, snapshot, dialect, run_after, conf, created_by,
        concurrency_key)
    SELECT dag_id, gen_random_uuid(), run_type, version, snapshot, dialect, clock_timestamp(), conf,
        created_by, 'key-' || n % nullif($3::integer, 0)
    FROM (SELECT * FROM run WHERE dag_id = $1 LIMIT 1) model, generate_series(1, $2) n RETURNING id
)
INSERT INTO task_instance (run, task_id, max_tries) SELECT id, 't', 0 FROM copies
"""
OVERTAKING = """
SELECT count(*) FROM attempt JOIN run ON run.id = attempt.run
WHERE concurrency_key = 'key-0' AND attempt.started_at > $1 AND attempt.started_at < $2
"""


def sql(e: Engine, query: str, *values: object) -> Any:
    async def ask() -> Any:
        connection = await asyncpg.connect(e.database, server_settings={"search_path": "slipstream"})
        try:
            return await connection.fetchval(query, *values)
        finally:
            await connection.close()

    return asyncio.run(ask())


def queue(e: Engine, dag_id: str, runs: int, keys: int) -> None:
    wait_for(f"DAG {dag_id}", lambda: e.get(f"/dags/{dag_id}"), 120)
    e.trigger(dag_id, f"model-{time.time()}")
    sql(e, COPY, dag_id, runs, keys)


def wait_behind(e: Engine, dag_id: str, case: str) -> Row:
    queue(e, dag_id, BURST, keys=1)
    e.set_paused(dag_id, False)
    count = 100 if dag_id == "active" else BURST - 2 * SLOTS
    wait_for("the backlog's start", lambda: e.count(f"/dags/{dag_id}/dagRuns?state=queued") < count, 120)
    overtaken, waits = [], []
    for number in range(PROBES):
        run = {"dag_run_id": f"other{number}", "concurrency_key": f"other{number}"}
        e.request("POST", f"{e.api}/dags/{dag_id}/dagRuns", run)
        answered = datetime.now().astimezone()
        e.succeed(dag_id, run["dag_run_id"], every=0.05)
        task = e.get(f"/dags/{dag_id}/dagRuns/{run['dag_run_id']}/taskInstances/t")
        began = datetime.fromisoformat(task["start_date"])
        overtaken.append(sql(e, OVERTAKING, answered, began))
        waits.append(max(0.0, (began - answered).total_seconds() * 1000))
    e.set_paused(dag_id, True)
    return {
        "Backlog of one key": case,
        "Its tasks that went first, median": Figure(statistics.median_low(overtaken)),
        "At most": Figure(max(overtaken)),
        "Wait, median": Figure(statistics.median(waits), "ms"),
    }


def drain(e: Engine, dag_id: str) -> tuple[float, float]:
    """Runs a second, and the milliseconds of CPU for each in the server and Postgres."""
    pids = [e.processes[0].pid, *e.postgres_tree()]

    def after(count: int) -> tuple[int, float, float]:
        ended = "SELECT count(*) FROM run WHERE dag_id = $1 AND state = 'success'"
        wait_for("ended runs", lambda: sql(e, ended, dag_id) >= count, 300, every=0.25)
        return sql(e, ended, dag_id), time.monotonic(), processes.cpu_seconds(pids)

    before = after(0)[0]
    e.set_paused(dag_id, False)
    first = after(before + 100)
    runs, seconds, cpu = (end - start for start, end in zip(first, after(first[0] + SPAN), strict=True))
    e.set_paused(dag_id, True)
    return runs / seconds, cpu * 1000 / runs


def throughput(e: Engine) -> list[Row]:
    queue(e, "long", 100_000, keys=10_000)
    spans: dict[str, list[tuple[float, float]]] = {USUAL: [], LONG: []}
    for _ in range(SPANS):
        queue(e, "usual", 2000 - e.count("/dags/usual/dagRuns?state=queued"), keys=0)
        spans[USUAL].append(drain(e, "usual"))
        spans[LONG].append(drain(e, "long"))
    medians = {case: [*map(statistics.median, zip(*found, strict=True))] for case, found in spans.items()}
    return [
        {
            "Queued": case,
            "Throughput": Figure(rate, "runs/s"),
            "Of the usual": Figure(100 * rate / medians[USUAL][0], "%"),
            "CPU a run, server and Postgres": Figure(cpu, "ms"),
        }
        for case, (rate, cpu) in medians.items()
    ]


def measure(options: Options) -> Iterator[Table]:
    with dag_folder({"callers": DAGS}) as folder:
        rows = []
        for dag_id, case in (("queued", f"{BURST:,} queued runs"), ("active", f"{BURST:,} active runs")):
            with engine(options.slipstream, folder) as e:
                e.start()
                rows.append(wait_behind(e, dag_id, case))
        yield Table("A run of another key", rows, f"There are {SLOTS} slots.")
        with engine(options.slipstream, folder) as e:
            e.start()
            yield Table("A long queue", throughput(e), "The target is 80% of the usual throughput.")


if __name__ == "__main__":
    run_alone(measure)
