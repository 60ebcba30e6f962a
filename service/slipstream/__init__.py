"""Slipstream runs Apache Airflow DAG files from one small process and Postgres.

The names that a DAG file needs are exported here, and loaded when first used.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "context": "Context get_current_context",
    "dag": "DAG",
    "decorators": "dag task",
    "exceptions": "AirflowException AirflowFailException AirflowSkipException AirflowTaskTimeout",
    "instances": "DagRun TaskInstance",
    "operator": "BaseOperator",
    "operators.bash": "BashOperator",
    "operators.empty": "EmptyOperator",
    "operators.latest_only": "LatestOnlyOperator",
    "operators.python": "PythonOperator",
    "params": "Param ParamsDict",
    "states": "DagRunState DagRunType State TaskInstanceState TriggerRule WeightRule",
    "templating": "literal",
    "timetables": "CronDataIntervalTimetable CronTriggerTimetable DagRunInfo DataInterval"
    " DeltaDataIntervalTimetable DeltaTriggerTimetable EventsTimetable MultipleCronTriggerTimetable"
    " TimeRestriction Timetable",
    "wiring": "EdgeModifier Label chain chain_linear cross_downstream",
    "xcom_arg": "XComArg",
}
HOMES = {name: f"slipstream.sdk.{module}" for module, names in _EXPORTS.items() for name in names.split()}

__all__ = list(HOMES)


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module 'slipstream' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(HOMES[name]), name)
    return value
