"""Sensors, deferrals and approvals, through a real server."""

import signal
from collections import Counter
from itertools import pairwise

import pytest

from tests.support.server import is_alive, run_path, until

ALL = "from slipstream import *\n"
DATE = "2024-03-10T06:30:00Z"
WAITING = ("up_for_reschedule", "deferred")

GATED = """
import asyncio

class Gate(BaseTrigger):
    def __init__(self, name):
        self.name = name
    def serialize(self):
        return f"{__name__}.Gate", {"name": self.name}
    async def run(self):
        note(f"watching {os.getpid()}")
        while not is_open(self.name):
            await asyncio.sleep(0.01)
        yield TriggerEvent({"opened": self.name})
    async def on_kill(self):
        note("killed")
    async def cleanup(self):
        note("cleaned up")

class Deferring(BaseOperator):
    def execute(self, context):
        print("before the wait")
        context["ti"].xcom_push("early", 1)
        self.defer(trigger=Gate("own"), method_name="done", kwargs={"kept": timedelta(seconds=2)})
    def done(self, context, event, kept):
        print("after the wait")
        return [event, kept.seconds, context["ti"].xcom_pull(self.task_id, key="early")]

with DAG("deferring"):
    Deferring(task_id="t")
"""


def wait_until_waiting(server, dag_id, *task_ids):
    def waiting():
        states = server.states(dag_id)
        return all(states.get(task_id) in WAITING for task_id in task_ids or states) and states

    return until(waiting, f"{dag_id} to wait")


def tries(server, dag_id):
    return {instance["try_number"] for instance in server.instances(dag_id).values()}


def clear(server, dag_id):
    body = {"dag_run_id": "r", "dry_run": False, "only_failed": False}
    server.call("POST", f"/dags/{dag_id}/clearTaskInstances", body)


def test_waiting_sensors_leave_the_only_slot_free_and_survive_a_restart_on_the_same_try(server):
    server.start("--parallelism=1")
    server.define(
        "sensors",
        """
        with DAG("producer"):
            BashOperator(task_id="make", bash_command="touch $SCRATCH/data")
        with DAG("sensors", default_args={"poke_interval": 3600}):
            FileSensor(task_id="file", filepath=os.environ["SCRATCH"] + "/dat*", poke_interval=0.1)
            ExternalTaskSensor(task_id="task", external_dag_id="producer", external_task_id="make")
            ExternalTaskSensor(task_id="run", external_dag_id="producer", deferrable=True)
            DateTimeSensor(task_id="time", target_time="{{ macros.datetime.now() + macros.timedelta(days=2) }}")
        """,
        ALL,
    )
    server.trigger("sensors", logical_date=DATE)
    assert wait_until_waiting(server, "sensors")["run"] == "deferred"
    server.stop(signal.SIGKILL)
    server.kill_everything()
    server.start("--parallelism=1")
    assert server.run("producer", logical_date=DATE) == "success"
    expected = {"file": "success", "task": "success", "run": "success", "time": "up_for_reschedule"}
    until(lambda: server.states("sensors") == expected, "the sensors to wake")
    assert tries(server, "sensors") == {1}


def test_sensors_that_would_fill_a_pool_leave_it_to_their_producer(shared):
    shared.call("POST", "/pools", {"name": "narrow", "slots": 2}, status=201)
    shared.define(
        "crowd",
        """
        with DAG("needed"):
            BashOperator(task_id="make", bash_command="true", pool="narrow")
        with DAG("crowd", default_args={"pool": "narrow", "poke_interval": 3600}):
            for n in range(6):
                ExternalTaskSensor(task_id=f"s{n}", external_dag_id="needed", external_task_id="make")
        """,
        ALL,
    )
    shared.trigger("crowd", logical_date=DATE)
    wait_until_waiting(shared, "crowd")
    assert shared.run("needed", logical_date=DATE) == shared.finish("crowd") == "success"


def test_a_users_trigger_takes_no_slot_and_the_try_goes_on_after_a_power_cut(server):
    server.start("--parallelism=1")
    server.define("deferring", GATED, ALL)
    server.define("other", 'with DAG("other"): BashOperator(task_id="t", bash_command="true")', ALL)
    server.trigger("deferring")
    until(server.journal, "the trigger to run")
    assert server.run("other") == "success"
    assert server.states("deferring") == {"t": "deferred"}
    server.kill_everything()
    server.start("--parallelism=1")
    server.open_gate("own")
    assert server.finish("deferring") == "success"
    assert server.xcom("deferring", "t") == [{"opened": "own"}, 2, 1]
    assert tries(server, "deferring") == {1}
    log = server.log("deferring", "t")
    assert log.index("before the wait") < log.index("after the wait")


