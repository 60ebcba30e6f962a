"""`slipstream run`, `dags test` and `tasks test`."""

import json
import re
import signal

import pytest

from tests.cli.kit import refusal
from tests.devtools.kit import states
from tests.support.server import SLIPSTREAM, until

pytestmark = pytest.mark.slow


def test_a_dag_runs_once_with_the_files_beside_it(project):
    project.write("dags/common.py", "UNIT = 'kg'")
    project.write("dags/team/sizes.py", "SIZES = [1, 2]")
    project.write("dags/team/report.sh", "echo report {{ ds }} {{ params.who }} {{ var.value.colour }}")
    project.define("dags/neighbour.py", "open('executed', 'w')")
    project.write("variables.yaml", "colour: red")
    project.write("connections.env", "db=postgres://me:hunter2secret@localhost/db")
    project.define(
        "dags/team/etl.py",
        """
        import common, sizes
        with DAG("etl", schedule="@hourly", start_date=datetime(2024, 1, 1), catchup=True,
                 is_paused_upon_creation=True, params={"who": "nobody"}):
            @task(pool="warehouse", pool_slots=3, retries=1, retry_delay=timedelta(hours=5), depends_on_past=True)
            def extract(ti):
                assert ti.try_number == 2
                print("password", BaseHook.get_connection("db").password, Variable.get("shape"), "\\x1b]0;x\\x07")
                return sizes.SIZES

            @task
            def weigh(size):
                print(size, common.UNIT)

            weigh.expand(size=extract()) >> BashOperator(task_id="report", bash_command="report.sh")
        """,
    )
    done = project.slipstream(
        *("run", "dags/team/etl.py", "--json", "--logical-date", "2999-03-01", "--conf", '{"who": "me"}'),
        *("--variables", "variables.yaml", "--connections", "connections.env"),
        AIRFLOW_VAR_SHAPE="round",
        AIRFLOW_VAR_COLOUR="the file wins",
        SLIPSTREAM_HOME="home",
        SLIPSTREAM_DATABASE_URL="not even a URL",
    )
    run, lines = json.loads(done.stdout), done.stderr.splitlines()
    assert (done.returncode, run["state"], run["triggered"]) == (0, "success", [])
    assert states(run) == dict.fromkeys(
        [("extract", -1), ("weigh", 0), ("weigh", 1), ("report", -1)], "success"
    )
    assert r"extract | password *** round \x1b]0;x\x07" in lines
    assert lines.index("weigh[1] | 2 kg") < lines.index("weigh[1]: success")
    assert "report | report 2999-03-01 me red" in lines
    assert not {"home", "executed"} & {path.name for path in project.folder.iterdir()}


def test_the_summary_names_the_root_failure_after_the_callbacks(project):
    project.define(
        "fails.py",
        """
        with DAG("fails", schedule=None, on_failure_callback=lambda _: (time.sleep(0.3), print("alerted"))):
            @task
            def load():
                raise ValueError("no rows")

            never = BashOperator(task_id="never", bash_command="exit 1")
            late = BashOperator(task_id="late", bash_command="exit 3", trigger_rule="all_done")
            never >> load() >> BashOperator(task_id="next", bash_command="true") >> late
        """,
    )
    done = project.slipstream("run", "fails.py", "--mark-success-pattern", "nev.*")
    *before, headline, root, other = done.stdout.splitlines()
    assert done.returncode == 1
    assert "callback | alerted" in before
    assert headline.endswith("(1 success, 2 failed, 1 upstream_failed)")
    assert root == "Root failure: load: ValueError: no rows"
    assert other.startswith("Also failed: late: ")


def test_triggered_dags_run_but_never_in_a_loop(project):
    project.define(
        "dags/a.py",
        """
        with DAG("first", schedule=None):
            TriggerDagRunOperator(task_id="go", trigger_dag_id="sec" + "ond", wait_for_completion=True)
        with DAG("third", schedule=None):
            @task
            def slowly():
                time.sleep(0.3)
            slowly() >> TriggerDagRunOperator(task_id="again", trigger_dag_id="first")
        """,
    )
    project.define(
        "dags/b.py",
        """
        with DAG("sec" + "ond", schedule="@daily", start_date=datetime(2024, 1, 1)):
            TriggerDagRunOperator(task_id="on", trigger_dag_id="third")
        """,
    )
    run = project.data("dags", "test", "first", "2024-05-06")
    assert (run["state"], run["logical_date"]) == ("success", "2024-05-06T00:00:00+00:00")
    triggered = [(each["dag_id"], each["state"]) for each in run["triggered"]]
    assert triggered == [("second", "success"), ("third", "success"), ("first", "queued")]


