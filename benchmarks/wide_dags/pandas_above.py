"""Tasks side by side that use pandas, which the file imports at its top."""

import pandas
from airflow import DAG
from stamp import stamp
from stamping import COMMON, name_and_size, python

NAME, SIZE = name_and_size(__file__)


def total(run_id):
    assert pandas.DataFrame({"price": range(100)})["price"].sum() == 4950
    stamp(run_id)


with DAG(NAME, **COMMON):
    for number in range(SIZE):
        python(f"t{number}", total)