def test_clearing_a_deferred_task_stops_its_trigger_and_starts_a_new_try(server):
    server.start().define("deferring", GATED, ALL)
    server.trigger("deferring")
    watcher = int(until(server.journal, "the trigger to run")[0].split()[1])
    clear(server, "deferring")
    until(lambda: not is_alive(watcher), "the trigger to stop")
    assert {"killed", "cleaned up"} <= set(server.journal())
    server.open_gate("own")
    assert server.finish("deferring") == "success"
    assert tries(server, "deferring") == {2}


def test_clearing_a_waiting_sensor_makes_it_forget_its_target(shared):
    source = 'with DAG("forgetful"): WaitSensor(task_id="t", time_to_wait=0 if is_open("soon") else 600)'
    shared.define("forgetful", source, ALL)
    shared.trigger("forgetful")
    wait_until_waiting(shared, "forgetful")
    shared.open_gate("soon")
    clear(shared, "forgetful")
    assert shared.finish("forgetful") == "success"
    assert tries(shared, "forgetful") == {2}


@pytest.mark.parametrize(("dialect", "state"), [("airflow2", "failed"), ("airflow3", "success")])
def test_a_rescheduled_sensors_timeout_spans_its_retries_in_airflow2_until_it_is_cleared(
    shared, dialect, state
):
    dag_id = f"flaky_{dialect}"
    shared.define(
        dag_id,
        f"""
        with DAG("{dag_id}", dialect="{dialect}"):
            @task.sensor(mode="reschedule", poke_interval=0.01, timeout=3600, retries=1, retry_delay=0)
            def t(ti, task_reschedule_count):
                if task_reschedule_count and ti.try_number == 1:
                    gate("{dag_id}")
                    raise OSError
                return task_reschedule_count > 0
            t()
        """,
        ALL,
    )
    shared.trigger(dag_id)
    gone_on = "id <> log AND run = (SELECT id FROM run WHERE dag_id = $1)"
    earlier = f"UPDATE attempt SET started_at = started_at - interval '2 h' WHERE {gone_on} RETURNING id"
    until(lambda: shared.sql(earlier, dag_id), "the second poke")
    shared.open_gate(dag_id)
    assert shared.finish(dag_id) == state
    assert ("AirflowSensorTimeout" in (shared.instances(dag_id)["t"]["reason"] or "")) == (state == "failed")
    clear(shared, dag_id)
    assert shared.finish(dag_id) == "success"


def test_time_limits_end_waits(shared):
    shared.define(
        "limits",
        """
        with DAG("limits", default_args={"filepath": os.environ["SCRATCH"] + "/never"}):
            FileSensor(task_id="hard", timeout=0.3, retries=3)
            FileSensor(task_id="soft", timeout=0.3, soft_fail=True, deferrable=True)
            FileSensor(task_id="execution", execution_timeout=timedelta(seconds=1))
        """,
        ALL,
    )
    assert shared.run("limits") == "failed"
    assert shared.states("limits") == {"hard": "failed", "soft": "skipped", "execution": "failed"}
    assert tries(shared, "limits") == {1}


def test_a_task_that_waits_for_the_run_it_starts_and_resets_leaves_it_the_only_slot(server):
    server.start("--parallelism=1").define(
        "parent",
        """
        from airflow.api.common.trigger_dag import trigger_dag
        with DAG("child"):
            PythonOperator(task_id="t", python_callable=lambda dag_run: note(dag_run.run_id))
        with DAG("parent", default_args={"trigger_dag_id": "child", "trigger_run_id": "one", "wait_for_completion": True}):
            (
                TriggerDagRunOperator(task_id="first", conf='{"n": 1}', logical_date="{{ ts }}")
                >> TriggerDagRunOperator(task_id="again", reset_dag_run=True)
                >> PythonOperator(task_id="function", python_callable=lambda: trigger_dag("child", "two").run_id)
            )
        """,
        ALL,
    )
    assert server.run("parent", logical_date=DATE) == server.finish("child", "two") == "success"
    assert server.journal() == ["one", "one", "two"]
    assert server.xcom("parent", "first", key="trigger_run_id") == "one"
    assert server.xcom("parent", "first", key="trigger_logical_date_iso") == "2024-03-10T06:30:00+00:00"


