"""Time how long the web UI's views take to show their data, in Chromium.

    python benchmarks/ui.py

A time runs from the start of a page's load, or from a move within the open page, to the first frame that
holds the view's data. It is the median of three, after one that fills the browser's cache.
It needs Playwright, and Chromium on the PATH.
"""

import os
import shutil
import statistics
from collections.abc import Callable, Iterator
from urllib.parse import urljoin

from engines import PASSWORD, Engine, engine
from history import start_with_history
from playwright.sync_api import Page, sync_playwright
from results import Figure, Row, Table
from stamps import dag_folder
from suite import Options, run_alone

RUNS, LOG_BYTES, LOADS = 100, 1 << 30, 3
OFFLINE = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
LAYERED = """
import random
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

with DAG("{dag_id}"):
    chance, tasks = random.Random(1), [EmptyOperator(task_id=f"step_{{n}}") for n in range({tasks})]
    for n in range(25, len(tasks)):
        chance.sample(tasks[n // 25 * 25 - 25 : n // 25 * 25], 2) >> tasks[n]
"""
USUAL = """
from datetime import datetime
from airflow.sdk import DAG, Asset, task

with DAG("usual", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False, doc_md="# Usual"):
    @task(outlets=[Asset("file:///made")])
    def first():
        print("a line")
        return 1

    value = first()
    for number in range(19):
        value = task(lambda n: n + 1 + 0 // (19 - n), task_id=f"step_{number}")(value)
"""
RUN = "/dags/usual/runs/r"
# The address of each view, and what it holds once it shows its data.
VIEWS = {
    "Grid of 500 tasks by 100 runs": ("/dags/dag_000?runs=100", ".grid-row"),
    "Graph of 1,000 tasks": ("/dags/wide/graph", ".graph-node"),
    "Tail of a 1 GB log": (f"{RUN}/tasks/first", ".log-line"),
    "Home": ("/", "td.name"),
    "Grid": ("/dags/usual", ".grid-row"),
    "Graph": ("/dags/usual/graph", ".graph-node"),
    "Runs": ("/dags/dag_000/runs", "tbody tr"),
    "Calendar": ("/dags/usual/calendar", ".calendar-days button"),
    "Durations": ("/dags/usual/durations", "tbody tr"),
    "Code": ("/dags/usual/code", ".source"),
    "Docs": ("/dags/usual/docs", ".markdown h1, .markdown h2, .markdown h3"),
    "Failed run": (RUN, ".failure .log-line"),
    "Gantt": (f"{RUN}/gantt", ".gantt-row"),
    "Log": (f"{RUN}/tasks/step_18", ".log-line"),
    "XComs": (f"{RUN}/tasks/first/xcoms", "main pre"),
    "Assets": ("/assets", "tbody tr"),
    "Pools": ("/pools", "tbody tr"),
    "Audit log": ("/audit", "tbody tr"),
    "Health": ("/status", ".health-bars"),
}
# Gives the time once a frame with the selector has been painted.
SHOWN = """(selector) => new Promise((resolve) => {
  const look = () => {
    if (document.querySelector(selector)) setTimeout(() => resolve(performance.now()));
    else requestAnimationFrame(look);
  };
  requestAnimationFrame(look);
})"""
MOVE = f"""async ([url, selector]) => {{
  const began = performance.now();
  history.pushState(null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
  return (await ({SHOWN})(selector)) - began;
}}"""


def loaded_ms(page: Page, url: str, selector: str) -> float:
    page.goto("about:blank")
    page.goto(url, wait_until="commit")
    return page.evaluate(SHOWN, selector)


def moved_ms(page: Page, url: str, selector: str) -> float:
    loaded_ms(page, urljoin(url, "/tokens"), "main .empty")
    return page.evaluate(MOVE, [url, selector])


def median_ms(timer: Callable[[Page, str, str], float], page: Page, url: str, selector: str) -> Figure:
    return Figure(statistics.median([timer(page, url, selector) for _ in range(1 + LOADS)][1:]), "ms")


def grow_log(made: Engine) -> None:
    log = next(path for path in (made.home / "logs").rglob("*.log") if b"task first," in path.read_bytes())
    lines = log.read_bytes() * 10_000
    with log.open("ab") as file:
        while file.tell() < LOG_BYTES:
            file.write(lines)
        os.fsync(file.fileno())


def time_slipstream(made: Engine, page: Page, url: str) -> Iterator[Row]:
    made.unpause("usual")
    made.trigger("usual", "r")
    made.finish("usual", "r")
    grow_log(made)
    page.request.post(f"{url}/auth/login", data={"username": "admin", "password": PASSWORD})
    for name, (path, selector) in VIEWS.items():
        loaded, moved = (median_ms(timer, page, url + path, selector) for timer in (loaded_ms, moved_ms))
        yield {"View": name, "Loading": loaded, "Moving there": moved}


def time_airflow(made: Engine, page: Page, url: str) -> Iterator[Row]:
    """Its grid fills run by run, so this waits for a cell of the oldest. By default it shows ten."""
    page.context.add_cookies([{"name": "_token", "value": made.authorization.split()[1], "url": url}])
    for runs in (10, RUNS):
        address, oldest = f"{url}/dags/dag_000?limit={runs}", f'[id^="grid-run_{RUNS + 1 - runs}-step_"]'
        yield {
            "View": f"Grid of 500 tasks by {runs} runs",
            "Loading": median_ms(loaded_ms, page, address, oldest),
        }


def measure(options: Options) -> Iterator[Table]:
    sources = {
        "tall": LAYERED.format(dag_id="dag_000", tasks=500),
        "wide": LAYERED.format(dag_id="wide", tasks=1000),
        "usual": USUAL,
    }
    for program in options.programs:
        with dag_folder(sources) as folder, engine(program, folder) as made:
            start_with_history(made, len(sources), RUNS - 1)
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
                page = browser.new_page(viewport={"width": 1920, "height": 1080})
                time_views = time_slipstream if made.name == "slipstream" else time_airflow
                rows = list(time_views(made, page, f"http://127.0.0.1:{made.port}"))
        yield Table(f"The web UI of {made.name.capitalize()}", rows)


if __name__ == "__main__":
    run_alone(measure)
