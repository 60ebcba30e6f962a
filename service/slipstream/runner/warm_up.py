"""Imported by the parent of parses, which then need not each do all things for the first time.

It describes a sample DAG a few times. That compiles patterns, fills the caches of abstract classes, and lets
the interpreter adapt its bytecode, which in a fork would cost a copy of each page that it is on.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from importlib import import_module

from slipstream.compat.evidence import shown
from slipstream.core.spec import DagSpec
from slipstream.sdk import scope
from slipstream.sdk.dag import DAG
from slipstream.sdk.decorators import task
from slipstream.sdk.describe import describe
from slipstream.sdk.operators.bash import BashOperator

FILE = "sample.py"
_ROUNDS = 10
_USUAL_MODULES = ("decorators", "models", "operators.bash", "operators.empty", "operators.python", "sdk")


def samples() -> Iterator[tuple[DAG, DagSpec]]:
    for _ in range(_ROUNDS):
        with DAG("sample", schedule="0 6 * * *", start_date=datetime(2024, 1, 1, tzinfo=UTC)) as dag:
            first = BashOperator(task_id="first", bash_command="echo {{ macros.ds_add(ds, 1) | upper }}")
            first >> task(_warm_up)()
        yield dag, describe(dag, FILE, shown([b"import airflow.sdk\nairflow.sdk.DAG()"]))
    scope.reset()


def _warm_up() -> None:
    for name in _USUAL_MODULES:
        import_module(f"airflow.{name}")
    list(samples())


_warm_up()
