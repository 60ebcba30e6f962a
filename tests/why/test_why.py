"""Each kind of cause, through a real server. The tests then take the action that is named, as it is printed."""

import json
import shlex
import signal
import textwrap
from urllib.parse import quote

import pytest

from tests.cli.kit import refusal, succeeds
from tests.support.server import NATIVE, PRELUDE, Server, run_path, until

ALL = "from slipstream import *\n"
DAY1, DAY2 = "2024-03-01T00:00:00Z", "2024-03-02T00:00:00Z"
DAILY = 'schedule="@daily", start_date=datetime(2024, 3, 1)'


@pytest.fixture(scope="module")
def shared(tmp_path_factory, new_database):
    with Server(tmp_path_factory.mktemp("why"), new_database()) as made:
        yield made.start("--parallelism=8")


class Answer(dict):
    @property
    def kinds(self):
        return " ".join(step["kind"] for step in self["steps"])

    @property
    def text(self):
        return " ".join(step["text"] for step in self["steps"])

    @property
    def root(self):
        return self["steps"][-1]

    def action(self, kind):
        return next(action for action in self["actions"] if action["kind"] == kind)


def path_of(dag_id, run_id=None, task_id=None):
    path = run_path(dag_id, run_id) if run_id else f"/dags/{dag_id}"
    return f"{path}/taskInstances/{task_id}" if task_id else path


def why(server, kinds, *names, query=""):
    """Wait until the chain has these kinds of steps."""
    seen = []

    def answered():
        seen[:] = [Answer(server.get(f"{path_of(*names)}/why?{query}"))]
        return seen[0].kinds == kinds

    try:
        until(answered, kinds, seconds=30)
    finally:
        print(*(step["text"] for answer in seen for step in answer["steps"]), sep="\n  -> ")
        print(*(f"   * {a['text']}  {a['command']}" for answer in seen for a in answer["actions"]), sep="\n")
    return seen[0]


def take(server, answer, kind):
    program, *arguments = shlex.split(answer.action(kind)["command"])
    assert program == "slipstream"
    return succeeds(server, *arguments)


def gated(dag_id, arguments="", task_arguments=""):
    """One task, which runs until the gate of its DAG is open."""
    return f"""
        with DAG("{dag_id}", {arguments}):
            PythonOperator(task_id="t", python_callable=gate, op_args=["{dag_id}"], {task_arguments})
        """


def quick(dag_id, arguments="", task_arguments=""):
    return f"""
        with DAG("{dag_id}", {arguments}):
            PythonOperator(task_id="t", python_callable=lambda: None, {task_arguments})
        """


def test_a_dag_that_is_paused_and_then_has_ended(shared):
    shared.define("new", quick("new", f"{DAILY}, end_date=datetime(2024, 3, 1), catchup=True"))
    answer = why(shared, "paused", "new")
    assert "a new DAG with a schedule" in answer.text
    assert answer.action("unpause_dag")["target"] == {"dag_id": "new"}
    take(shared, answer, "unpause_dag")
    shared.finish_runs("new", 1)
    assert "end_date is 2024-03-01" in why(shared, "schedule_ended", "new").text

    shared.set_paused("new", True)
    shared.trigger("new", logical_date=DAY1)
    assert "paused by admin" in why(shared, "run_not_running paused paused", "new", "r", "t").text


def test_a_pause_that_the_scheduler_made_has_its_reason_and_blocks_a_ready_task(shared):
    shared.define(
        "flaky",
        """
        with DAG("flaky", max_consecutive_failed_dag_runs=1):
            @task
            def first(run_id):
                gate("flaky") if run_id == "r" else 1 / 0
            first() >> BashOperator(task_id="second", bash_command="true")
        """,
    )
    shared.trigger("flaky")
    why(shared, "running", "flaky", "r", "first")
    assert shared.run("flaky", "bad") == "failed"
    why(shared, "paused", "flaky")
    shared.open_gate("flaky")
    answer = why(shared, "paused paused", "flaky", "r", "second")
    assert "max_consecutive_failed_dag_runs" in answer.root["text"]
    take(shared, answer, "unpause_dag")
    assert shared.finish("flaky") == "success"


