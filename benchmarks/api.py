"""Time each read route on a history of a million task instances, and a burst of triggers.

    python benchmarks/api.py .venv/bin/slipstream [path/to/airflow]

Each engine really runs one DAG once. That run's rows are then copied, in the engine's own tables, to
500 runs of each of 100 DAGs. One client asks over one connection, about a random DAG and run each time.
Airflow's scheduler and DAG processor are stopped first, so that its API server has the machine to itself.
"""

import asyncio
import http.client
import os
import random
import re
import signal
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg
from engines import Engine, engine, wait_for

DAGS, RUNS, TASKS = 100, 500, 20
REQUESTS, SECONDS_A_ROUTE = 60, 6
TRIGGERS, CLIENTS = 1000, 20
SOURCE = f"""
from airflow.sdk import DAG, Asset, task

with DAG("dag_NUMBER", tags=["team_NUMBER"[:6]]):
    @task(outlets=[Asset("file:///made/NUMBER")])
    def first():
        print("a line")
        return 1

    step = task(lambda n: n + 1)
    value = first()
    for number in range(1, {TASKS}):
        value = step.override(task_id=f"step_{{number}}")(value)
"""
SINGLE = """
from airflow.sdk import DAG, task

with DAG("single"):
    task(lambda: None, task_id="only")()
"""
RUN, EVERYWHERE = "/api/v2/dags/{dag_id}/dagRuns/{dag_run_id}", "/api/v2/dags/~/dagRuns/~/taskInstances"
# Besides every GET route as it is.
QUERIES = [
    "/api/v2/dags?last_dag_run_state=failed",
    "/api/v2/dags?order_by=-last_run_start_date",
    "/api/v2/dags/~/dagRuns",
    "/api/v2/dags/~/dagRuns?order_by=-run_after",
    "/api/v2/dags/~/dagRuns?state=failed&order_by=-start_date",
    "/api/v2/dags/{dag_id}/dagRuns?order_by=-logical_date&offset=400",
    "/api/v2/dags/{dag_id}/dagRuns/~/taskInstances?task_id=first&order_by=-start_date",
    EVERYWHERE,
    EVERYWHERE + "?state=failed",
    EVERYWHERE + "?order_by=-start_date",
    EVERYWHERE + "?order_by=-start_date&cursor=",
    "/api/v2/eventLogs?order_by=-when",
    "/api/v2/eventLogs?dag_id={dag_id}&order_by=-when",
    "/api/v2/backfills?dag_id={dag_id}",
    RUN + "/wait?interval=1",
    RUN + "/taskInstances/first/logs/1/search?text=line",
]
WHEN = "timestamptz '2025-01-01' + n * interval '1 hour' + substr(dag.dag_id, 5)::integer * interval '1 s'"
FAILS = "CASE WHEN (n + substr(dag.dag_id, 5)::integer) % 50 = 0 THEN 'failed' ELSE 'success' END"
EACH_RUN = f"(SELECT * FROM dag WHERE dag_id LIKE 'dag%') dag, generate_series(1, {RUNS}) n"


async def copy_rows(db: asyncpg.Connection, table: str, sources: str, **changed: str | None) -> None:
    """Copies of the rows `old`, with some columns changed, or left to their defaults by None."""
    names = await db.fetchval(
        """
        SELECT array_agg(attname) FROM pg_attribute WHERE attrelid = $1::text::regclass
            AND attnum > 0 AND NOT attisdropped AND attidentity = '' AND attgenerated = ''
        """,
        table,
    )
    values = {name: value for name in names if (value := changed.get(name, f'old."{name}"'))}
    columns = ", ".join(f'"{name}"' for name in values)
    await db.execute(f"INSERT INTO {table} ({columns}) SELECT {', '.join(values.values())} FROM {sources}")


async def grow_slipstream(db: asyncpg.Connection) -> None:
    await db.execute("SET search_path = slipstream")
    dates = dict.fromkeys(["logical_date", "interval_start", "interval_end", "run_after", "queued_at"], WHEN)
    await copy_rows(
        db, "run", f"run old, {EACH_RUN} ORDER BY n", dag_id="dag.dag_id", version="dag.version",
        run_id="'run_' || n", state=FAILS, started_at=WHEN, ended_at=f"{WHEN} + '1 min'",
        instances=None, **dates,
    )  # fmt: skip
    times = {"started_at": "run.started_at + old.id * interval '1 s'", "ended_at": "run.ended_at"}
    await copy_rows(
        db, "task_instance", "task_instance old, run WHERE run.id > 1 ORDER BY run.id", run="run.id",
        state="CASE WHEN old.task_id = 'step_19' THEN run.state ELSE old.state END", **times,
    )  # fmt: skip
    twins = (
        "JOIN task_instance t ON t.id = instance JOIN task_instance ti USING (task_id) WHERE ti.run > 1"
    )
    await copy_rows(
        db, "attempt", f"attempt old {twins}", id="gen_random_uuid()", instance="ti.id", run="ti.run"
    )
    await copy_rows(db, "xcom", f"xcom old {twins}", instance="ti.id")
    await copy_rows(
        db, "event", "event old, run WHERE old.run = 1 AND run.id > 1", dag_id="run.dag_id", run="run.id",
        id="row_number() OVER (ORDER BY run.id, old.id) + (SELECT last_id FROM event_counter)",
        run_id="run.run_id", at="run.started_at",
    )  # fmt: skip
    await db.execute("UPDATE event_counter SET last_id = (SELECT max(id) FROM event)")


