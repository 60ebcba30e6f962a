"""Backfills."""

import itertools
import signal

import pytest

from tests.support.server import run_path, until

_numbers = itertools.count()


class Pipeline:
    """A daily DAG of three tasks. `load` fails on the days in `bad`, and waits for a gate if `gated`."""

    def __init__(self, server, settings="", *, schedule='"@daily"', zone="UTC", bad=(), gated=False, **load):
        self.server, self.name = server, f"dag{next(_numbers)}"
        source = f"""
        import pendulum
        def step(ti, logical_date, dag_run):
            day = logical_date.in_timezone("{zone}").day
            note(f"{self.name} {{day}} {{ti.task_id}}")
            if {gated} and ti.task_id == "load":
                gate("{self.name}")
            assert not (ti.task_id == "load" and day in {bad} and ti.try_number == 1)
            return dag_run.conf
        with DAG("{self.name}", schedule={schedule}, start_date=pendulum.datetime(2024, 3, 1, tz="{zone}"), {settings}):
            load = PythonOperator(task_id="load", python_callable=step, **{load})
            PythonOperator(task_id="extract", python_callable=step) >> load
            load >> PythonOperator(task_id="report", python_callable=step)
        """
        server.define(self.name, source)

    def post(self, first, last, path="", status=200, **more):
        body = {
            "dag_id": self.name,
            "from_date": f"2024-03-{first:02}",
            "to_date": f"2024/03/{last:02}",
            **more,
        }
        return self.server.call("POST", f"/backfills{path}", body, status)

    def wait(self, backfill):
        return until(lambda: (now := self.server.get(f"/backfills/{backfill['id']}"))["completed_at"] and now)

    def fill(self, first, last, **more):
        return self.wait(self.post(first, last, **more))["progress"]

    def days(self, task_id):
        lines = map(str.split, self.server.journal())
        return [int(line[1]) for line in lines if line[0] == self.name and line[2] == task_id]

    def runs(self):
        return self.server.runs(self.name)

    def states(self):
        return [run["state"] for run in self.runs()]


def test_a_dry_run_lists_the_runs_in_the_dags_zone_and_makes_none(shared):
    dag = Pipeline(shared, schedule='"0 9 * * *"', zone="Asia/Seoul")
    listed = dag.post(2, 4, "/dry_run")["backfills"]
    assert [run["logical_date"] for run in listed] == [f"2024-03-0{day}T00:00:00Z" for day in (2, 3, 4)]
    assert listed[0]["starts_at"] == listed[0]["covers_to"] == "2024-03-03T00:00:00Z" and not dag.runs()
    dag.fill(2, 4, dag_run_conf={"full": True})
    assert [run["dag_run_id"] for run in dag.runs()] == [run["dag_run_id"] for run in listed]
    assert shared.xcom(dag.name, "report", listed[0]["dag_run_id"]) == {"full": True}


def test_a_delta_is_backfilled_on_the_grid_of_its_scheduled_runs(shared):
    listed = Pipeline(shared, schedule="timedelta(days=3)").post(2, 10, "/dry_run")["backfills"]
    assert [run["logical_date"][8:10] for run in listed] == ["04", "07", "10"]


def test_a_delta_is_backfilled_on_the_grid_of_earlier_backfills(shared):
    dag = Pipeline(shared, schedule="timedelta(hours=7)")
    made = dag.fill(1, 2)["total"]
    shared.set_paused(dag.name, False)  # with catch-up off its scheduled runs have another grid
    shared.finish_runs(dag.name, made + 1)
    assert dag.post(1, 2, "/dry_run")["left_as_they_are"] == made


def test_a_backfill_runs_tasks_outside_their_own_dates(shared):
    dag = Pipeline(shared, start_date="2025-01-01")
    dag.fill(1, 1)
    assert dag.days("load") == [1]


