"""DAG files run end to end, in each spelling."""

import pytest

from tests.support.server import is_alive, run_path, until

WHEN = {"logical_date": "2024-03-10T06:30:00Z"}


def test_an_airflow_2_file_runs_unchanged(shared):
    shared.write("shop/__init__.py", "")
    shared.write("shop/prices.py", "def gross(net):\n    return net * 2\n")
    shared.write(
        "scripts/export.sh", 'echo "{{ params.table }} {{ ds_nodash }} {{ macros.ds_add(ds, -10) }} $WHO"'
    )
    imports = """\
from airflow import DAG
from airflow.models import BaseOperator
from airflow.operators.bash_operator import BashOperator
from airflow.operators.dummy import DummyOperator
from airflow.operators.python_operator import PythonOperator
from airflow.utils.helpers import chain
from shop.prices import gross
"""
    source = """
    class Label(BaseOperator):
        template_fields = ("text",)
        def __init__(self, text, **kwargs):
            super().__init__(**kwargs)
            self.text = text
        def execute(self, context):
            self.log.info("labelled")
            return self.text

    def count(ti, execution_date, **context):
        ti.xcom_push(key="hour", value=execution_date.hour)
        return gross(context["dag_run"].conf["n"])

    dag = DAG("two", schedule_interval=None, params={"table": "orders"},
              default_args={"start_date": datetime(2024, 1, 1), "owner": "finance"})
    chain(
        DummyOperator(task_id="begin", dag=dag),
        PythonOperator(task_id="count", python_callable=count, provide_context=True, dag=dag),
        [
            BashOperator(task_id="export", bash_command="scripts/export.sh", env={"WHO": "{{ params.who }}"}, dag=dag),
            Label(task_id="label", text="{{ ti.xcom_pull(key='hour') }}/{{ ti.xcom_pull('count') }}", dag=dag),
        ],
    )
    """
    assert shared.define("two", source, imports)["dialect"] == "airflow2"
    assert shared.run("two", conf={"n": 3, "who": "세계"}, **WHEN) == "success"
    assert shared.xcom("two", "export") == "orders 20240310 2024-02-29 세계"
    assert shared.xcom("two", "label") == "6/6"
    assert "labelled" in shared.log("two", "label")
    assert shared.instances("two")["begin"]["try_number"] == 1


def test_an_airflow_3_file_runs_unchanged_also_without_a_date(shared):
    imports = "from airflow.sdk import dag, task\n"
    source = """
    @dag(dag_id="three")
    def readings(n: int = 1):
        @task
        def read(count, **context) -> dict[str, object]:
            return {"values": [1500] * count, "dated": "ds" in context}
        @task
        def total(values, dated):
            return [sum(values), dated]
        reading = read(n)
        total(reading["values"], reading["dated"])
    readings()
    """
    assert shared.define("three", source, imports)["dialect"] == "airflow3"
    assert shared.run("three", "undated", logical_date=None, conf={"n": 2}) == "success"
    assert shared.run("three", "dated") == "success"
    assert [shared.xcom("three", "total", run) for run in ("undated", "dated")] == [
        [3000, False],
        [1500, True],
    ]


def test_failures_retries_skips_and_timeouts(shared):
    shared.define(
        "ends",
        """
        from slipstream import AirflowFailException, AirflowSkipException
        with DAG("ends", default_args={"retries": 1, "retry_delay": timedelta(seconds=0.1)}):
            @task
            def lucky(ti=None):
                left_over = ti.xcom_pull(task_ids="lucky", key="mark")
                ti.xcom_push("mark", 1)
                assert ti.try_number == 2
                return [left_over]
            @task
            def fatal():
                raise AirflowFailException("revoked")
            @task
            def holiday():
                raise AirflowSkipException
            @task
            def killed():
                print("last words")
                os.kill(os.getpid(), signal.SIGKILL)
            lucky(), killed()
            fatal() >> EmptyOperator(task_id="blocked") >> EmptyOperator(task_id="tidy", trigger_rule="all_done")
            holiday() >> EmptyOperator(task_id="rested")
            BashOperator(task_id="slow", bash_command="sleep 600 & echo $!; wait", retries=0,
                         execution_timeout=timedelta(seconds=1))
        """,
    )
    assert shared.run("ends") == "failed"
    instances = shared.instances("ends")
    assert {task_id: (i["state"], i["try_number"]) for task_id, i in instances.items()} == {
        "lucky": ("success", 2),
        "fatal": ("failed", 1),
        "blocked": ("upstream_failed", 0),
        "tidy": ("success", 1),
        "holiday": ("skipped", 1),
        "rested": ("skipped", 0),
        "killed": ("failed", 2),
        "slow": ("failed", 1),
    }
    assert shared.xcom("ends", "lucky") == [None]
    assert "revoked" in instances["fatal"]["reason"] and "SIGKILL" in instances["killed"]["reason"]
    assert "last words" in shared.log("ends", "killed", try_number=2)
    (sleeper,) = [line for line in shared.log("ends", "slow").splitlines() if line.isdigit()]
    assert not is_alive(sleeper)
    tries = shared.get(run_path("ends", "r") + "/taskInstances/lucky/tries")["task_instances"]
    assert [(t["try_number"], t["state"]) for t in tries] == [(1, "failed"), (2, "success")]