def test_a_dag_with_no_schedule_whose_file_breaks_and_goes(shared):
    shared.define("manual", quick("manual"))
    take(shared, why(shared, "no_schedule", "manual"), "trigger_dag")
    shared.finish_runs("manual", 1)

    shared.write("manual.py", NATIVE + "import no_such_module")
    answer = why(shared, "import_error no_schedule", "manual")
    assert "no_such_module" in answer.text and answer.action("edit_file")["target"] == {"file": "manual.py"}
    (shared.dags / "manual.py").unlink()
    why(shared, "removed", "manual")
    shared.define("manual", quick("manual"))
    why(shared, "no_schedule", "manual")


def test_a_dag_whose_file_never_loaded_is_answered_with_the_error(shared):
    shared.write("unborn.py", NATIVE + "raise KeyError('region')")
    until(lambda: "unborn.py" in shared.import_errors())
    assert "unborn.py, which fails to load: KeyError: 'region'" in refusal(shared.command("why", "unborn"))
    (shared.dags / "unborn.py").unlink()
    until(lambda: not shared.import_errors())


def test_dates_that_are_not_due_are_no_tick_or_were_passed_over(shared):
    shared.define("dated", quick("dated", f"{DAILY}, is_paused_upon_creation=False"))
    shared.finish_runs("dated", 1)
    assert "when the interval that it covers" in why(shared, "not_due", "dated").text
    assert "2099-01-02 00:00" in why(shared, "not_due", "dated", query="date=2099-01-01").text
    assert "start_date" in why(shared, "no_tick", "dated", query="date=2024-02-01").text
    assert "00:00" in why(shared, "no_tick", "dated", query="date=2024-03-05T07:00").text
    answer = why(shared, "dropped_tick", "dated", query="date=2024-03-05")
    assert "catch-up is off" in answer.text
    take(shared, answer, "backfill")
    why(shared, "has_run succeeded", "dated", query="date=2024-03-05")
    assert shared.request("GET", "/api/v2/dags/dated/why?date=soon").status == 422


def test_a_delta_has_ticks_only_where_its_runs_fall(shared):
    arguments = "schedule=timedelta(hours=5), start_date=datetime(2099, 1, 1), is_paused_upon_creation=False"
    shared.define("delta", quick("delta", arguments))
    why(shared, "no_tick", "delta", query="date=2099-01-01T06:00")
    assert "dated 2099-01-02 01:00" in why(shared, "not_due", "delta", query="date=2099-01-02").text


def test_a_timetable_that_fails(shared):
    shared.define(
        "faulty",
        """
        class Faulty(Timetable):
            def next_dagrun_info(self, **_):
                raise LookupError("no calendar")
        with DAG("faulty", schedule=Faulty(), start_date=datetime(2024, 3, 1), is_paused_upon_creation=False):
            EmptyOperator(task_id="t")
        """,
        NATIVE + "from airflow.timetables.base import Timetable\n",
    )
    for query in ("", "date=2024-03-05"):
        assert "LookupError: no calendar" in why(shared, "timetable_error", "faulty", query=query).text
    shared.define("faulty", quick("faulty", 'schedule="@daily", start_date=datetime(2099, 1, 1)'))
    why(shared, "not_due", "faulty")


def test_a_tick_that_was_dropped_on_unpausing(shared):
    shared.define("dropping", quick("dropping", f"{DAILY}, catchup=True"))
    shared.set_paused("dropping", False, wait_for_next_tick=True)
    why(shared, "not_due", "dropping")
    answer = why(shared, "dropped_tick", "dropping", query="date=2024-03-05")
    assert "unpaused to wait for the next tick" in answer.text
    take(shared, answer, "backfill")
    assert [run["logical_date"] for run in shared.runs("dropping")] == ["2024-03-05T00:00:00Z"]
    why(shared, "has_run succeeded", "dropping", query="date=2024-03-05")


def test_assets_that_are_missing_lead_to_their_producer(shared):
    shared.define(
        "consumer",
        """
        orders, rates = Asset("s3://orders"), Asset("s3://rates")
        for name, asset in {"ordering": orders, "rating": rates}.items():
            with DAG(name):
                BashOperator(task_id="make", bash_command="true", outlets=[asset])
        with DAG("consumer", schedule=[orders, rates]):
            EmptyOperator(task_id="t")
        """,
        ALL,
    )
    assert shared.run("ordering") == "success"
    answer = why(shared, "assets no_schedule", "consumer")
    assert "still waits for s3://rates/ (produced by rating/make)." in answer.text
    take(shared, answer, "trigger_dag")
    assert shared.finish_runs("consumer", 1)[0]["run_type"] == "asset_triggered"


