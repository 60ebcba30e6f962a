"""Time shapes other than the chain and the fan, beside Airflow, each at a usual size and at ten times that.

    python benchmarks/wide.py [--shapes xcom files ...]

Each shape gets a fresh engine, which has run one other task. Each size is its DAG's first run. The tasks
check what they are given, and fail if it is wrong.
"""

import asyncio
import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from distance import round_trip_ms
from engines import Engine, engine, wait_for
from folders import many_files
from results import Figure, Row, Table, compared
from stamps import dag_folder, source_of, stamped, timed_run
from suite import Options, run_alone

TARGET = 10
OUR_SECONDS, FEWEST_TASKS = 60, 16
FILES = (100, 1000)
NOTE = """\
A cost is the time from the trigger to the last task's code, or from the server's command to the last DAG,
divided by the size. Growth is the large size's cost over the usual one's. Airflow got {seconds:g} s from its
first task or DAG, and at least {tasks} tasks. `~` marks a cost for which the rest was taken to follow at the
same pace, though a run may speed up as it nears its end. `>` marks a wait that was given up.
Airflow meets the edit while it is still loading the folder."""


def set_variables(e: Engine) -> None:
    for number in range(5):
        e.request("POST", f"{e.api}/variables", {"key": f"setting_{number}", "value": f"value {number}"})


def check_logs(e: Engine, run_id: str, tasks: int) -> None:
    def is_whole() -> bool:
        texts = [path.read_bytes() for path in (e.home / "logs").rglob("*.log")]
        return sum(text.count(f" of {run_id} was ".encode()) == 10_000 for text in texts) >= tasks

    wait_for(f"whole logs of {tasks} tasks", is_whole, 30, every=1)


def check_distance(e: Engine) -> None:
    if not 2 <= (took := asyncio.run(round_trip_ms(e.database))) < 2.6:
        raise RuntimeError(f"a round trip takes {took:.2f} ms")


class Shape(NamedTuple):
    title: str
    sizes: tuple[int, int]  # in tasks
    tasks_a_run: int | None = None  # where they are spread over runs
    round_trip_ms: float = 0
    prepare: Callable[[Engine], None] = lambda e: None
    check: Callable[[Engine, str, int], None] = lambda e, run_id, tasks: None


SHAPES = {
    "bash": Shape("Templated Bash tasks", (100, 1000)),
    "xcom": Shape("A chain that passes 1 MB XComs", (20, 200)),
    "pandas_above": Shape("pandas, imported by the file", (100, 1000)),
    "pandas_within": Shape("pandas, imported by each task", (100, 1000)),
    "logs": Shape("10,000 log lines a task", (20, 200), check=check_logs),
    "variables": Shape("Five Variables read at top level", (100, 1000), prepare=set_variables),
    "large": Shape("One DAG of chains of ten", (1000, 10_000)),
    "layers": Shape("Two full layers, with 10,000 and 100,000 edges", (200, 632)),
    "runs": Shape("50 and 500 runs at once", (100, 1000), tasks_a_run=2),
    "distant": Shape(
        "A chain, with the database 2 ms away", (50, 500), round_trip_ms=2, prepare=check_distance
    ),
}


def cost(began: float, first: float, times: list[float], size: int, before: int = 0) -> Figure:
    """`before` tasks were done by the time `first`.

    That time is spread over the whole size, not over a part.
    """
    left = size - before
    total = first - began + ((times[-1] - first) / len(times) * left if left else 0)
    return Figure(1000 * total / size, "ms", "~" * (len(times) < left))


def start_runs(e: Engine, dag_id: str, runs: int) -> float:
    """Returns the time from which they could all start."""
    if runs == 1:
        e.unpause(dag_id)
    began = time.time()
    for number in range(runs):
        e.trigger(dag_id, f"{dag_id}-{number}")
    if runs > 1:
        began = time.time()
        e.unpause(dag_id)
    return began


def time_tasks(e: Engine, shape: Shape, dag_id: str, size: int, seconds: float) -> Figure:
    runs, run_ids = size // (shape.tasks_a_run or size), f"{dag_id}-*"
    began = start_runs(e, dag_id, runs)
    instances = f"/dags/{dag_id}/dagRuns/~/taskInstances"

    def stamps_so_far() -> int:
        return sum(path.read_bytes().count(b"\n") for path in e.home.glob(f"{run_ids}.stamps"))

    wait_for("first task", lambda: stamps_so_far() or e.count(f"{instances}?state=running"), 300, every=0.5)
    with contextlib.suppress(TimeoutError):
        wait_for("end", lambda: stamps_so_far() >= size, seconds, every=0.5)
    wait_for("enough tasks to tell the pace", lambda: stamps_so_far() >= FEWEST_TASKS, 300, every=0.5)
    if stamps_so_far() < size:
        e.set_paused(dag_id, True)
        wait_for("calm", lambda: not e.count(f"{instances}?state=queued&state=running"), 300, every=1)
    else:
        wait_for("success", lambda: e.count(f"/dags/{dag_id}/dagRuns?state=success") == runs, 120, every=0.5)
    if e.count(f"{instances}?state=failed"):
        raise RuntimeError(f"tasks of {dag_id} failed on {e.name}")
    done = e.get(f"{instances}?state=success&order_by=start_date&limit=1")
    times = stamped(e.home, run_ids, done["total_entries"])
    shape.check(e, f"{dag_id}-0", len(times))
    first = datetime.fromisoformat(done["task_instances"][0]["start_date"])
    return cost(began, first.timestamp(), times, size)


