"""Imported by the parent of a check's parses, which then need not each do all things for the first time.

It describes a sample DAG a few times. That compiles patterns, fills the caches of abstract classes, and lets
the interpreter adapt its bytecode, which in a fork would cost a copy of each page that it is on.
"""

from datetime import UTC, datetime
from importlib import import_module

from slipstream.compat.evidence import shown
from slipstream.runner.inspection import remarks_about
from slipstream.runner.inspection.places import Places
from slipstream.runner.sources import Sources
from slipstream.sdk import channel, scope
from slipstream.sdk.dag import DAG
from slipstream.sdk.decorators import task
from slipstream.sdk.describe import describe
from slipstream.sdk.operators.bash import BashOperator

_ROUNDS = 10
_USUAL_MODULES = ("decorators", "models", "operators.bash", "operators.empty", "operators.python", "sdk")


def _sample() -> DAG:
    with DAG("sample", schedule="0 6 * * *", start_date=datetime(2024, 1, 1, tzinfo=UTC)) as dag:
        first = BashOperator(task_id="first", bash_command="echo {{ macros.ds_add(ds, 1) | upper }}")
        first >> task(_sample)()
    return dag


def _warm_up() -> None:
    for name in _USUAL_MODULES:
        import_module(f"airflow.{name}")
    places = Places(Sources("/nowhere", "/nowhere", channel.ask), "sample.py")
    for _ in range(_ROUNDS):
        dag = _sample()
        spec = describe(dag, places.file, shown([b"import airflow.sdk\nairflow.sdk.DAG()"]))
        list(remarks_about(dag, spec, places))
    scope.reset()


_warm_up()
