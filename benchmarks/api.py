"""Time each read route on a history of a million task instances, and a burst of triggers.

    python benchmarks/api.py

The history has 500 runs of each of 100 DAGs (see history.py).
One client asks over one connection, about a random DAG and run each time.
Airflow's scheduler and DAG processor are stopped first, so that its API server has the machine to itself.
"""

import http.client
import random
import re
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from engines import Engine, engine, wait_for
from history import start_with_history
from results import Figure, Table, alone, side_by_side
from stamps import dag_folder
from suite import Options, run_alone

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


def p95(made: Engine, route: str) -> Figure | None:
    """None if the engine has no such route, or nothing to show on it. The first request warms it up."""
    connection, chance, took = http.client.HTTPConnection("127.0.0.1", made.port), random.Random(1), []
    while len(took) <= REQUESTS and (len(took) < 4 or sum(took) < SECONDS_A_ROUTE):
        path, began = filled(route, chance), time.perf_counter()
        connection.request("GET", path, headers={"Authorization": made.authorization, "Accept": "*/*"})
        answer = connection.getresponse()
        answer.read()
        took.append(time.perf_counter() - began)
        if answer.status != 200 or "html" in answer.headers.get_content_type():
            return None
    return Figure(1000 * statistics.quantiles(took[1:], n=20, method="inclusive")[-1], "ms")


def burst_of_triggers(made: Engine) -> Table:
    made.unpause("single")
    began = time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as clients:
        answers = clients.map(
            lambda _: made.request("POST", "/api/v2/dags/single/dagRuns", {}), range(TRIGGERS)
        )
        acknowledged = {answer["dag_run_id"] for answer in answers}
    took, done = time.monotonic() - began, "/dags/single/dagRuns?state=success"
    wait_for("end of the runs", lambda: made.count(done) >= len(acknowledged), 300)
    ended = time.monotonic() - began
    lost = acknowledged - {run["dag_run_id"] for run in made.collect(done, "dag_runs")}
    figures = {
        "Runs acknowledged": Figure(len(acknowledged)),
        "All acknowledged after": Figure(took, "s"),
        "All ended after": Figure(ended, "s"),
        "Lost": Figure(len(lost)),
    }
    return Table(f"{TRIGGERS:,} triggers from {CLIENTS} clients", alone(figures))


def measure(options: Options) -> Iterator[Table]:
    routes, sides = [], {}
    sources = {f"dag_{number:03}": SOURCE.replace("NUMBER", f"{number:03}") for number in range(DAGS)}
    for program in options.programs:
        with dag_folder(sources, "single") as folder, engine(program, folder) as made:
            prepare(made)
            paths = made.request("GET", "/openapi.json")["paths"]
            routes = (
                routes or [path for path in paths if "get" in paths[path] and "/v1/" not in path] + QUERIES
            )
            sides[made.name] = {route: p95(made, route) for route in routes}
            if made.name == "slipstream":
                yield burst_of_triggers(made)
    yield Table("The API's p95, with a million task instances", side_by_side(sides))


if __name__ == "__main__":
    run_alone(measure)