def time_shape(program: str, name: str, options: Options) -> tuple[str, list[Figure]]:
    shape, source = SHAPES[name], source_of(f"wide_dags/{name}")
    sizes = {f"{name}_{size}": size for size in shape.sizes}
    with (
        dag_folder(dict.fromkeys(sizes, source), "single") as folder,
        engine(program, folder, round_trip_ms=shape.round_trip_ms) as e,
    ):
        # It would otherwise parse each file again every 30 s, on the cores that its tasks need.
        e.env["AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL"] = "3600"
        e.start()
        shape.prepare(e)
        wait_for("all DAGs", lambda: e.count("/dags") == 1 + len(sizes), 300)
        e.unpause("single")
        timed_run(e, "single", "warm-up")
        return e.name, [time_tasks(e, shape, *sized, seconds_for(e, options)) for sized in sizes.items()]


def seconds_for(e: Engine, options: Options) -> float:
    return OUR_SECONDS if e.name == "slipstream" else options.airflow_seconds


def time_load(e: Engine, files: int, seconds: float) -> Figure:
    began, times, deadline = time.time(), [], math.inf
    e.start()
    while len(times) < files and time.time() < min(deadline, began + 300):
        asked = time.time()
        loaded = e.count("/dags")
        times += [now := time.time()] * (loaded - len(times))
        # Polls rarely, so that answering costs each engine an equally small share of its time.
        time.sleep(min(15 * (now - asked), 1))
        deadline = times[0] + seconds if times else deadline
    at_first = times.count(times[0])  # when those began is not known
    return cost(began, times[0], times[at_first:], files, at_first)


def time_edit(e: Engine, seconds: float) -> Figure:
    """Until the API shows a renamed task of a loaded DAG."""
    dag_id = e.get("/dags?limit=1")["dags"][0]["dag_id"]
    file, began = e.dags / f"{dag_id}.py", time.monotonic()
    if len(e.get(f"/dags/{dag_id}/tasks")["tasks"]) != 10:
        raise RuntimeError(f"{dag_id} lacks tasks")
    file.write_text(file.read_text().replace('"load"', '"edited"'))
    try:
        wait_for(
            "edit",
            lambda: e.get(f"/dags/{dag_id}/tasks/edited"),
            seconds,
            every=0.01 if e.name == "slipstream" else 0.25,
        )
    except TimeoutError:
        return Figure(1000 * seconds, "ms", ">")
    return Figure(1000 * (time.monotonic() - began), "ms")


def time_files(program: str, options: Options) -> tuple[str, list[Figure], list[Figure]]:
    loads, edits = [], []
    for files in FILES:
        with dag_folder(many_files(files)) as folder, engine(program, folder) as e:
            loads.append(time_load(e, files, seconds_for(e, options)))
            edits.append(time_edit(e, seconds_for(e, options)))
    return e.name, loads, edits


def rows_of(title: str, sizes: list[str], costs: dict[str, list[Figure]]) -> Iterator[Row]:
    for index, size in enumerate(sizes):
        row = compared(title, {name: figures[index] for name, figures in costs.items()}, TARGET)
        if index and (ours := costs.get("slipstream")):
            row["Growth"] = Figure(ours[index].value / ours[0].value, "x")
        row = {"Case": title, "Size": size} | row
        print(*row.values(), sep="; ", file=sys.stderr)  # the table is many minutes away
        yield row


def measure(options: Options) -> Iterator[Table]:
    rows: list[Row] = []
    for name in options.shapes or [*SHAPES, "files"]:
        if name == "files":
            found = [time_files(program, options) for program in options.programs]
            sizes = [f"{files:,} files" for files in FILES]
            rows += rows_of("Files of ten tasks, cold", sizes, {name: loads for name, loads, _ in found})
            rows += rows_of("One edit among them, in all", sizes, {name: edits for name, _, edits in found})
        else:
            costs = dict(time_shape(program, name, options) for program in options.programs)
            rows += rows_of(SHAPES[name].title, [f"{size:,} tasks" for size in SHAPES[name].sizes], costs)
    yield Table(
        "Wide shapes: the cost of a task or a file",
        rows,
        NOTE.format(seconds=options.airflow_seconds, tasks=FEWEST_TASKS),
    )


if __name__ == "__main__":
    run_alone(measure)
