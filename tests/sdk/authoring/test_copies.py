"""What a DAG, a group and a task copy of their arguments, and copies of a running operator."""

import copy
import pickle
import threading
from functools import partial

import pytest

from slipstream import DAG, BashOperator, EmptyOperator, TaskGroup, task


@pytest.mark.parametrize(
    ("imports", "options", "first"),
    [
        ("airflow", "", "orders"),
        ("airflow.sdk", "", "users"),
        ("airflow", "dialect='airflow3'", "users"),
        ("airflow.sdk", "dialect='airflow2'", "orders"),
    ],
)
def test_only_airflow3_shares_what_is_inside_a_dags_default_args(rig, imports, options, first):
    dags = rig.load(f"""
        from {imports} import DAG
        from airflow.operators.bash import BashOperator

        shared = {{"env": {{}}}}
        def make(table):
            shared["env"]["TABLE"] = table
            with DAG(table, schedule=None, default_args=shared, {options}):
                BashOperator(task_id="t", bash_command="true")
        make("orders"), make("users")
    """)
    assert [dag.get_task("t").env["TABLE"] for dag in dags] == [first, "users"]


def test_a_group_copies_its_default_args_but_not_outputs_or_what_cannot_be_copied():
    with DAG("d", dialect="airflow3"):
        first, lock = EmptyOperator(task_id="first"), threading.Lock()
        shared = {"env": {"A": "1", "B": first.output}, "resources": [lock]}
        with TaskGroup("g", default_args=shared):
            second = BashOperator(task_id="second", bash_command="true")
    shared["env"]["A"] = "2"
    assert second.env["A"] == "1"
    assert second.resources == [lock]
    assert second.upstream_list == [first]


def test_a_task_keeps_its_dags_params_as_they_were_when_it_was_made(rig):
    tables = ["a"]
    with DAG("d", params={"tables": tables, "size": 1}) as dag:
        one, two = (task(lambda params: params["tables"], task_id=name)().operator for name in ("one", "two"))
        tables.append("b")
        task(lambda params: params["tables"], task_id="three")()
    one.params["tables"].append("own")
    one.params.get_param("size").value = 2
    assert rig.results(dag) == {"one": ["a", "own"], "two": ["a"], "three": ["a", "b"]}
    assert (dag.params["tables"], dag.params["size"], two.params["size"]) == (["a", "b"], 1, 1)


def test_assigning_an_output_to_a_template_field_draws_the_edge_at_once():
    with DAG("d") as dag:
        first, second, third = (BashOperator(task_id=name, bash_command="true") for name in "abc")
        second.env = {"A": [first.output]}
        third.note = first.output
        third.prepare_for_execution().bash_command = first.output
    assert (second.upstream_task_ids, third.upstream_task_ids) == ({"a"}, set())
    assert dag.leaves == [second, third]


def test_a_subclass_sees_the_attributes_that_the_base_class_sets():
    class Watched(EmptyOperator):
        def __setattr__(self, name, value):
            super().__setattr__(name, value.upper() if name == "queue" else value)

    assert Watched(task_id="t", queue="small").queue == "SMALL"


@pytest.mark.parametrize("dialect", ["airflow2", "airflow3"])
@pytest.mark.parametrize(
    "how", ["copy.copy(self)", "copy.deepcopy(self)", "pickle.loads(pickle.dumps(self))"]
)
def test_a_running_operator_can_be_copied(rig, how, dialect):
    [dag] = rig.load(f"""
        import copy, pickle
        from airflow import DAG
        from airflow.models import BaseOperator

        class Convert(BaseOperator):
            template_fields = ("folder",)

            def __init__(self, folder, **kwargs):
                super().__init__(**kwargs)
                self.folder = folder

            def execute(self, context):
                self.bound_log = self.log.bind(step=1)
                clone = {how}
                clone.render_template_fields(context)
                return [clone.folder, clone.params["size"], clone.dag_id, clone is self]

        with DAG("d", schedule=None, params={{"size": 1}}):
            Convert(task_id="t", folder="{{{{ ds }}}}/{{{{ dag_run.conf.name }}}}")
    """)
    result = rig.result(dag, "t", dialect=dialect, conf={"name": "{{ 6 * 7 }}"})
    assert result == ["2024-03-10/{{ 6 * 7 }}", 1, "d", False]


class Client:
    def __init__(self):
        self.lock = threading.Lock()


class WithClient(EmptyOperator):
    shallow_copy_attrs = ("client",)


def test_a_deep_copy_shares_only_the_inside_of_shallow_attributes():
    with DAG("d", user_defined_macros={"pickle": pickle}, params={"a": 1}):
        original = WithClient(task_id="t")
    original.client, original.rows = Client(), [[1]]
    clone = copy.deepcopy(original)
    clone.rows[0].append(2)
    clone.params["a"] = 2
    assert (original.rows, original.params["a"]) == ([[1]], 1)
    assert clone.client.lock is original.client.lock
    assert clone.dag.get_task("t") is clone


def test_the_end_of_a_long_chain_of_outputs_can_be_copied():
    with DAG("d"):
        value = None
        for _ in range(300):
            value = task(print)(value)
    assert len(copy.deepcopy(value.operator).get_flat_relatives(upstream=True)) == 299


def test_a_factory_finds_and_opens_the_current_dag_and_group(rig):
    [dag] = rig.load("""
        from airflow.models.dag import DAG, DagContext
        from airflow.operators.empty import EmptyOperator
        from airflow.sdk.definitions._internal import contextmanager
        from airflow.utils.task_group import TaskGroup, TaskGroupContext

        assert DagContext.get_current_dag() is None and TaskGroupContext.get_current_task_group(None) is None
        DagContext.push_context_managed_dag(DAG("d", schedule=None))
        assert TaskGroupContext.get_current_task_group(None) is DagContext.get_current_dag().task_group
        with TaskGroup("g") as group:
            assert contextmanager.TaskGroupContext.get_current() is group
        TaskGroupContext.push_context_managed_task_group(group)
        EmptyOperator(task_id="a")
        TaskGroupContext.pop_context_managed_task_group()
        EmptyOperator(task_id="b")
        assert contextmanager.DagContext.pop().dag_id == "d"
    """)
    assert dag.task_ids == ["g.a", "b"]


@pytest.mark.parametrize("holding", ["{output}", "OrderedDict(a=output)", "Part(output)"])
def test_an_output_in_default_args_keeps_its_task_whatever_holds_it(rig, holding):
    [dag] = rig.load(f"""
        from collections import OrderedDict
        from slipstream import DAG, PythonOperator, TaskGroup

        class Part:
            template_fields = ("value",)

            def __init__(self, value):
                self.value = value

        with DAG("d"):
            output = PythonOperator(task_id="first", python_callable=lambda: 1).output
            with TaskGroup("g", default_args={{"op_args": [{holding}]}}):
                PythonOperator(task_id="second", python_callable=print)
    """)
    assert dag.get_task("g.second").upstream_task_ids == {"first"}


def test_a_sentinel_and_a_function_bound_to_the_dag_are_not_copied():
    sentinel = object()
    with DAG("d", default_args={"mode": sentinel}) as dag:
        group = TaskGroup("g", default_args={"on_failure_callback": partial(print, dag)})
    assert dag.default_args["mode"] is sentinel
    assert group.default_args["on_failure_callback"].args[0] is dag