def test_a_backfill_that_a_failure_blocks_says_so_and_a_rerun_or_a_cancel_frees_it(shared):
    dag = Pipeline(shared, bad=(2, 12), depends_on_past=True)
    first, second = dag.post(1, 4), dag.post(11, 14)
    for backfill in (first, second):
        until(
            lambda key=backfill["id"]: "load is failed" in (shared.get(f"/backfills/{key}")["blocked"] or "")
        )
    assert "load is failed" in shared.instances(dag.name, dag.runs()[2]["dag_run_id"])["load"]["reason"]
    assert dag.fill(1, 4, reprocess_behavior="failed")["succeeded"] == 1
    shared.call("PUT", f"/backfills/{second['id']}/cancel")
    dag.wait(first), dag.wait(second)
    assert dag.states() == ["success"] * 5 + ["failed"] * 3


@pytest.mark.parametrize("has_schedule_passed", [True, False])
def test_cancelling_takes_no_tick_from_the_schedule_and_says_so_first(shared, has_schedule_passed):
    dag = Pipeline(shared, "catchup=True, end_date=pendulum.datetime(2024, 3, 3)", gated=True)
    backfill = dag.post(1, 5, max_active_runs=1, dag_run_conf={"env": "test"})
    until(lambda: dag.days("load"))
    if has_schedule_passed:
        shared.set_paused(dag.name, False)
        until(lambda: shared.dag(dag.name)["next_dagrun_run_after"] is None)
        shared.set_paused(dag.name, True)
    preview = shared.call("PUT", f"/backfills/{backfill['id']}/cancel/dry_run")
    assert (preview["will_not_start"], preview["left_to_schedule"], preview["going_on"]) == (2, 2, 1)
    assert (
        "schedule runs 2 of those dates" in shared.command("backfills", "cancel", str(backfill["id"])).stdout
    )
    shared.open_gate(dag.name)
    assert dag.wait(backfill)["left_to_schedule"] == 2 and dag.days("extract") == [1]

    shared.set_paused(dag.name, False)
    until(lambda: dag.states().count("success") == 3)
    ran = [(run["run_type"], run["conf"]) for run in dag.runs() if run["state"] == "success"]
    assert ran == [("backfill", {"env": "test"}), ("scheduled", {}), ("scheduled", {})]
    assert sorted(dag.days("extract")) == [1, 2, 3]


def test_a_cancel_does_not_stop_a_run_that_waits_for_the_past_in_the_schedules_place(shared):
    settings = "catchup=True, end_date=pendulum.datetime(2024, 3, 2)"
    dag = Pipeline(shared, settings, gated=True, depends_on_past=True)
    backfill = dag.post(1, 2)
    shared.set_paused(dag.name, False)
    until(lambda: shared.dag(dag.name)["next_dagrun_run_after"] is None and len(dag.days("extract")) == 2)
    until(lambda: shared.states(dag.name, dag.runs()[1]["dag_run_id"])["extract"] == "success")
    shared.call("PUT", f"/backfills/{backfill['id']}/cancel")
    shared.open_gate(dag.name)
    assert dag.wait(backfill)["progress"]["succeeded"] == 2


def cancel_while_waiting_for_the_past(server, settings=""):
    """The first of two runs succeeds. The second is stopped between `extract` and `load`."""
    dag = Pipeline(server, settings, gated=True, depends_on_past=True)
    backfill = dag.post(1, 2)
    until(lambda: server.states(dag.name, dag.runs()[1]["dag_run_id"])["extract"] == "success")
    server.call("PUT", f"/backfills/{backfill['id']}/cancel")
    until(lambda: dag.states()[1] == "failed")
    server.open_gate(dag.name)
    dag.wait(backfill)
    return dag


def test_a_run_that_a_cancel_stopped_as_it_waited_is_taken_up_by_the_same_backfill(shared):
    dag = cancel_while_waiting_for_the_past(shared)
    assert dag.fill(1, 2)["succeeded"] == 1
    assert (sorted(dag.days("extract")), dag.days("load")) == ([1, 2], [1, 2])