def test_one_task_runs_alone(project):
    project.write("dags/modern.py", "from airflow.sdk import DAG")
    project.define(
        "dags/etl.py",
        """
        with DAG("etl", schedule="@daily", start_date=datetime(2024, 1, 1), params={"n": 0}):
            @task(retries=3)
            def load(size, ds, params, test_mode):
                print("loading", size, ds, params["n"], test_mode, os.environ["ZONE"])
                raise ValueError("full")

            BashOperator(task_id="before", bash_command="exit 1") >> load.expand(size=[5, 6, 7])
        """,
    )
    done = project.slipstream(
        *("tasks", "test", "etl", "load", "2020-02-03", "--json", "--map-index", "1"),
        *("-t", '{"n": 9}', "--env-vars", '{"ZONE": "eu"}'),
    )
    run = json.loads(done.stdout)
    assert (done.returncode, states(run), run["dialect"]) == (1, {("load", 1): "failed"}, "airflow3")
    assert [line for line in done.stderr.splitlines() if "| loading" in line] == [
        "load[1] | loading 6 2020-02-03 9 True eu"
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run dags/two.py", "two.py defines 2 DAGs; choose one with --dag: alpha, beta"),
        (
            "run dags/broken.py",
            "broken.py cannot be loaded: ZeroDivisionError: division by zero (broken.py, line 9)",
        ),
        ("run dags/two.py --dag alpha -l someday", "cannot read 'someday' as a date"),
        ("run dags/two.py --conf [1]", "--conf must be a JSON object"),
        ("dags test alpah", "broken.py, line 9); did you mean 'alpha'?"),
        ("tasks test alpha lod", "alpha has no task 'lod'; did you mean 'load'?"),
    ],
)
def test_a_mistake_is_named(project, arguments, cause):
    project.define("dags/broken.py", "1 / 0")
    project.define(
        "dags/two.py",
        """
        for name in ("alpha", "beta"):
            with DAG(name, schedule=None):
                BashOperator(task_id="load", bash_command="true")
        """,
    )
    assert cause in refusal(project.slipstream(*arguments.split()))


STUCK = """
with DAG("stuck", schedule=None) as dag:
    BashOperator(task_id="wait", bash_command="trap 'touch $PROJECT/cleaned' TERM; touch $PROJECT/began; sleep 600")
if __name__ == "__main__":
    dag.test()
"""


@pytest.mark.parametrize(
    ("command", "number", "status"),
    [
        ("run", signal.SIGINT, 130),
        ("run", signal.SIGTERM, 143),
        ("run", signal.SIGKILL, -signal.SIGKILL),
        ("python", signal.SIGTERM, -signal.SIGTERM),
    ],
)
def test_a_signal_stops_the_tasks_and_leaves_nothing(project, command, number, status):
    project.define("stuck.py", STUCK)
    process = project.start(SLIPSTREAM, command, "stuck.py", PROJECT=str(project.folder))
    until((project.folder / "began").exists, "the task to begin")
    process.send_signal(number)
    assert project.finish(process).returncode == status
    assert (project.folder / "cleaned").exists() or number == signal.SIGKILL
    until(lambda: not project.leftovers(), "the engine to end")
    assert (project.folder / "cleaned").exists()


def test_a_reader_that_leaves_ends_the_run(project):
    project.define(
        "loud.py", 'with DAG("loud"): BashOperator(task_id="a", bash_command="seq 99999; sleep 600")'
    )
    with project.start(SLIPSTREAM, "run", "loud.py") as process:
        assert "a | 7\n" in process.stdout
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode == 128 + signal.SIGPIPE


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_signal_during_the_start_leaves_nothing(project, number, status):
    project.define("stuck.py", STUCK)
    process = project.start(SLIPSTREAM, "run", "stuck.py", PROJECT=str(project.folder))
    until(lambda: list(project.temporary.glob("slipstream-scratch-*/*")), "the database's folder")
    process.send_signal(number)
    assert project.finish(process).returncode == status
    if number == signal.SIGKILL:
        until(lambda: not project.leftovers(), "the cleanup process to end")


def test_a_task_is_shown_to_succeed_before_the_next_is_shown_to_run(project):
    project.define(
        "dags/steps.py",
        """
        with DAG("steps"):
            @task
            def step(): ...

            step() >> step() >> step() >> step()
        """,
    )
    done = project.slipstream("run", "dags/steps.py", "--json")
    assert re.findall(r"^step\w*: (\w+)$", done.stderr, re.MULTILINE) == ["running", "success"] * 4