def test_a_run_in_the_future(shared):
    shared.define("future", quick("future"))
    shared.trigger("future", logical_date="2099-01-01T00:00:00Z")
    answer = why(shared, "has_run future_run", "future")
    assert "2099-01-01" in answer.text
    take(shared, answer, "trigger_dag")
    until(lambda: shared.runs("future")[0]["state"] == "success")


def test_a_templated_pool_is_named_as_the_cause(shared):
    shared.define("templated", quick("templated", "", 'pool="{{ params.customer }}"'))
    shared.trigger("templated")
    assert "`pool` is never rendered" in why(shared, "pool_missing", "templated", "r", "t").text


def test_max_active_runs_leads_to_the_run_that_holds_it_and_to_its_cause(shared):
    arguments = f"{DAILY}, end_date=datetime(2024, 3, 2), catchup=True, max_active_runs=1"
    shared.define("single", quick("single", f"{arguments}, is_paused_upon_creation=False", 'pool="none"'))
    answer = why(shared, "max_active_runs running pool_missing", "single")
    first = "scheduled__2024-03-01T00:00:00+00:00"
    assert (answer.root["dag_run_id"], answer.root["pool"]) == (first, "none")
    shared.trigger("single", logical_date=DAY1)
    take(shared, why(shared, "max_active_runs running pool_missing", "single", "r"), "cancel_run")
    take(shared, why(shared, "pool_missing", "single", "r", "t"), "set_pool")
    assert shared.finish("single") == "success"
    assert "cancelled by admin" in why(shared, "failed", "single", first).text
    take(shared, why(shared, "overruled", "single", first, "t"), "clear_run")
    assert shared.finish("single", first) == "success"


def test_a_backfill_that_is_full_and_then_paused(shared):
    shared.define("filled", gated("filled", DAILY))
    order = {"dag_id": "filled", "from_date": DAY1, "to_date": DAY2, "max_active_runs": 1}
    key = shared.call("POST", "/backfills", order)["id"]
    first, second = (run["dag_run_id"] for run in shared.runs("filled"))
    assert why(shared, "backfill_full running running", "filled", second).root["dag_run_id"] == first
    shared.call("PUT", f"/backfills/{key}/pause")
    shared.open_gate("filled")
    take(shared, why(shared, "backfill_paused", "filled", second), "resume_backfill")
    assert shared.finish("filled", second) == "success"


def test_a_failure_is_traced_to_its_exception_with_secrets_masked(shared):
    shared.call("POST", "/variables", {"key": "api_token", "value": "hunter2-hunter2"}, status=201)
    shared.define(
        "failing",
        """
        with DAG("failing"):
            @task
            def load(n):
                if n == 2 and not is_open("failing"):
                    raise ValueError("x" * 380 + " hunter2-" + "hunter2 refused")
            load.expand(n=[0, 1, 2]) >> EmptyOperator(task_id="check") >> EmptyOperator(task_id="report")
        """,
    )
    assert shared.run("failing") == "failed"
    answer = why(shared, "upstream_failed upstream_failed failed", "failing", "r", "report")
    assert (answer.root["task_id"], answer.root["map_index"]) == ("load", 2)
    assert "ValueError: xxx" in answer.text and "***" in answer.text and "hunt" not in answer.text
    assert why(shared, "failed failed", "failing", "r").root == answer.root
    assert why(shared, "no_schedule has_run failed failed", "failing").root == answer.root
    why(shared, "succeeded", "failing", "r", "load", query="map_index=1")
    assert "ValueError" in take(shared, answer, "read_log")
    shared.open_gate("failing")
    take(shared, answer, "clear_task")
    assert shared.finish("failing") == "success"


