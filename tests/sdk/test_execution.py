"""Running a try: its context, XComs, outcomes and callbacks."""

import os
import signal
import sys
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from slipstream import (
    DAG,
    AirflowFailException,
    AirflowSkipException,
    BaseOperator,
    Param,
    PythonOperator,
    dag,
    get_current_context,
    task,
)
from slipstream.protocol.jobs import CallbackJob
from slipstream.sdk.execution import run_callbacks
from tests.sdk.rig import CODE, run_info, try_info


def single(function, **options):
    with DAG("d") as made:
        PythonOperator(task_id="t", python_callable=function, **options)
    return made


def raising(error):
    def function(*_):
        raise error

    return function


def test_a_callable_gets_what_it_names_and_op_kwargs_win(rig):
    def function(first, ds, run_id, *, ts_nodash, table="orders"):
        return [first, ds, run_id, ts_nodash, table, get_current_context()["task"].task_id]

    made = single(function, op_args=[1], op_kwargs={"run_id": "mine"})
    assert rig.result(made, "t") == [1, "2024-03-10", "mine", "20240310T063000", "orders", "t"]
    assert rig.calls == []


def test_airflow3_gives_the_old_names_only_on_request(rig):
    def function(execution_date, prev_ds="own default", **context):
        return [execution_date.day, prev_ds, "next_ds" in context]

    assert rig.result(single(function), "t", dialect="airflow2") == [10, "2024-03-10", True]
    assert rig.result(single(function), "t", dialect="airflow3") == [10, "own default", False]


def test_an_undated_run_has_no_date_keys(rig):
    made = single(
        lambda **context: [{"ds", "logical_date"} & context.keys(), context["task_instance_key_str"]]
    )
    assert rig.result(made, "t", dialect="airflow3", date=None) == [set(), "d__t__run"]


def test_conf_beats_a_tasks_params_which_beat_the_dags(rig):
    with DAG("d", params={"a": 1, "b": Param(1), "c": 1}) as made:
        PythonOperator(task_id="t", python_callable=lambda params: params, params={"b": 2, "c": 2})
    assert rig.result(made, "t", conf={"c": 3, "d": 3}) == {"a": 1, "b": 2, "c": 3, "d": 3}


def test_a_param_without_a_default_must_come_from_conf(rig):
    made = single(lambda params: params["day"], params={"day": Param()})
    assert rig.result(made, "t", conf={"day": "mon"}) == "mon"
    assert "'day' is not valid: it has no default" in rig.error(made, "t")


def test_the_arguments_of_a_dag_function_are_params(rig):
    @dag
    def report(city, days=7):
        task(lambda *values: values, task_id="t")(city, days, f"{days} days")

    assert rig.result(report("Busan"), "t", conf={"days": 2}) == ("Busan", 2, "2 days")


def test_outputs_flow_between_task_functions(rig):
    @task
    def order() -> "dict[str, object]":
        return {"sku": "{{ ds }}", "count": 3}

    @task
    def nothing():
        pass

    @task
    async def gather(values, region, ds):
        return [*values, region, ds]

    with DAG("d", default_args={"region": "eu"}) as made:
        placed = order()
        gather([placed["sku"], placed["absent"], nothing(), f"{placed['count']} items"])
    assert rig.results(made)["gather"] == ["{{ ds }}", None, None, "3 items", "eu", "2024-03-10"]


def test_indexing_an_output_that_was_not_split_says_how_to_split_it(rig):
    with DAG("d") as made:
        task(lambda x: x, task_id="use")(task(lambda: {"a": 1}, task_id="make")()["a"])
    rig.attempt(made, "make")
    assert "multiple_outputs=True" in rig.error(made, "use")


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [("airflow2", [[2, 1], "pushed", "fallback"]), ("airflow3", [[2, None, 1], None, "fallback"])],
)
def test_xcom_pull_follows_the_dialect(rig, dialect, expected):
    def pull(ti):
        return [
            ti.xcom_pull(["b", "absent", "a"]),
            ti.xcom_pull(key="k"),
            ti.xcom_pull("absent", default="fallback"),
        ]

    with DAG("d") as made:
        PythonOperator(task_id="a", python_callable=lambda ti: ti.xcom_push("k", "pushed") or 1)
        PythonOperator(task_id="b", python_callable=lambda: 2)
        PythonOperator(task_id="pull", python_callable=pull)
    assert rig.results(made, dialect=dialect)["pull"] == expected


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda: {"rows": [object()]}, {}, "type object cannot be stored (at value['rows'][0])"),
        (lambda: [1], {"multiple_outputs": True}, "must return a dict, not a list"),
        (lambda: {1: 1}, {"multiple_outputs": True}, "an XCom key is printable text"),
        (lambda ti: ti.xcom_push("a\0", 1), {}, "an XCom key is printable text"),
        (lambda: sys.exit(3), {}, "SystemExit: 3"),
        (raising(ValueError("\0 \ud800")), {}, r"ValueError: \x00 \ud800"),
    ],
)
def test_a_failure_says_why(rig, function, options, message):
    assert message in rig.error(single(function, **options), "t")


def test_a_missing_task_fails_by_name(rig):
    assert "has no task 'gone'" in rig.error(single(print), "gone")


def test_exit_zero_succeeds_only_in_airflow2(rig):
    made = single(lambda: sys.exit(0))
    assert [rig.attempt(made, "t", dialect=d).state for d in ("airflow2", "airflow3")] == [
        "success",
        "failed",
    ]


