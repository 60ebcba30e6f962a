"""Pools, fail_fast, and acting on the instances of mapped tasks."""

from tests.support.server import is_alive, run_path, until


def test_a_task_waits_for_its_pool_to_exist_and_the_pool_limits_it(shared):
    source = """
    with DAG("pooled"):
        [PythonOperator(task_id=f"t{n}", python_callable=gate, op_args=["pooled"], pool="warehouse", pool_slots=2) for n in range(3)]
        PythonOperator(task_id="free", python_callable=list)
    """
    assert "'warehouse', which does not exist" in str(shared.define("pooled", source)["warnings"])
    shared.trigger("pooled")
    until(lambda: shared.states("pooled")["free"] == "success")
    shared.call("POST", "/pools", {"name": "warehouse", "slots": 3}, status=201)
    shared.call("POST", "/pools", {"name": "warehouse", "slots": 3}, status=409)
    pool = until(lambda: (now := shared.get("/pools/warehouse"))["running_slots"] and now)
    assert (pool["running_slots"], pool["open_slots"], pool["scheduled_slots"]) == (2, 1, 4)
    assert shared.dag("pooled")["warnings"] == []
    shared.call("PATCH", "/pools/warehouse?update_mask=slots", {"slots": 4, "description": "left out"})
    until(lambda: shared.get("/pools/warehouse")["running_slots"] == 4)
    shared.open_gate("pooled")
    assert shared.finish("pooled") == "success"
    assert [(p["name"], p["description"]) for p in shared.get("/pools")["pools"]][1] == ("warehouse", None)
    shared.call("DELETE", "/pools/warehouse", status=204)
    shared.call("DELETE", "/pools/default_pool", status=422)


def test_a_killed_holder_frees_its_pool(shared):
    shared.call("POST", "/pools", {"name": "single", "slots": 1}, status=201)
    source = """
    with DAG("holder", default_args={"pool": "single"}):
        PythonOperator(task_id="dies", python_callable=lambda: os.kill(os.getpid(), signal.SIGKILL), priority_weight=9)
        PythonOperator(task_id="next", python_callable=list)
    """
    shared.define("holder", source)
    assert shared.run("holder") == "failed" and shared.states("holder")["next"] == "success"


def test_fail_fast_stops_the_work_and_spares_the_teardown(shared):
    source = """
    def linger():
        note(f"lingers {os.getpid()}"), gate("never")
    def fail():
        gate("fail")
        raise ValueError
    with DAG("hasty", fail_fast=True):
        create, drop = (PythonOperator(task_id=name, python_callable=list) for name in ("create", "drop"))
        work = [PythonOperator(task_id=each.__name__, python_callable=each) for each in (linger, fail)]
        create >> work >> EmptyOperator(task_id="publish") >> drop.as_teardown(setups=create)
    """
    shared.define("hasty", source)
    shared.trigger("hasty")
    (line,) = until(lambda: [line for line in shared.journal() if "lingers" in line])
    shared.open_gate("fail")
    assert shared.finish("hasty") == "failed" and not is_alive(line.split()[1])
    assert shared.states("hasty") == {
        "create": "success",
        "fail": "failed",
        "linger": "failed",
        "publish": "skipped",
        "drop": "success",
    }


def test_one_index_of_a_mapped_group_can_be_cleared_or_marked_alone(shared):
    source = """
    from slipstream import task_group
    with DAG("indexed"):
        @task
        def parse(text):
            return int(text)
        @task
        def square(number):
            return number**2
        @task_group
        def per_file(text):
            square(parse(text))
        per_file.expand(text=["1", "x", "3"])
    """
    shared.define("indexed", source)
    assert shared.run("indexed") == "failed"
    path = run_path("indexed", "r") + "/taskInstances/per_file."

    def listed(task_id):
        shared.finish("indexed")
        page = shared.get(f"{path}{task_id}/listMapped?order_by=map_index")["task_instances"]
        return [(instance["state"], instance["try_number"]) for instance in page]

    body = {
        "task_ids": [["per_file.parse", 2]],
        "include_downstream": True,
        "only_failed": False,
        "dry_run": False,
    }
    assert shared.call("POST", "/dags/indexed/clearTaskInstances", body)["total_entries"] == 2
    assert listed("square") == [("success", 1), ("upstream_failed", 0), ("success", 2)]
    shared.call("PATCH", path + "parse/1", {"new_state": "skipped"})
    assert listed("square") == [("success", 1), ("skipped", 0), ("success", 2)]
    assert shared.finish("indexed") == "success"