@pytest.mark.parametrize(
    ("limit", "of_dag", "of_task"),
    [
        ("pool_full", "", "pool='one_load'"),
        ("max_active_tis_per_dag", "", "max_active_tis_per_dag=1"),
        ("max_active_tasks", "max_active_tasks=1", ""),
        ("max_active_tis_per_dagrun", "dialect='airflow3'", "max_active_tis_per_dagrun=1, deferrable=True"),
    ],
)
def test_a_limit_on_a_waiting_task_bounds_the_runs_that_it_triggers(shared, limit, of_dag, of_task):
    parent, child = f"under_{limit}", f"child_{limit}"
    if "pool" in of_task:
        shared.call("POST", "/pools", {"name": "one_load", "slots": 1}, status=201)
    shared.define(
        parent,
        f"""
        with DAG("{child}"):
            PythonOperator(task_id="t", python_callable=lambda: gate("{child}"))
        with DAG("{parent}", {of_dag}):
            TriggerDagRunOperator.partial(
                task_id="t", trigger_dag_id="{child}", wait_for_completion=True, {of_task}
            ).expand(trigger_run_id=["a", "b", "c"])
        """,
        ALL,
    )
    shared.trigger(parent)
    instances = f"{run_path(parent, 'r')}/taskInstances"
    until(lambda: shared.get(f"{instances}?state=deferred")["total_entries"], "the first to wait")
    steps = shared.get(f"{instances}/t/why?map_index=2")["steps"]
    assert [(step["kind"], step["map_index"]) for step in steps[:2]] == [(limit, 2), ("external", 0)]
    if "pool" in of_task:
        assert shared.get("/pools/one_load")["open_slots"] == 0
    shared.open_gate(child)
    assert shared.finish(parent) == "success"
    runs = sorted(shared.runs(child), key=lambda run: run["dag_run_id"])
    assert len(runs) == 3 and all(one["end_date"] < later["start_date"] for one, later in pairwise(runs))


def test_a_retry_that_waits_for_the_same_run_again_is_woken(shared):
    shared.define(
        "twice",
        """
        def stumble(context, result):
            assert context["ti"].try_number > 1
        with DAG("twice_child"):
            PythonOperator(task_id="t", python_callable=lambda ti: gate(f"twice{ti.try_number}"))
        with DAG("twice"):
            TriggerDagRunOperator(
                task_id="t", trigger_dag_id="twice_child", trigger_run_id="same", reset_dag_run=True,
                wait_for_completion=True, post_execute=stumble, retries=1, retry_delay=0,
            )
        """,
        ALL,
    )
    shared.trigger("twice")
    for number in (1, 2):
        until(lambda number=number: tries(shared, "twice") == {number}, f"try {number}")
        wait_until_waiting(shared, "twice")
        shared.open_gate(f"twice{number}")
    assert shared.finish("twice") == "success"


def test_a_durable_trigger_rejoins_its_run_on_a_retry_and_after_a_clear(shared):
    source = """
        def stumble(context, result):
            assert context["ti"].try_number > 1
        with DAG("NAME_child"):
            PythonOperator(task_id="t", python_callable=lambda dag_run: 1 / dag_run.conf.get("n", 1))
        usual = {"trigger_dag_id": "NAME_child", "retries": 1, "retry_delay": timedelta(0)}
        with DAG("NAME", default_args=usual):
            TriggerDagRunOperator(task_id="usual", conf={"by": "usual"}, post_execute=stumble)
    """
    more = """
            TriggerDagRunOperator(task_id="off", conf={"by": "off"}, post_execute=stumble, durable=False)
            TriggerDagRunOperator(task_id="fails", conf={"by": "fails", "n": 0}, wait_for_completion=True)
            TriggerDagRunOperator(
                task_id="waits", conf={"by": "waits"}, wait_for_completion=True, post_execute=stumble,
                trigger_run_id="fixed",
            )
            TriggerDagRunOperator(
                task_id="resets", conf={"by": "resets"}, wait_for_completion=True, post_execute=stumble,
                trigger_run_id="reset", reset_dag_run=True,
            )
            TriggerDagRunOperator.partial(task_id="each", post_execute=stumble).expand(conf=[{"by": 0}, {"by": 1}])
    """
    operators = "from slipstream import PythonOperator, TriggerDagRunOperator\n"
    shared.define(
        "two",
        source.replace("NAME", "two"),
        operators + "from airflow.models import DAG\nfrom airflow.utils.dates import days_ago\n",
    )
    shared.define(
        "three", (source + more).replace("NAME", "three"), operators + "from airflow.sdk import DAG\n"
    )

    def started_by(dag_id):
        return Counter(run["conf"]["by"] for run in shared.runs(f"{dag_id}_child"))

    assert (shared.run("two"), shared.run("three")) == ("success", "failed")
    assert started_by("two") == {"usual": 2}
    once = {"usual": 1, "waits": 1, "resets": 1, 0: 1, 1: 1}
    assert started_by("three") == once | {"off": 2, "fails": 2}
    assert tries(shared, "three") == {2}
    assert [name for name, state in shared.states("three").items() if state != "success"] == ["fails"]
    assert (shared.tries("three_child", "fixed"), shared.tries("three_child", "reset")) == (
        {"t": 1},
        {"t": 2},
    )
    rejoined = shared.xcom("three", "usual", key="trigger_run_id")
    assert shared.get(run_path("three_child", rejoined))["conf"] == {"by": "usual"}

    clear(shared, "three")
    assert shared.finish("three") == "failed"
    assert started_by("three") == once | {"off": 3, "fails": 4}