def test_the_log_has_the_users_traceback_without_our_frames(rig, capsys):
    rig.error(single(raising(KeyError("row"))), "t")
    log = capsys.readouterr().err
    assert [line.split('"')[1] for line in log.splitlines() if line.startswith("  File")] == [__file__]
    assert log.endswith("KeyError: 'row'\n")


@pytest.mark.parametrize(("dialect", "name"), [("airflow2", "EXECUTION_DATE"), ("airflow3", "LOGICAL_DATE")])
def test_the_environment_names_the_task_and_its_date(rig, dialect, name):
    made = single(lambda: [os.environ[f"AIRFLOW_CTX_{key}"] for key in ("TASK_ID", "TRY_NUMBER", name)])
    assert rig.result(made, "t", dialect=dialect) == ["t", "1", "2024-03-10T06:30:00+00:00"]


class Waits(BaseOperator):
    def __init__(self, first, killed, **kwargs):
        super().__init__(**kwargs)
        self.first, self.killed = first, killed

    def execute(self, context):
        try:
            self.first()
            threading.Event().wait()
        except Exception:
            return "swallowed"

    def on_kill(self):
        self.killed.append(self.task_id)


def test_a_timeout_passes_except_exception_and_calls_on_kill(rig):
    killed = []
    with DAG("d") as made:
        Waits(task_id="t", first=int, killed=killed, execution_timeout=timedelta(seconds=0.05))
    assert "execution_timeout of 0.05 s" in rig.error(made, "t")
    assert (killed, rig.deadlines) == (["t"], [0.05, 0.05])


def test_sigterm_calls_on_kill_and_fails_the_task(rig):
    killed, before = [], signal.getsignal(signal.SIGTERM)
    with DAG("d") as made:
        Waits(task_id="t", first=lambda: signal.raise_signal(signal.SIGTERM), killed=killed)
    assert "received SIGTERM" in rig.error(made, "t")
    assert (killed, rig.deadlines, signal.getsignal(signal.SIGTERM)) == (["t"], [], before)


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [("airflow2", ["pre", ("post", 7, 7)]), ("airflow3", ["hook", "pre", ("post", 7, None)])],
)
def test_hooks_and_overrides_run_in_the_dialects_order(rig, dialect, expected):
    seen = []

    class Audited(BaseOperator):
        def pre_execute(self, _):
            seen.append("pre")

        def execute(self, **_):
            return 7

        def post_execute(self, context, result=None):
            seen.append(("post", result, context["ti"].xcom_pull("t")))

    with DAG("d") as made:
        Audited(task_id="t", pre_execute=lambda _: seen.append("hook"))
    assert rig.attempt(made, "t", dialect=dialect).state == "success"
    assert seen == expected


@pytest.mark.parametrize(
    ("function", "try_number", "ending", "called"),
    [
        (lambda: 1, 1, ("success", False), ("success", "success", "None")),
        (raising(AirflowSkipException("closed")), 1, ("skipped", False), ("skipped", "skipped", "None")),
        (raising(OSError("busy")), 1, ("failed", False), ("retry", "up_for_retry", "busy")),
        (raising(OSError("busy")), 2, ("failed", False), ("failure", "failed", "busy")),
        (raising(AirflowFailException("revoked")), 1, ("failed", True), ("failure", "failed", "revoked")),
    ],
)
def test_each_outcome_calls_its_callbacks_and_a_broken_one_harms_nothing(
    rig, function, try_number, ending, called
):
    seen = []

    def noting(kind):
        return lambda context: seen.append((kind, context["ti"].state, str(context.get("exception"))))

    kinds = ("execute", "success", "skipped", "retry", "failure")
    callbacks = {f"on_{kind}_callback": [raising(ValueError("broken")), noting(kind)] for kind in kinds}
    outcome = rig.attempt(single(function, retries=1, **callbacks), "t", try_number=try_number)
    assert (outcome.state, outcome.final) == ending
    assert seen == [("execute", "running", "None"), called]


def callback_job(made, kind, task=None):
    return CallbackJob(id="job", code=CODE, run=run_info(made), task=task, kind=kind, reason="the reason")


def test_a_lost_tasks_callback_gets_the_reason_as_its_exception(rig):
    seen = []
    made = single(print, on_retry_callback=lambda c: seen.append((c["ti"].try_number, str(c["exception"]))))
    assert run_callbacks(made, callback_job(made, "retry", try_info("t", 2, 3))).state == "success"
    assert seen == [(2, "the reason")]


def test_a_runs_callbacks_get_its_context_with_or_without_tasks(rig):
    seen = []
    callbacks = [
        raising(SystemExit(1)),
        lambda c: seen.append((c["ds"], c["reason"], "ti" in c and c["ti"].task_id)),
    ]
    made = DAG("d", on_failure_callback=callbacks)
    assert run_callbacks(made, callback_job(made, "failure")).error == "SystemExit: 1"
    PythonOperator(task_id="t", python_callable=print, dag=made)
    run_callbacks(made, callback_job(made, "failure"))
    assert seen == [("2024-03-10", "the reason", False), ("2024-03-10", "the reason", "t")]


def test_the_example_in_the_guide_runs(rig):
    guide = (Path(__file__).parents[2] / "docs/writing-dags.md").read_text()
    (example,) = rig.load(guide.split("```python\n")[1].split("```")[0])
    assert rig.results(example, dialect="native")["report"] == "42 EUR"