def test_a_trigger_is_checked_against_the_dags_params(shared):
    source = """
    from slipstream import Param
    with DAG("typed", params={"n": Param(1, type="integer", maximum=5), "name": Param(type="string")}):
        EmptyOperator(task_id="t")
    """
    shared.define("typed", source)
    for conf, field in [({"name": "a", "n": 6}, "conf.n"), ({}, "conf.name")]:
        (problem,) = shared.call("POST", "/dags/typed/dagRuns", {"conf": conf}, status=422)["detail"]
        assert problem["loc"] == ["body", field]
    assert shared.run("typed", conf={"name": "a"}) == "success"


def test_slow_callbacks_of_one_dag_delay_no_alert_of_another(shared):
    shared.define(
        "chatty",
        'with DAG("chatty", on_success_callback=lambda _: gate("chatty")): EmptyOperator(task_id="t")',
    )
    shared.define(
        "urgent",
        'with DAG("urgent", on_success_callback=lambda _: note("urgent")): EmptyOperator(task_id="t")',
    )
    for number in range(40):
        shared.run("chatty", f"r{number}")
    shared.run("urgent")
    until(lambda: "urgent" in shared.journal())
    shared.open_gate("chatty")


def test_a_map_that_shrinks_on_a_clear_leaves_no_old_value_behind(shared):
    source = """
    with DAG("shrinks"):
        items = task(lambda: [9] if is_open("shrinks") else [1, 2, 3], task_id="items")()
        first = task(lambda x: x, task_id="first", post_execute=lambda context, result: None).expand(x=items)
        task(lambda xs: list(xs), task_id="gather")(task(lambda x: x, task_id="second").expand(x=first))
    """
    shared.define("shrinks", source)
    assert shared.run("shrinks") == "success" and shared.xcom("shrinks", "gather") == [1, 2, 3]
    shared.open_gate("shrinks")
    shared.call("POST", run_path("shrinks", "r") + "/clear", {"dry_run": False})
    assert shared.finish("shrinks") == "success" and shared.xcom("shrinks", "gather") == [9]


def test_a_cancelled_run_still_tears_down_and_then_fails(shared):
    source = """
    with DAG("tidy"):
        create, drop = (PythonOperator(task_id=name, python_callable=list) for name in ("create", "drop"))
        work = PythonOperator(task_id="work", python_callable=gate, op_args=["never"])
        create >> work >> EmptyOperator(task_id="publish") >> drop.as_teardown(setups=create)
    """
    shared.define("tidy", source)
    shared.trigger("tidy")
    until(lambda: shared.states("tidy")["work"] == "running")
    shared.call("POST", run_path("tidy", "r") + "/cancel")
    assert shared.finish("tidy") == "failed" and shared.runs("tidy")[0]["reason"] == "cancelled by admin"
    assert shared.states("tidy") == {
        "create": "success",
        "work": "failed",
        "publish": "skipped",
        "drop": "success",
    }


def test_a_pattern_that_never_ends_gets_a_refusal(shared):
    source = """
    from slipstream import Param
    with DAG("slow_pattern", params={"name": Param("a", type="string", pattern="^([a-z]+_?)+$")}):
        EmptyOperator(task_id="t")
    """
    shared.define("slow_pattern", source)
    refusal = shared.call(
        "POST", "/dags/slow_pattern/dagRuns", {"conf": {"name": "a" * 60 + "!"}}, status=422
    )
    assert "took over" in str(refusal) and shared.run("slow_pattern", conf={"name": "b"}) == "success"


def test_a_question_and_a_file_wait_keep_secrets(shared):
    secret = "made-up-marker-4711"
    shared.call("POST", "/variables", {"key": "api_token", "value": secret}, status=201)
    source = """
    from slipstream import ApprovalOperator, FileSensor
    with DAG("discreet"):
        ApprovalOperator(task_id="ask", subject="Use {{ var.value.api_token }}?")
        FileSensor(task_id="file", filepath=os.environ["SCRATCH"] + "/gate-{{ var.value.api_token }}", poke_interval=0.1)
    """
    shared.define("discreet", source)
    shared.trigger("discreet")
    until(lambda: set(shared.states("discreet").values()) <= {"deferred", "up_for_reschedule"})
    assert shared.get(run_path("discreet", "r") + "/hitlDetails")["hitl_details"][0]["subject"] == "Use ***?"
    for table in ("question", "task_instance", "event"):
        assert not shared.sql(f"SELECT FROM {table} row WHERE strpos(row::text, $1) > 0", secret)
    shared.open_gate(secret)
    until(lambda: shared.states("discreet")["file"] == "success")
