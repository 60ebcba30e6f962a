"""Time each read route on a history of a million task instances, and a burst of triggers.

    python benchmarks/api.py .venv/bin/slipstream [path/to/airflow]

The history has 500 runs of each of 100 DAGs (see history.py).
One client asks over one connection, about a random DAG and run each time.
Airflow's scheduler and DAG processor are stopped first, so that its API server has the machine to itself.
"""

import http.client
import random
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from engines import Engine, engine, wait_for
from history import start_with_history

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


def prepare(made: Engine) -> None:
    assert start_with_history(made, DAGS + 1, RUNS) == (DAGS * RUNS + 1) * TASKS
    made.request("POST", "/api/v2/variables", {"key": "variable", "value": "1"})
    made.request("POST", "/api/v2/connections", {"connection_id": "connection", "conn_type": "fs"})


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