def test_a_run_that_a_cancel_stopped_as_it_waited_takes_no_tick_from_the_schedule(shared):
    dag = cancel_while_waiting_for_the_past(shared, "catchup=True, end_date=pendulum.datetime(2024, 3, 2)")
    assert shared.get(f"/dags/{dag.name}/schedule")["runs_due"] == 1
    shared.set_paused(dag.name, False)
    shared.finish_runs(dag.name, 3)
    assert dag.days("load") == [1, 2]


def test_a_run_that_a_cancel_stopped_as_it_waited_is_missing_once_it_is_pruned(shared):
    dag = cancel_while_waiting_for_the_past(shared)
    shared.set_paused(dag.name, False)  # Only the dates that the schedule has passed are pruned.
    shared.finish_runs(dag.name, 3)
    shared.command("db", "clean", "--clean-before-timestamp=2100-01-01", f"--dag-ids={dag.name}", "--yes")
    assert len(dag.runs()) == 1
    assert [run["logical_date"][:10] for run in dag.post(1, 2, "/dry_run")["backfills"]] == ["2024-03-02"]


def cancel_and_repeat(dag, last):
    """The first run stays at the gate. A second backfill, which is paused, is to take up the others."""
    first = dag.post(1, last, max_active_runs=1)
    until(lambda: dag.days("load"))
    dag.server.call("PUT", f"/backfills/{first['id']}/cancel")
    again = dag.post(2, last, max_active_runs=1, dag_run_conf={"env": "test"})
    until(lambda: dag.states()[1] == "running")
    dag.server.call("PUT", f"/backfills/{again['id']}/pause")
    return again


@pytest.mark.parametrize("then", ["unpause", "cancel"])
def test_a_date_that_a_repeated_backfill_has_yet_to_take_up_runs_once(shared, then):
    dag = Pipeline(shared, "catchup=True, end_date=pendulum.datetime(2024, 3, 4)", gated=True)
    again = cancel_and_repeat(dag, 4)
    assert shared.get(f"/dags/{dag.name}/schedule")["runs_due"] == 0
    shared.set_paused(dag.name, False)
    until(lambda: shared.dag(dag.name)["next_dagrun_run_after"] is None)
    assert shared.call("PUT", f"/backfills/{again['id']}/cancel/dry_run")["left_to_schedule"] == 2
    shared.call("PUT", f"/backfills/{again['id']}/{then}")
    shared.open_gate(dag.name)
    dag.wait(again)
    ran = [run["conf"] for run in shared.finish_runs(dag.name, 4) if run["state"] == "success"]
    assert ran[2:] == [{"env": "test"} if then == "unpause" else {}] * 2
    assert sorted(dag.days("extract")) == [1, 2, 3, 4]


def test_the_schedule_waits_for_the_past_that_a_repeated_backfill_has_yet_to_take_up(shared):
    settings = "catchup=True, end_date=pendulum.datetime(2024, 3, 4)"
    dag = Pipeline(shared, settings, gated=True, depends_on_past=True)
    again = cancel_and_repeat(dag, 3)
    shared.open_gate(dag.name)
    shared.set_paused(dag.name, False)
    until(lambda: dag.states() == ["success", "success", "failed", "running"])
    until(lambda: "still waiting" in str(shared.instances(dag.name, dag.runs()[3]["dag_run_id"])["load"]))
    shared.call("PUT", f"/backfills/{again['id']}/unpause")
    shared.finish_runs(dag.name, 4)
    assert dag.days("load") == [1, 2, 3, 4]


def test_cancelling_a_backfill_does_not_let_later_runs_past_the_failure_that_blocked_it(shared):
    dag = Pipeline(shared, bad=(1,), depends_on_past=True)
    backfill = dag.post(1, 3, max_active_runs=1)
    until(lambda: shared.get(f"/backfills/{backfill['id']}")["blocked"])
    shared.call("PUT", f"/backfills/{backfill['id']}/cancel")
    dag.wait(backfill)
    shared.set_paused(dag.name, False)
    until(lambda: len(dag.runs()) == 4)
    failed, *_, scheduled = (run["dag_run_id"] for run in dag.runs())
    load = until(lambda: (now := shared.instances(dag.name, scheduled)["load"])["reason"] and now)
    assert f"load is failed in {failed}" in load["reason"]
    dag.fill(1, 1, reprocess_behavior="failed")
    assert shared.finish(dag.name, scheduled) == "success"


