"""Slipstream runs Apache Airflow DAG files from one small process and Postgres.

The names that a DAG file needs are exported here, and loaded when first used.
"""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    homes = import_module("slipstream.compat.name_table").EXPORTS
    if name == "__all__":
        return list(homes)
    if name not in homes:
        raise AttributeError(f"module 'slipstream' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(homes[name]), name)
    return value
