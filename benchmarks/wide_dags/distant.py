"""A chain, in which no round trip to the database can hide behind another task."""

from airflow import DAG
from stamping import COMMON, in_line, name_and_size, python

NAME, SIZE = name_and_size(__file__)

with DAG(NAME, **COMMON):
    in_line(python, SIZE)
