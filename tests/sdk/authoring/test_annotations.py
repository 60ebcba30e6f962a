"""From Python 3.14, a DAG file's annotations may name what it imports only for a type checker."""

import sys

import pytest

pytestmark = pytest.mark.skipif(
    sys.version_info < (3, 14), reason="older Pythons evaluate annotations at once"
)

DAGS = """
from functools import partial
from typing import TYPE_CHECKING
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import BaseOperator, dag, task, task_group

if TYPE_CHECKING:
    from elsewhere import Frame, Instance

class Own(BaseOperator):
    def __init__(self, frame: Frame = None, **kwargs) -> None:
        super().__init__(**kwargs)

    def execute(self, context: Frame) -> Frame:
        return "own"

def plain(number: Frame, ti: Instance) -> Frame:
    return [number, ti.task_id]

@dag(schedule=None)
def d(size: Frame = 2):
    @task
    def split(size: Frame) -> dict[str, Frame]:
        return {"size": size}

    @task_group
    def group(size: Frame) -> Frame:
        task(plain, task_id="inner")(size)

    group(split(size)["size"])
    PythonOperator(task_id="classic", python_callable=partial(plain, 1))
    task(partial(plain, 3), task_id="partial")()
    Own(task_id="own")

d()
"""


def test_names_that_were_never_imported_do_no_harm(rig):
    (dag,) = rig.load(DAGS)
    assert rig.result(dag, "split") == {"size": 2}
    assert rig.result(dag, "group.inner") == [2, "group.inner"]
    assert rig.result(dag, "classic") == [1, "classic"]
    assert rig.result(dag, "partial") == [3, "partial"]
    assert rig.result(dag, "own") == "own"
