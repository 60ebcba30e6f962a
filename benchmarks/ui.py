"""Time how long the web UI's views take to show their data, in Chromium.

    python benchmarks/ui.py .venv/bin/slipstream [path/to/airflow]

A time runs from the start of a page's load to the first frame that holds the view's data. It is the median
of three loads, after one that fills the browser's cache. It needs Playwright, and Chromium on the PATH.
"""

import os
import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from engines import PASSWORD, Engine, engine
from history import start_with_history
from playwright.sync_api import BrowserContext, TimeoutError, sync_playwright

RUNS, LOG_BYTES, LOADS, PATIENCE_SECONDS = 100, 1 << 30, 3, 60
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
WATCH = """
const look = () => {
  if (!document.querySelector(SELECTOR)) requestAnimationFrame(look);
  else setTimeout(() => (window.shownAt = performance.now()));  // once this frame has been painted
};
look();
"""


def shown_ms(context: BrowserContext, url: str, selector: str) -> float | None:
    page, times = context.new_page(), []
    page.add_init_script(WATCH.replace("SELECTOR", repr(selector)))
    try:
        for _ in range(1 + LOADS):
            page.goto("about:blank")
            page.goto(url, wait_until="commit")
            shown = page.wait_for_function("() => window.shownAt", timeout=PATIENCE_SECONDS * 1000)
            times.append(shown.json_value())
    except TimeoutError:
        return None
    finally:
        page.close()
    return statistics.median(times[1:])


def grow_log(made: Engine) -> None:
    log = next(path for path in (made.home / "logs").rglob("*.log") if b"task first," in path.read_bytes())
    lines = log.read_bytes() * 10_000
    with log.open("ab") as file:
        while file.tell() < LOG_BYTES:
            file.write(lines)
        os.fsync(file.fileno())


def time_slipstream(made: Engine, context: BrowserContext, url: str) -> dict[str, float | None]:
    made.unpause("usual")
    made.trigger("usual", "r")
    made.finish("usual", "r", 60)
    grow_log(made)
    context.request.post(f"{url}/auth/login", data={"username": "admin", "password": PASSWORD})
    return {name: shown_ms(context, url + path, selector) for name, (path, selector) in VIEWS.items()}


def time_airflow(made: Engine, context: BrowserContext, url: str) -> dict[str, float | None]:
    """Its grid fills run by run. This waits for a cell of the oldest run."""
    context.add_cookies([{"name": "_token", "value": made.authorization.split()[1], "url": url}])
    context.add_init_script(f"localStorage.setItem('dag_runs_limit-dag_000', '{RUNS}')")
    return {next(iter(VIEWS)): shown_ms(context, f"{url}/dags/dag_000", '[id^="grid-run_1-step_"]')}


def main(programs: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        Path(folder, "tall.py").write_text(LAYERED.format(dag_id="dag_000", tasks=500))
        Path(folder, "wide.py").write_text(LAYERED.format(dag_id="wide", tasks=1000))
        Path(folder, "usual.py").write_text(USUAL)
        for program in programs:
            with engine(program, Path(folder)) as made, ThreadPoolExecutor(1) as thread:
                thread.submit(start_with_history, made, 3, RUNS - 1).result()  # Playwright has a loop here
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
                context = browser.new_context(viewport={"width": 1920, "height": 1080})
                measure = time_slipstream if made.name == "slipstream" else time_airflow
                for view, ms in measure(made, context, f"http://127.0.0.1:{made.port}").items():
                    took = f"{ms:.0f} ms" if ms else f"over {PATIENCE_SECONDS} s"
                    print(f"| {made.name} | {view} | {took} |", flush=True)
                browser.close()


if __name__ == "__main__":
    main(sys.argv[1:])