@pytest.mark.parametrize("options", ["", "skip_when_already_exists=True", "reset_dag_run=True"])
def test_tasks_that_trigger_in_the_same_microsecond_each_get_a_run(shared, options):
    name = f"same_{options.partition('=')[0]}"
    source = f"""
        from slipstream.sdk.runtime import waiting
        def freeze_once(context, real=waiting.now):
            moments = [datetime.fromisoformat("{DATE}")]
            waiting.now = lambda: moments.pop() if moments else real()
        with DAG("{name}_child"):
            EmptyOperator(task_id="t")
        with DAG("{name}"):
            for n in range(3):
                TriggerDagRunOperator(
                    task_id=f"t{{n}}", trigger_dag_id="{name}_child", conf={{"n": n}}, pre_execute=freeze_once, {options}
                )
    """
    shared.define(name, source, ALL)
    assert shared.run(name) == "success"
    assert sorted(run["conf"]["n"] for run in shared.runs(f"{name}_child")) == [0, 1, 2]


def test_a_paused_dag_is_refused_or_awaited_as_the_task_says(shared):
    shared.define(
        "starter",
        """
        with DAG("asleep", is_paused_upon_creation=True):
            EmptyOperator(task_id="t")
        with DAG("starter", default_args={"trigger_dag_id": "asleep", "trigger_run_id": "held"}):
            TriggerDagRunOperator(task_id="refuses", fail_when_dag_is_paused=True)
            TriggerDagRunOperator(task_id="waits", wait_for_completion=True)
        """,
        ALL,
    )
    shared.trigger("starter")
    until(
        lambda: shared.states("starter") == {"refuses": "failed", "waits": "deferred"},
        "the refusal and the wait",
    )
    shared.set_paused("asleep", False)
    assert shared.finish("starter") == "failed"
    assert "is paused" in shared.log("starter", "refuses")
    assert shared.states("starter") == {"refuses": "failed", "waits": "success"}


def test_a_person_approves_and_rejects_through_the_api(shared):
    shared.define(
        "release",
        """
        with DAG("release"):
            form = {"ticket": Param("", type="string")}
            ApprovalOperator(task_id="ship", subject="Ship {{ run_id }}?", params=form) >> EmptyOperator(task_id="a")
            ApprovalOperator(task_id="drop", subject="Drop the tables?") >> EmptyOperator(task_id="b")
        """,
        ALL,
    )
    shared.trigger("release")
    wait_until_waiting(shared, "release", "ship", "drop")
    ship, drop = (
        f"{run_path('release', 'r')}/taskInstances/{name}/-1/hitlDetails" for name in ("ship", "drop")
    )
    assert shared.get(ship)["subject"] == "Ship r?"
    shared.call("PATCH", ship, {"chosen_options": ["Approve"], "params_input": {"ticket": "T-1"}})
    shared.call("PATCH", drop, {"chosen_options": ["Reject"]})
    assert shared.finish("release") == "success"
    assert shared.states("release") == {"ship": "success", "a": "success", "drop": "success", "b": "skipped"}
    answer = shared.xcom("release", "ship")
    assert (answer["params_input"], answer["responded_by_user"]["name"]) == ({"ticket": "T-1"}, "admin")


def test_a_function_in_a_virtualenv_prints_to_the_log_and_imports_local_modules(shared):
    shared.write("beside.py", "GREETING = 'hello'")
    shared.define(
        "isolated",
        """
        with DAG("isolated"):
            @task.virtualenv(system_site_packages=False)
            def t():
                import beside
                print("from the environment")
                return beside.GREETING
            t()
        """,
        ALL,
    )
    assert shared.run("isolated") == "success"
    assert shared.xcom("isolated", "t") == "hello"
    assert "from the environment" in shared.log("isolated", "t")
