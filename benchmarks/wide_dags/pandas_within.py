"""Tasks side by side that each import pandas themselves, as Airflow's guide advises."""

from airflow import DAG
from stamp import stamp
from stamping import COMMON, name_and_size, python

NAME, SIZE = name_and_size(__file__)


def total(run_id):
    import pandas

    assert pandas.DataFrame({"price": range(100)})["price"].sum() == 4950
    stamp(run_id)


with DAG(NAME, **COMMON):
    for number in range(SIZE):
        python(f"t{number}", total)