def test_the_preview_of_unpausing_leaves_out_what_a_backfill_has_made(shared):
    dag = Pipeline(shared, "catchup=True, end_date=pendulum.datetime(2024, 3, 6), max_active_runs=3")
    dag.fill(1, 3)
    dag.fill(4, 4, task_ids=["load"])
    shared.trigger(dag.name, logical_date="2024-03-01")
    schedule = shared.get(f"/dags/{dag.name}/schedule")
    assert (schedule["runs_due"], schedule["runs_at_once"]) == (3, 2)
    shared.set_paused(dag.name, False)
    made = [run["dag_run_id"] for run in shared.finish_runs(dag.name, 8) if run["run_type"] == "scheduled"]
    assert made == [run["dag_run_id"] for run in schedule["next_runs"]]


def test_the_preview_of_unpausing_looks_past_a_long_backfill(shared):
    settings = "catchup=True, end_date=pendulum.datetime(2024, 3, 2, 0, 1)"
    dag = Pipeline(shared, settings, schedule="timedelta(minutes=1)", pool="no_such_pool")
    backfill = dag.post(1, 1, max_active_runs=1)
    schedule = shared.get(f"/dags/{dag.name}/schedule")
    assert (backfill["progress"]["total"], schedule["runs_due"], schedule["more_runs_due"]) == (
        1440,
        2,
        False,
    )


def test_a_conf_replaces_that_of_existing_runs_even_if_it_is_empty(shared):
    dag = Pipeline(shared)
    dag.fill(1, 1, dag_run_conf={"env": "prod"})
    run_id, again = dag.runs()[0]["dag_run_id"], {"reprocess_behavior": "completed"}
    assert dag.post(1, 2, "/dry_run", **again)["with_own_conf"] == 1
    command = ("backfill", dag.name, "--from=2024-03-01", "--to=2024-03-01", "--rerun=all")
    assert "with the conf of before" in shared.command(*command).stdout
    assert shared.xcom(dag.name, "report", run_id) == {"env": "prod"}
    assert "replaces that of 1 existing run" in shared.command(*command, "--conf={}").stdout
    assert shared.xcom(dag.name, "report", run_id) == {}


def test_one_task_can_be_backfilled_over_the_runs_that_a_cancel_gave_up(shared):
    dag = Pipeline(shared, gated=True)
    backfill = dag.post(1, 2, max_active_runs=1)
    until(lambda: dag.days("load"))
    shared.call("PUT", f"/backfills/{backfill['id']}/cancel")
    shared.open_gate(dag.name)
    dag.wait(backfill)
    assert dag.fill(2, 2, task_ids=["load"])["succeeded"] == 1
    assert (dag.days("extract"), dag.days("load")) == ([1], [1, 2])
    assert dag.fill(2, 2)["succeeded"] == 1 and dag.days("report") == [1, 2]


def test_a_backfill_of_one_task_has_its_setup_and_teardown(shared):
    source = """
    with DAG("fixed", schedule="@daily", start_date=datetime(2024, 3, 1)):
        create, work, drop, other = (EmptyOperator(task_id=name) for name in ("create", "work", "drop", "other"))
        create >> work >> drop.as_teardown(setups=create)
    """
    shared.define("fixed", source)
    order = {"dag_id": "fixed", "from_date": "2024-03-01", "to_date": "2024-03-01", "task_ids": ["work"]}
    assert shared.call("POST", "/backfills", order)["task_ids"] == ["create", "work", "drop"]


def test_a_large_backfill_is_cancelled_in_batches(shared):
    dag = Pipeline(shared, schedule="timedelta(minutes=1)", gated=True)
    backfill = dag.post(1, 3, max_active_runs=1)
    until(lambda: dag.days("load"))
    shared.call("PUT", f"/backfills/{backfill['id']}/cancel")
    shared.open_gate(dag.name)
    assert dag.wait(backfill)["progress"] == {"total": 4320, "succeeded": 1, "failed": 0, "running": 0}