def test_marking_the_failed_instance_of_a_map_frees_what_follows(shared):
    shared.define(
        "waived",
        """
        with DAG("waived"):
            @task
            def divide(n):
                return 1 / n
            divide.expand(n=[1, 0]) >> EmptyOperator(task_id="report")
        """,
    )
    assert shared.run("waived") == "failed"
    answer = why(shared, "failed", "waived", "r", "divide")
    assert answer.action("mark_success")["command"].endswith("divide success --map-index 1")
    take(shared, answer, "mark_success")
    assert shared.finish("waived") == "success"


def test_a_task_that_fail_fast_stopped_leads_to_the_failure_and_a_new_one_to_the_newest_code(shared):
    source = """
        with DAG("hasty", fail_fast=True):
            PythonOperator(task_id="slow", python_callable=gate, op_args=["hasty"])
            PythonOperator(task_id="broken", python_callable=lambda: 1 / 0)
        """
    shared.define("hasty", source)
    assert shared.run("hasty") == "failed"
    assert why(shared, "overruled failed", "hasty", "r", "slow").root["task_id"] == "broken"
    shared.define("hasty", source.replace("fail_fast=True", "") + '    EmptyOperator(task_id="added")')
    take(shared, why(shared, "missing", "hasty", "r", "added"), "clear_task")
    why(shared, "succeeded", "hasty", "r", "added")


def test_skips_are_traced_to_a_branch_a_short_circuit_a_rule_or_an_empty_map(shared):
    shared.define(
        "skipping",
        """
        with DAG("skipping"):
            left, right, join, cut, rescue = (
                EmptyOperator(task_id=name, trigger_rule="one_failed" if name == "rescue" else "all_success")
                for name in ("left", "right", "join", "cut", "rescue")
            )
            pick = BranchPythonOperator(task_id="pick", python_callable=lambda: ["left", "right"][: 1 + is_open("both")])
            pick >> [left, right] >> join
            guard = ShortCircuitOperator(task_id="guard", python_callable=lambda: False)
            guard >> cut
            left >> rescue
            @task
            def nothing():
                return []
            @task
            def each(n):
                pass
            each.expand(n=nothing())
        """,
        ALL,
    )
    assert shared.run("skipping") == "success"
    assert "guard short-circuited" in why(shared, "branch", "skipping", "r", "cut").text
    assert "left ended as success, and its trigger rule is one_failed" in (
        why(shared, "skipped", "skipping", "r", "rescue").text
    )
    assert "nothing to map over" in why(shared, "empty_map", "skipping", "r", "each").text
    answer = why(shared, "skipped branch", "skipping", "r", "join")
    shared.open_gate("both")
    take(shared, answer, "clear_task")
    why(shared, "succeeded", "skipping", "r", "join")


@pytest.mark.parametrize(("setting", "broken"), [("depends_on_past", "a"), ("wait_for_downstream", "b")])
def test_the_past_is_followed_into_the_earlier_run(shared, setting, broken):
    shared.define(
        setting,
        f"""
        def work(task):
            assert task.task_id != "{broken}" or is_open("{setting}"), "no rows"
        with DAG("{setting}"):
            a = PythonOperator(task_id="a", python_callable=work, {setting}=True)
            a >> PythonOperator(task_id="b", python_callable=work)
        """,
    )
    assert shared.run(setting, "before", logical_date=DAY1) == "failed"
    shared.trigger(setting, logical_date=DAY2)
    answer = why(shared, f"upstream {setting} failed", setting, "r", "b")
    assert (answer.root["dag_run_id"], answer.root["task_id"]) == ("before", broken)
    (dependency,) = shared.get(f"{path_of(setting, 'r', 'a')}/dependencies")["dependencies"]
    assert dependency["name"] == "Previous Dagrun State" and "no rows" in dependency["reason"]
    shared.open_gate(setting)
    take(shared, answer, "clear_task")
    assert shared.finish(setting) == "success"
    assert shared.get(f"{path_of(setting, 'r', 'a')}/-1/dependencies") == {"dependencies": []}