def test_awkward_values_pass_between_tasks_unchanged_and_others_fail_by_name(shared):
    shared.define(
        "values",
        r"""
        from zoneinfo import ZoneInfo
        AWKWARD = [float("nan"), 2**200, "a\0b", "\udc80", "한글", 1e22, datetime(2024, 1, 1, tzinfo=ZoneInfo("Asia/Seoul"))]
        with DAG("values"):
            @task
            def give():
                return AWKWARD
            @task
            def take(got, dag_run=None):
                assert repr(got) == repr(AWKWARD), got
                return dag_run.conf
            @task
            def unstorable():
                return {"handle": object()}
            @task(multiple_outputs=True)
            def odd_key():
                return {"a\0b": 1}
            take(give()), unstorable(), odd_key()
        """,
    )
    conf = {"z": 2**70 + 1, "a": "x\0y", "text": "{{ ds }}"}
    assert shared.trigger("values", conf=conf)["conf"] == conf
    shared.finish("values")
    assert shared.states("values") == {
        "give": "success",
        "take": "success",
        "unstorable": "failed",
        "odd_key": "failed",
    }
    assert list(shared.xcom("values", "take").items()) == list(conf.items())
    assert shared.xcom("values", "give")[1:5] == [2**200, "a\0b", r"\udc80", "한글"]
    assert "object" in shared.instances("values")["unstorable"]["reason"]


def test_each_task_has_a_fresh_process_without_the_servers_secrets(shared):
    shared.define(
        "fresh",
        """
        LOADED_AT, SEEN = time.time_ns(), []
        with DAG("fresh"):
            @task
            def look():
                SEEN.append(1)
                secrets = [name for name in os.environ if "PASSWORD" in name or "DATABASE_URL" in name]
                return [len(SEEN), [name for name in secrets if name.startswith("SLIPSTREAM")], os.getpid(), LOADED_AT]
            look() >> look()
        """,
    )
    assert shared.run("fresh") == "success"
    first, second = shared.xcom("fresh", "look"), shared.xcom("fresh", "look__1")
    assert first[:2] == second[:2] == [1, []]
    assert first[2] != second[2] and first[3] < second[3]


def test_a_run_keeps_its_code_and_the_next_run_takes_the_new(shared):
    source = """
    import pinned_words
    with DAG("pinned"):
        @task
        def read():
            import pinned_late
            return ["VERSION", pinned_words.WORD, pinned_late.WORD]
        task(gate, task_id="wait")("pinned") >> [read(), BashOperator(task_id="script", bash_command="pinned.sh")]
    """

    def deploy(word):
        shared.write("pinned_words.py", f"WORD = {word!r}")
        shared.write("pinned_late.py", f"WORD = {word!r}")
        shared.write("pinned.sh", f"echo {word}")
        shared.define("pinned", source.replace("VERSION", word))

    deploy("old")
    shared.trigger("pinned", "before")
    deploy("new")
    shared.trigger("pinned", "after")
    shared.open_gate("pinned")
    for run_id, word in [("before", "old"), ("after", "new")]:
        assert shared.finish("pinned", run_id) == "success"
        assert [*shared.xcom("pinned", "read", run_id), shared.xcom("pinned", "script", run_id)] == [word] * 4


def test_a_trigger_of_a_paused_dag_is_queued_and_says_so(shared):
    shared.define("held", 'with DAG("held", is_paused_upon_creation=True): EmptyOperator(task_id="t")')
    shared.define("witness", 'with DAG("witness"): EmptyOperator(task_id="t")')
    assert "paused" in shared.trigger("held")["reason"]
    assert shared.run("witness") == "success"
    assert shared.runs("held")[0]["state"] == "queued"
    shared.set_paused("held", False)
    assert shared.finish("held") == "success"


def test_callbacks_come_once_also_for_a_killed_task(shared):
    shared.define(
        "alerts",
        """
        def tell(what):
            return lambda context: note(f"alerts {what}")
        with DAG("alerts", on_failure_callback=tell("run")):
            PythonOperator(task_id="t", python_callable=lambda: os.kill(os.getpid(), signal.SIGKILL), retries=1,
                           retry_delay=0.1, on_retry_callback=tell("retry"), on_failure_callback=tell("failure"))
        """,
    )
    assert shared.run("alerts") == "failed"
    until(lambda: not shared.sql("SELECT FROM callback"))
    assert sorted(line for line in shared.journal() if "alerts" in line) == [
        "alerts failure",
        "alerts retry",
        "alerts run",
    ]


def most_at_once(journal):
    running = [0]
    for line in journal:
        running.append(running[-1] + (1 if line.startswith("+") else -1))
    return max(running)


@pytest.mark.parametrize(
    ("flag", "settings", "limit"),
    [
        ("--parallelism=3", "", 3),
        ("--executor=sequential", "", 1),
        ("--parallelism=9", "max_active_tasks=2", 2),
        ("--parallelism=9", "max_active_runs=1", 4),
    ],
)
def test_limits_are_reached_and_never_passed(server, flag, settings, limit):
    server.start(flag).define(
        "wide",
        f"""
        def work():
            note("+"), gate("go"), note("-")
        with DAG("wide", {settings}):
            [PythonOperator(task_id=f"t{{n}}", python_callable=work) for n in range(4)]
        """,
    )
    for run_id in "abc":
        server.trigger("wide", run_id)
    until(lambda: len(server.journal()) >= limit)
    assert server.get("/dags/wide/dagRuns/~/taskInstances?state=running")["total_entries"] == limit
    server.open_gate("go")
    server.finish_runs("wide", 3)
    assert (len(server.journal()), most_at_once(server.journal())) == (24, limit)