def test_one_task_of_a_paused_dag_can_be_backfilled_and_the_rest_later(shared):
    dag = Pipeline(shared)
    assert dag.fill(1, 7, task_ids=["load"]) == {"total": 7, "succeeded": 7, "failed": 0, "running": 0}
    assert sorted(dag.days("load")) == [*range(1, 8)] and dag.days("extract") == dag.days("report") == []
    assert shared.dag(dag.name)["is_paused"] and {run["run_type"] for run in dag.runs()} == {"backfill"}
    assert dag.fill(1, 2)["succeeded"] == 2
    assert sorted(dag.days("report")) == [1, 2] and len(dag.runs()) == 7


def test_existing_runs_are_rerun_only_as_asked(shared):
    dag = Pipeline(shared, bad=(2,))
    assert dag.fill(1, 3) == {"total": 3, "succeeded": 2, "failed": 1, "running": 0}
    assert dag.fill(1, 4)["total"] == 1
    assert [
        run["action"] for run in dag.post(1, 5, "/dry_run", reprocess_behavior="failed")["backfills"]
    ] == [
        "rerun",
        "create",
    ]
    assert dag.fill(1, 4, reprocess_behavior="failed")["succeeded"] == 1
    assert (
        dag.fill(3, 4, reprocess_behavior="completed", task_ids=["load"], include_downstream=True)["total"]
        == 2
    )
    assert sorted(dag.days("extract")) == [1, 2, 2, 3, 4] and sorted(dag.days("report")) == [1, 2, 3, 3, 4, 4]


@pytest.mark.parametrize("backwards", [False, True])
def test_runs_go_in_the_order_asked_for_and_within_the_dags_limit(shared, backwards):
    dag = Pipeline(shared, "max_active_runs=1")
    dag.fill(1, 6, run_backwards=backwards)
    days = [int(line.split()[1]) for line in shared.journal() if line.startswith(dag.name + " ")]
    assert days == sorted([*range(1, 7)] * 3, reverse=backwards)


def test_a_paused_backfill_starts_no_run_until_it_is_resumed(shared):
    dag = Pipeline(shared, gated=True)
    backfill = dag.post(1, 4, max_active_runs=2)
    until(lambda: len(dag.days("load")) == 2)
    assert dag.post(3, 4, "/dry_run")["left_as_they_are"] == 2
    assert shared.call("PUT", f"/backfills/{backfill['id']}/pause")["is_paused"]
    shared.open_gate(dag.name)
    assert dag.fill(10, 10)["succeeded"] == 1
    until(lambda: dag.states() == ["success", "success", "queued", "queued", "success"])
    shared.call("PUT", f"/backfills/{backfill['id']}/unpause")
    assert dag.wait(backfill)["progress"]["succeeded"] == 4


def test_a_run_of_a_cancelled_backfill_completes_when_cleared_or_backfilled_again(shared):
    dag = Pipeline(shared, gated=True)
    backfill = dag.post(1, 5, max_active_runs=1)
    until(lambda: dag.days("load"))
    assert shared.call("PUT", f"/backfills/{backfill['id']}/cancel")["is_cancelled"]
    shared.open_gate(dag.name)
    dag.wait(backfill)
    assert dag.states() == ["success"] + ["failed"] * 4
    shared.call("PUT", f"/backfills/{backfill['id']}/pause", status=409)
    third = dag.runs()[2]["dag_run_id"]
    shared.call("POST", run_path(dag.name, third) + "/clear", {"dry_run": False})
    assert shared.finish(dag.name, third) == "success"
    assert dag.fill(1, 5)["succeeded"] == 3 and sorted(dag.days("report")) == [1, 2, 3, 4, 5]