@pytest.mark.parametrize("limit", ["max_active_tasks", "max_active_tis_per_dag", "max_active_tis_per_dagrun"])
def test_each_concurrency_limit_names_the_task_that_holds_it(shared, limit):
    def source(most):
        of_dag, of_task = (f"{limit}={most}", "") if limit == "max_active_tasks" else ("", f"{limit}={most}")
        return f"""
            with DAG("{limit}", {of_dag}):
                @task({of_task})
                def t(n):
                    gate("{limit}")
                t.expand(n=[0, 1])
            """

    shared.define(limit, source(1))
    shared.trigger(limit)
    until(lambda: shared.states(limit)["t"] == "scheduled")
    answer = why(shared, f"{limit} running", limit, "r", "t", query="map_index=1")
    assert answer.root["map_index"] == 0 and limit in answer.action("edit_file")["text"]
    shared.define(limit, source(2))
    if limit != "max_active_tasks":
        succeeds(shared, "runs", "clear", limit, "r", "--yes")
    why(shared, "running", limit, "r", "t", query="map_index=1")
    shared.open_gate(limit)


def test_a_pool_that_is_too_small_full_or_reserved(shared):
    pool = "-it's $(mine)"
    shared.call("POST", "/pools", {"name": pool, "slots": 1}, status=201)
    for dag_id, slots in (("holding", 2), ("wide", 2), ("narrow", 1)):
        shared.define(dag_id, gated(dag_id, "", f"pool={pool!r}, pool_slots={slots}"))
    shared.trigger("holding")
    take(shared, why(shared, "pool_too_small", "holding", "r", "t"), "set_pool")
    why(shared, "running", "holding", "r", "t")

    shared.call("PATCH", f"/pools/{quote(pool)}", {"name": pool, "slots": 3})
    shared.trigger("wide")
    answer = why(shared, "pool_full running", "wide", "r", "t")
    assert "2 of 3 in use, held by holding/r/t" in answer.text
    assert answer.action("set_pool")["target"] == {"pool": pool, "slots": 4}

    shared.trigger("narrow")
    answer = why(shared, "pool_reserved running", "narrow", "r", "t")
    assert "a wider task of wide" in answer.text
    take(shared, answer, "set_pool")
    for dag_id in ("narrow", "wide", "holding"):
        why(shared, "running", dag_id, "r", "t")
    for dag_id in ("narrow", "wide", "holding"):
        shared.open_gate(dag_id)


def test_a_retry_delay_a_sensor_a_trigger_and_an_approval(shared):
    shared.define(
        "waiting",
        """
        import asyncio

        class Forever(BaseTrigger):
            def serialize(self):
                return f"{__name__}.Forever", {}
            async def run(self):
                await asyncio.Event().wait()
                yield

        class Deferring(BaseOperator):
            def execute(self, context):
                self.defer(trigger=Forever(), method_name="execute")

        with DAG("waiting"):
            PythonOperator(task_id="retried", python_callable=lambda ti: 1 / (ti.try_number - 1), retries=1)
            FileSensor(task_id="file", filepath="/nowhere/orders.csv")
            Deferring(task_id="deferring")
            ApprovalOperator(task_id="ship", subject="Ship it?")
        """,
        ALL,
    )
    shared.trigger("waiting")
    for task_id, kind, fact, action in [
        ("retried", "retry_delay", "Try 1 of 2 failed: ZeroDivisionError", "clear_task"),
        ("file", "sensor", "the file /nowhere/orders.csv", "mark_success"),
        ("deferring", "deferred", "its trigger Forever", "mark_success"),
        ("ship", "approval", "'Ship it?'. The options are Approve and Reject", "answer"),
    ]:
        answer = why(shared, kind, "waiting", "r", task_id)
        assert fact in answer.text
        take(shared, answer, action)
    assert shared.finish("waiting") == "success"


def test_waits_for_other_dags_are_followed_into_them(shared):
    shared.define(
        "outer",
        """
        with DAG("inner", is_paused_upon_creation=True):
            EmptyOperator(task_id="t")
        with DAG("sensed"):
            EmptyOperator(task_id="t")
        with DAG("outer"):
            TriggerDagRunOperator(task_id="call", trigger_dag_id="inner", wait_for_completion=True)
            ExternalTaskSensor(task_id="sense", external_dag_id="sensed", external_task_id="t")
            ExternalTaskSensor(task_id="typo", external_dag_id="sensd")
        """,
        ALL,
    )
    shared.trigger("outer", logical_date=DAY1)
    take(shared, why(shared, "external paused paused", "outer", "r", "call"), "unpause_dag")
    take(shared, why(shared, "external no_tick", "outer", "r", "sense"), "trigger_dag")
    answer = why(shared, "external missing", "outer", "r", "typo")
    assert "did you mean 'sensed'?" in answer.text
    take(shared, answer, "mark_success")
    assert shared.finish("outer") == "success"