async def grow_airflow(db: asyncpg.Connection) -> None:
    dates = [
        "logical_date",
        "data_interval_start",
        "data_interval_end",
        "run_after",
        "queued_at",
        "start_date",
    ]
    await copy_rows(
        db, "dag_run", f"dag_run old, {EACH_RUN} ORDER BY n", dag_id="dag.dag_id", run_id="'run_' || n",
        created_dag_version_id="(SELECT id FROM dag_version v WHERE v.dag_id = dag.dag_id LIMIT 1)",
        id=None, state=FAILS, end_date=f"{WHEN} + '1 min'", **dict.fromkeys(dates, WHEN),
    )  # fmt: skip
    copies = "old, dag_run run WHERE old.run_id = 'real' AND run.run_id <> 'real' ORDER BY run.id"
    ids = {"dag_id": "run.dag_id", "run_id": "run.run_id"}
    await copy_rows(
        db, "task_instance", f"task_instance {copies}", id="gen_random_uuid()", start_date="run.start_date",
        end_date="run.end_date", dag_version_id="run.created_dag_version_id",
        state="CASE WHEN old.task_id = 'step_19' THEN run.state ELSE old.state END", **ids,
    )  # fmt: skip
    await copy_rows(db, "xcom", f"xcom {copies}", dag_run_id="run.id", **ids)
    await copy_rows(db, "log", f"log {copies}", id=None, dttm="run.start_date", **ids)


async def grow(made: Engine) -> None:
    db = await asyncpg.connect(made.database)
    await (grow_slipstream if made.name == "slipstream" else grow_airflow)(db)
    await db.execute("VACUUM ANALYZE")
    await db.execute("CHECKPOINT")
    assert await db.fetchval("SELECT count(*) FROM task_instance") == (DAGS * RUNS + 1) * TASKS
    await db.close()


def prepare(made: Engine) -> None:
    made.start()
    wait_for("DAGs", lambda: made.get("/dags?limit=1")["total_entries"] > DAGS, 600)
    made.unpause("dag_000")
    made.trigger("dag_000", "real")
    assert made.finish("dag_000", "real", 300) == "success"
    made.request("POST", "/api/v2/variables", {"key": "variable", "value": "1"})
    made.request("POST", "/api/v2/connections", {"connection_id": "connection", "conn_type": "fs"})
    made.kill()
    asyncio.run(grow(made))
    made.start()
    for process in made.processes[:-1]:
        os.killpg(process.pid, signal.SIGKILL)


def filled(route: str, chance: random.Random) -> str:
    is_log = "/logs/" in route  # only the real run has files
    known = {
        "dag_id": "dag_000" if is_log else f"dag_{chance.randrange(DAGS):03}",
        "dag_run_id": "real" if is_log else f"run_{chance.randint(1, RUNS)}",
        "task_id": "first",
        "map_index": "-1",
        "xcom_key": "return_value",
        "pool_name": "default_pool",
        "variable_key": "variable",
        "connection_id": "connection",
        "username": "admin",
    }
    return re.sub(r"\{(\w+)\}", lambda name: known.get(name[1], "1"), route)


def p95_ms(made: Engine, route: str) -> float | None:
    """None if the engine has no such route, or nothing to show on it."""
    connection, chance, took = http.client.HTTPConnection("127.0.0.1", made.port), random.Random(1), []
    while len(took) <= REQUESTS and (len(took) < 4 or sum(took) < SECONDS_A_ROUTE):
        path, began = filled(route, chance), time.perf_counter()
        connection.request("GET", path, headers={"Authorization": made.authorization, "Accept": "*/*"})
        answer = connection.getresponse()
        answer.read()
        took.append(time.perf_counter() - began)
        if answer.status != 200 or "html" in answer.headers.get_content_type():
            return None
    return 1000 * statistics.quantiles(took[1:], n=20, method="inclusive")[-1]  # the first warms it up


def burst_of_triggers(made: Engine) -> str:
    made.unpause("single")
    began = time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as clients:
        answers = clients.map(
            lambda _: made.request("POST", "/api/v2/dags/single/dagRuns", {}), range(TRIGGERS)
        )
        acknowledged = {answer["dag_run_id"] for answer in answers}
    took, done = time.monotonic() - began, "/dags/single/dagRuns?state=success"
    wait_for(
        "end of the runs", lambda: made.get(f"{done}&limit=0")["total_entries"] >= len(acknowledged), 300
    )
    lost = acknowledged - {run["dag_run_id"] for run in made.collect(done, "dag_runs")}
    return (
        f"{TRIGGERS} triggers from {CLIENTS} clients: {len(acknowledged)} runs acknowledged in {took:.1f} s, "
        f"{len(lost)} lost, all ended after {time.monotonic() - began:.1f} s"
    )


def main(programs: list[str]) -> None:
    routes, results, burst = [], {}, ""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "single.py").write_text(SINGLE)
        for number in range(DAGS):
            Path(folder, f"dag_{number:03}.py").write_text(SOURCE.replace("NUMBER", f"{number:03}"))
        for program in programs:
            with engine(program, Path(folder)) as made:
                prepare(made)
                paths = made.request("GET", "/openapi.json")["paths"]
                routes = (
                    routes
                    or [path for path in paths if "get" in paths[path] and "/v1/" not in path] + QUERIES
                )
                results[made.name] = {route: p95_ms(made, route) for route in routes}
                burst = burst or burst_of_triggers(made)
    print("| p95, ms |", " | ".join(results), "| ratio |")
    for route in routes:
        ours, *theirs = times = [result[route] for result in results.values()]
        ratio = f"{theirs[0] / ours:.1f}x" if ours and any(theirs) else ""
        print(f"| {route} |", " | ".join(f"{ms:.1f}" if ms else "-" for ms in times), f"| {ratio} |")
    print(burst)


if __name__ == "__main__":
    main(sys.argv[1:])