def test_cancelling_a_rerun_leaves_the_runs_that_it_had_not_reached(shared):
    dag = Pipeline(shared, gated=True)
    shared.open_gate(dag.name)
    dag.fill(1, 3)
    (shared.scratch / f"gate-{dag.name}").unlink()
    backfill = dag.post(1, 3, reprocess_behavior="completed", max_active_runs=1)
    until(lambda: len(dag.days("load")) == 4)
    assert "yet to rerun" in dag.post(3, 4, status=409)["detail"]
    shared.call("PUT", f"/backfills/{backfill['id']}/cancel")
    shared.open_gate(dag.name)
    dag.wait(backfill)
    assert dag.states() == ["success"] * 3 and len(dag.days("load")) == 4


def test_the_schedule_does_not_repeat_a_backfilled_tick_unless_tasks_were_left_out(shared):
    dag = Pipeline(shared, "catchup=True, end_date=pendulum.datetime(2024, 3, 3)")
    dag.fill(1, 1)
    dag.fill(2, 2, task_ids=["load"])
    shared.set_paused(dag.name, False)
    shared.finish_runs(dag.name, 4)
    assert sorted(dag.days("report")) == [1, 2, 3]


def test_a_backfills_first_run_need_not_wait_for_the_past(shared):
    dag = Pipeline(shared, bad=(1,), depends_on_past=True)
    assert dag.fill(1, 1)["failed"] == 1
    assert dag.fill(2, 9)["succeeded"] == 8 and dag.days("load") == [*range(1, 10)]
    assert "depends on the past" in str(dag.post(10, 12, status=422, run_backwards=True))


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"from_date": "2024-03-09"}, "to_date"),
        ({"from_date": "03/01/2024"}, "from_date"),
        ({"from_date": "2999-01-01", "to_date": "2999-02-01"}, "due"),
        ({"task_ids": ["laod"]}, "laod"),
        ({"max_active_runs": 0}, "max_active_runs"),
    ],
)
def test_a_bad_request_is_refused_by_name(shared, fields, named):
    assert named in str(Pipeline(shared).post(1, 2, status=422, **fields))


def test_a_range_beyond_the_limit_is_refused(shared):
    dag = Pipeline(shared, schedule="timedelta(minutes=1)")
    assert "100,000" in str(dag.post(1, 2, status=422, from_date="1970-01-01"))


def test_live_runs_go_first_and_a_backfill_survives_a_restart(server):
    dag = Pipeline(server.start("--parallelism=1"), gated=True)
    server.define("live", 'with DAG("live"): task(note, task_id="t")("live 0 t")')
    backfill = dag.post(1, 5)
    until(lambda: dag.days("load"))
    server.trigger("live")
    until(lambda: server.states("live") == {"t": "scheduled"})
    before = len(server.journal())
    server.stop(signal.SIGKILL)
    server.start("--parallelism=1").open_gate(dag.name)
    assert dag.wait(backfill)["progress"]["succeeded"] == 5
    assert server.journal()[before] == "live 0 t" and len(server.journal()) == 16


def test_scheduled_manual_and_backfill_runs_end_alike(shared):
    source = """
    with DAG("alike", schedule="@daily", start_date=datetime(2024, 3, 1), end_date=datetime(2024, 3, 1), catchup=True):
        sources = [BashOperator(task_id=f"exit{code}", bash_command=f"exit {code}") for code in (0, 1, 99)]
        sources.append(BashOperator(task_id="again", bash_command="test {{ ti.try_number }} = 2", retries=1, retry_delay=0))
        for rule in ("all_success", "all_done", "one_failed", "none_failed", "none_skipped"):
            for source in sources:
                source >> EmptyOperator(task_id=f"{rule}-{source.task_id}", trigger_rule=rule)
    """
    shared.define("alike", source)
    shared.call("POST", "/backfills", {"dag_id": "alike", "from_date": "2024-02-01", "to_date": "2024-02-01"})
    shared.trigger("alike", logical_date="2024-03-01")
    shared.set_paused("alike", False)
    runs = shared.finish_runs("alike", 3)
    first, *others = (shared.states("alike", run["dag_run_id"]) for run in runs)
    assert {run["run_type"] for run in runs} == {"scheduled", "manual", "backfill"}
    assert others == [first, first] and len(set(first.values())) == 4
