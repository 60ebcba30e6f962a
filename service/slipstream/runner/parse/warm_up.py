"""Warms the interpreter's caches in the fork server for parses, which imports this module.

It goes through a sample file a few times. That compiles patterns, fills the caches of abstract classes,
and lets the interpreter adapt its bytecode and index it for a profiler. A fork would copy each page for that.
"""

from importlib import import_module
from typing import Any

from slipstream.compat.dialect_inference import shown
from slipstream.runner.job.sources import Sources
from slipstream.runner.parse.purity_profiler import Purity
from slipstream.sdk import scope
from slipstream.sdk.parsing.describe import describe
from slipstream.sdk.runtime import channel

_FILE = "sample.py"
_ROUNDS = 10
_USUAL_MODULES = ("decorators", "models", "operators.bash", "operators.empty", "operators.python", "sdk")
# The sample avoids Airflow's module names. Those are resolved only once, and a real parse must see the
# imports that they lead to.
_SAMPLE = b"""
from datetime import datetime, timedelta

from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.decorators import task
from slipstream.sdk.operators.bash import BashOperator

defaults = {"retries": 1, "retry_delay": timedelta(minutes=1)}
with DAG("sample", schedule="0 6 * * *", start_date=datetime(2024, 1, 1), default_args=defaults) as dag:
    first = BashOperator(task_id="first", bash_command="echo {{ macros.ds_add(ds, 1) | upper }}")

    @task
    def step(value):
        return value

    first >> [step(first.output), step(1)] >> step(2)
"""


def _warm_up() -> None:
    for name in _USUAL_MODULES:
        import_module(f"airflow.{name}")
    sources = Sources("/nowhere", "/nowhere", channel.ask)
    for _ in range(_ROUNDS):
        names: dict[str, Any] = {"__name__": "sample", "__file__": sources.path_of(_FILE)}
        code, purity = compile(_SAMPLE, _FILE, "exec"), Purity(sources)
        purity.resume()
        exec(code, names)
        purity.conclude()
        describe(names["dag"], _FILE, shown([b"import airflow.sdk\nairflow.sdk.DAG()"]))
    scope.reset()


_warm_up()