def test_dags_that_wait_for_each_other_are_reported_as_a_cycle(shared):
    shared.define(
        "hen",
        """
        for name, other in (("hen", "egg"), ("egg", "hen")):
            with DAG(name):
                wait = ExternalTaskSensor(task_id="wait", external_dag_id=other, external_task_id="work")
                wait >> EmptyOperator(task_id="work")
        """,
        ALL,
    )
    for dag_id in ("hen", "egg"):
        shared.trigger(dag_id, logical_date=DAY1)
    take(shared, why(shared, "external upstream external upstream cycle", "hen", "r", "wait"), "mark_success")
    assert [shared.finish(dag_id) for dag_id in ("hen", "egg")] == ["success"] * 2


def test_a_long_chain_and_a_wide_map_get_a_short_answer(shared):
    shared.define(
        "huge",
        """
        with DAG("huge"):
            @task(pool="absent")
            def wide(n):
                pass
            chain(wide.expand(n=list(range(2000))), *(EmptyOperator(task_id=f"t{n}") for n in range(2000)))
        """,
        ALL,
    )
    shared.trigger("huge")
    answer = why(shared, "upstream upstream omitted upstream upstream pool_missing", "huge", "r", "t1999")
    assert "through 1,996 tasks" in answer.text and "t0 waits for wide[0] and 1,999 more" in answer.text


def test_the_command_prints_the_chain_and_suggests_names(shared):
    shared.define("printed", 'with DAG("printed", is_paused_upon_creation=True): EmptyOperator(task_id="t")')
    shared.trigger("printed", "-monday")
    assert succeeds(
        shared, "why", "--home", str(shared.home), "--", "printed", "-monday", "t"
    ).splitlines() == [
        "t waits for its run to start.",
        "  -> printed/-monday stays queued while its DAG is paused.",
        "  -> printed is paused, as it has is_paused_upon_creation=True.",
        "",
        "What you can do:",
        "  Unpause printed.",
        f"    slipstream dags unpause printed --home {shared.home}",
    ]
    assert json.loads(succeeds(shared, "why", "printed", "--json")) == shared.get("/dags/printed/why")
    assert refusal(shared.command("why", "prnted")).endswith("did you mean 'printed'?")
    assert refusal(shared.command("why", "printed", "monday")).endswith("did you mean '-monday'?")
    assert refusal(shared.command("why", "--", "printed", "-monday", "T")).endswith("did you mean 't'?")
    assert "not both" in refusal(shared.command("why", "printed", "r", "--date", "2024-03-01"))


def test_a_standby_answers_by_the_leaders_settings_and_tells_when_nobody_leads(server, tmp_path):
    server.write(
        "nightly.py",
        PRELUDE + NATIVE + textwrap.dedent(quick("nightly", f"{DAILY}, is_paused_upon_creation=False")),
    )
    server.start("--parallelism=1", "--use-job-schedule=false", "--grace-seconds=60").define(
        "busy", gated("busy")
    )
    for run_id in ("first", "second"):
        server.trigger("busy", run_id)
    with Server(tmp_path, server.database_url) as standby:
        standby.output = tmp_path / "standby.log"
        standby.start("--parallelism=2")
        assert "standing by" in standby.output.read_text()
        assert (
            "--parallelism 1, held by busy/first/t"
            in why(standby, "parallelism running", "busy", "second", "t").text
        )
        why(standby, "schedules_off", "nightly")

        server.sql("CREATE RULE mute AS ON INSERT TO heartbeat DO INSTEAD NOTHING")
        server.sql("UPDATE heartbeat SET at = at - interval '1 hour'")
        why(standby, "parallelism running scheduler_down", "busy", "second", "t")
        server.sql("DROP RULE mute ON heartbeat")

        server.process.send_signal(signal.SIGTERM)
        why(standby, "parallelism running scheduler_stopping", "busy", "second", "t")
        server.stop(signal.SIGKILL)
        why(standby, "running", "busy", "second", "t")
        server.open_gate("busy")
        assert standby.finish_runs("nightly", 1)
