"""The less common members of Airflow's authoring objects work, or raise an error that names them."""

import asyncio
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from slipstream import DAG, BaseOperator, EmptyOperator, Label, PythonOperator, TaskGroup, Variable, task
from slipstream.sdk.operators.branch import SkipMixin
from slipstream.sdk.runtime import channel
from slipstream.sdk.sensors.base import BaseSensorOperator
from slipstream.sdk.unsupported import UnsupportedError


def ids(tasks):
    return sorted(each.node_id for each in tasks)


@pytest.fixture
def dag():
    """start >> [create >> use >> drop] >> report, with `create` and `drop` as the group's setup and teardown."""
    with DAG("d") as made:
        report = EmptyOperator(task_id="report", priority_weight=5)
        with TaskGroup("work") as work:
            create, use, drop = (EmptyOperator(task_id=name) for name in ("create", "use", "drop"))
            create >> use >> drop.as_teardown(setups=create)
        EmptyOperator(task_id="start") >> Label("go") >> work >> report
    return made


def test_a_task_describes_itself(dag):
    use = dag["work"]["use"]
    assert (use.label, use.priority_weight_total) == ("use", 7)
    assert not use.has_on_failure_callback
    use.on_failure_callback, use.label = print, "its own"
    assert (use.has_on_failure_callback, use.label) == (True, "its own")


def test_the_graph_can_be_walked(dag):
    assert dag["start"].get_flat_relative_ids(depth=1) == {"work.create"}
    assert ids(dag["work.use"].get_upstreams_only_setups_and_teardowns()) == ["work.create", "work.drop"]
    assert ids(dag["report"].get_upstreams_only_setups()) == []
    assert (ids(dag["work"].upstream_list), ids(dag["work"].downstream_list)) == (["start"], ["report"])
    assert [each.node_id for each in dag.task_group.topological_sort()] == ["start", "work", "report"]
    assert dag.get_edge_info("start", "work.create") == {"label": "go"}
    with pytest.raises(KeyError, match="no task or group 'absent'"):
        dag["absent"]


def test_a_subset_brings_setups_and_teardowns_and_leaves_the_dag_whole(dag):
    part = dag.partial_subset(task_ids_or_regex="use$", include_upstream=False)
    assert ids(part.tasks) == ids(part["work"]) == ["work.create", "work.drop", "work.use"]
    assert part.partial
    assert ids(part["work.use"].downstream_list) == ["work.drop"]
    assert ids(dag["work.use"].downstream_list) == ["report", "work.drop"]
    assert not dag.partial_subset(["start"], include_downstream=True).partial


def test_mapped_tasks_know_what_they_are_mapped_over():
    with DAG("d"):
        source = task(lambda: [1], task_id="source")()
        mapped = task(lambda n, fixed: n, task_id="each").partial(fixed=source).expand(n=source).operator
        task(lambda n, fixed: n, task_id="other").partial(fixed=source).expand(n=[1])
    assert list(source.operator.iter_mapped_dependants()) == [mapped]
    assert list(source.map(str).iter_references()) == [(source.operator, "return_value")]


def test_the_schedule_can_be_listed():
    start = datetime(2024, 1, 1, tzinfo=UTC)
    dag = DAG("d", schedule="@daily", start_date=start, catchup=True)
    first = dag.next_dagrun_info(None)
    assert (first.logical_date, first.run_after) == (start, start + timedelta(1))
    assert dag.next_dagrun_info(first.data_interval) == dag.next_dagrun_info(start)
    assert dag.get_run_dates(start, start + timedelta(2)) == [start + timedelta(days) for days in range(3)]


@pytest.mark.parametrize(
    ("schedule", "dialect", "kind"),
    [
        (None, "airflow2", "NullTimetable"),
        ("@once", "airflow2", "OnceTimetable"),
        ("@daily", "airflow2", "CronDataIntervalTimetable"),
        ("@daily", "airflow3", "CronTriggerTimetable"),
        (timedelta(1), "airflow2", "DeltaDataIntervalTimetable"),
    ],
)
def test_a_bare_schedule_has_airflows_timetable(schedule, dialect, kind):
    timetable = DAG("d", schedule=schedule, dialect=dialect).timetable
    assert (type(timetable).__name__, timetable.can_be_scheduled) == (kind, schedule is not None)


def test_an_ordinary_dag_loads_none_of_the_members_that_ask_the_server():
    source = """if True:
        import sys
        from slipstream import DAG, BashOperator
        with DAG("d", on_failure_callback=print) as dag:
            BashOperator(task_id="t", bash_command="echo {{ ds }}")
        dag.validate()
        assert "slipstream.sdk.models.queries" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", source], check=True)


def test_a_refused_member_is_named_and_hides_nothing():
    class Skipping(BaseSensorOperator, SkipMixin):
        pass

    plain = BaseOperator(task_id="t")
    assert not hasattr(plain, "deps")
    with pytest.raises(AttributeError, match=r"BaseOperator\.deps is not supported"):
        plain.deps  # noqa: B018
    with pytest.raises(UnsupportedError, match=r"run\(test_mode=\.\.\.\)"):
        plain.run(test_mode=True)
    plain.deps = "its own"
    assert plain.deps == "its own"
    assert Skipping(task_id="s").skip.__func__ is SkipMixin.skip


def test_a_wrapped_coroutine_function_counts_as_async():
    class Fetch:
        async def __call__(self):
            pass

    callables = [partial(asyncio.sleep, 1), Fetch(), partial(Fetch()), print, Fetch]
    found = [PythonOperator(task_id="t", python_callable=each).is_async for each in callables]
    assert found == [True, True, True, False, False]


def test_variables_can_be_listed_and_used_from_coroutines(monkeypatch):
    monkeypatch.setattr(channel, "_channel", None)

    async def use():
        await Variable.aset("team_a", [1], serialize_json=True)
        await Variable.aset("other", "x")
        return await Variable.akeys("team_"), await Variable.aget("team_a", deserialize_json=True)

    assert asyncio.run(use()) == (["team_a"], [1])
