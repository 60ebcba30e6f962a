"""Time the commands that need no server: `slipstream --help`, and `slipstream check` on a folder.

    python benchmarks/commands.py

The folder is written for the occasion. Its files differ in dialect, schedule, size and text. Three of its
five kinds are cacheable; the others read a file, a variable or the clock as they load. One file in fifty
has a mistake, and the check must find exactly those.
"""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from results import Figure, Table, alone
from suite import Options, run_alone

HELP_ROUNDS, CHECK_ROUNDS = 20, 3
FILES, FAULTY_EVERY = 500, 50

CLASSIC = """
from datetime import datetime, timedelta

from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.operators.python import PythonOperator


def summarise(ds, ti, **context):
    rows = ti.xcom_pull(task_ids="load_0")
    print(f"{rows} rows on {ds}")


with DAG(
    "classic_NUMBER",
    schedule_interval="MINUTE HOUR * * *",
    start_date=datetime(2024, 1, 1),
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    tags=["warehouse"],
):
    loads = [
        BashOperator(task_id=f"load_{part}", bash_command=f"load --part {part} --day " + "{{ DAY }}")
        for part in range(WIDTH)
    ]
    loads >> PythonOperator(task_id="summarise", python_callable=summarise)
"""

TASKFLOW = """
import pendulum
from airflow.sdk import dag, task


@dag(schedule="MINUTE HOUR * * 1-5", start_date=pendulum.datetime(2025, 1, 1, tz="Europe/Paris"))
def taskflow_NUMBER():
    @task
    def extract(day):
        return [{"day": day, "part": part} for part in range(WIDTH)]

    @task
    def transform(row):
        return row | {"seen": True}

    @task
    def load(rows):
        print(len(rows))

    load(transform.expand(row=extract("{{ DAY }}")))


taskflow_NUMBER()
"""

BRANCHING = """
from datetime import datetime, timedelta

from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import BranchPythonOperator


def choose(logical_date):
    if logical_date.day == 1:
        return "full"
    return "incremental"


with DAG(
    "branching_NUMBER",
    schedule_interval=timedelta(hours=WIDTH),
    start_date=datetime(2024, 6, 1),
    catchup=False,
):
    choice = BranchPythonOperator(task_id="choose", python_callable=choose)
    full = BashOperator(task_id="full", bash_command="refresh --all --until {{ DAY }}")
    incremental = BashOperator(task_id="incremental", bash_command="refresh {{ macros.ds_add(ds, -WIDTH) }}")
    choice >> [full, incremental] >> EmptyOperator(task_id="done", trigger_rule="none_failed")
"""

CONFIGURED = """
import json
from datetime import datetime
from pathlib import Path

from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.utils.task_group import TaskGroup

from common.defaults import DEFAULT_ARGS

tables = json.loads(Path(__file__).with_name("tables.json").read_text())[:WIDTH]

with DAG(
    "configured_NUMBER",
    schedule_interval="@hourly",
    start_date=datetime(2024, 1, 1),
    default_args=DEFAULT_ARGS,
):
    with TaskGroup("export") as exports:
        for table in tables:
            BashOperator(task_id=table, bash_command="export.sh", params={"table": table})
    exports >> BashOperator(task_id="publish", bash_command="publish {{ DAY }}")
"""

NOT_CACHEABLE = """
from datetime import datetime

from airflow.sdk import DAG, Variable, task
from airflow.providers.standard.operators.bash import BashOperator

bucket = Variable.get("bucket")

with DAG("worldly_NUMBER", schedule="MINUTE HOUR 1 * *", description=f"Loaded at {datetime.now()}"):

    @task
    def report(part):
        print(bucket, part)

    fetch = BashOperator(task_id="fetch", bash_command="fetch {{ DAY }}", env={"BUCKET": bucket})
    fetch >> [report(part) for part in range(WIDTH)]
"""

KINDS = (CLASSIC, TASKFLOW, BRANCHING, CONFIGURED, NOT_CACHEABLE)


def write_folder(folder: Path, files: int) -> int:
    """Returns how many of the files have a mistake."""
    (folder / "common").mkdir(parents=True)
    (folder / "common/defaults.py").write_text('DEFAULT_ARGS = {"owner": "data", "retries": 1}\n')
    faulty = range(0, files, FAULTY_EVERY)
    for number in range(files):
        team = folder / f"team_{number % 7}"
        team.mkdir(exist_ok=True)
        (team / "tables.json").write_text(json.dumps([f"table_{n}" for n in range(12)]))
        (team / "export.sh").write_text("set -e\nexport-table {{ params.table }} --day {{ ds_nodash }}\n")
        text = KINDS[number % len(KINDS)]
        blanks = {"NUMBER": number, "MINUTE": number % 60, "HOUR": number % 24, "WIDTH": 2 + number % 9}
        for blank, value in (blanks | {"DAY": "dss" if number in faulty else "ds"}).items():
            text = text.replace(blank, str(value))
        (team / f"dag_{number}.py").write_text(text)
    return len(faulty)


def timed(*command: str | Path) -> tuple[float, str]:
    began = time.perf_counter()
    done = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"AIRFLOW_VAR_BUCKET": "exports"}
    )
    return time.perf_counter() - began, done.stdout


def measure(options: Options) -> Iterator[Table]:
    program, files = options.slipstream, FILES
    helps = [timed(program, "--help") for _ in range(HELP_ROUNDS)]
    if not all("check" in text for _, text in helps):
        raise RuntimeError("--help did not list the commands")
    with tempfile.TemporaryDirectory() as scratch:
        faulty = write_folder(folder := Path(scratch, "dags"), files)
        checks = [timed(program, "check", folder, "--json") for _ in range(CHECK_ROUNDS)]
    for _, text in checks:
        report = json.loads(text)
        if (len(report["dags"]), len(report["findings"]), report["errors"]) != (files, faulty, faulty):
            raise RuntimeError(f"expected {files} DAGs and {faulty} errors, but got {report['findings'][:3]}")
    figures = {
        "`slipstream --help`": Figure(1000 * statistics.median(seconds for seconds, _ in helps), "ms"),
        f"`slipstream check` on {files} files": Figure(
            statistics.median(seconds for seconds, _ in checks), "s"
        ),
    }
    yield Table("Commands", alone(figures))


if __name__ == "__main__":
    run_alone(measure)
