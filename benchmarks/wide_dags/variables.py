"""Tasks side by side, in a file that reads five Variables at its top level."""

from airflow.sdk import DAG, Variable
from stamp import stamp
from stamping import COMMON, name_and_size, python

NAME, SIZE = name_and_size(__file__)
SETTINGS = [Variable.get(f"setting_{number}", default=None) for number in range(5)]


def check(run_id):
    assert [f"value {number}" for number in range(5)] == SETTINGS
    stamp(run_id)


with DAG(NAME, **COMMON):
    for number in range(SIZE):
        python(f"t{number}", check)
