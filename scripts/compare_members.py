#!/usr/bin/env python3
"""List the public members of the objects that DAG code touches, and what Slipstream does with each.

    .venv/bin/python scripts/compare_members.py [--all] AIRFLOW_VENV/bin/python...

Each attribute, method and argument is one of:

    served     it is there
    refused    using it raises an error that names it
    unchecked  an argument that a method passes on with **kwargs, where this script cannot follow it
    missing    a bare AttributeError or TypeError, or a key that the context lacks

Without --all only the missing ones are listed. If there are any, the exit status is 1.
"""

import argparse
import inspect
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib import import_module
from typing import Any

Members = dict[str, dict[str, Any]]  # by name: its arguments, each with its default where JSON can hold that
REFUSAL = "is not supported by Slipstream"
DATE = datetime(2024, 1, 1, tzinfo=UTC)

# Each class with its module in Airflow 2 and in Airflow 3, and the arguments that make an instance.
STANDARD = "providers.standard."
OPERATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "BashOperator": ("operators.bash", {"bash_command": "true"}),
    "BaseBranchOperator": ("operators.branch", {}),
    "BranchPythonOperator": ("operators.python", {"python_callable": os.getcwd}),
    "EmptyOperator": ("operators.empty", {}),
    "LatestOnlyOperator": ("operators.latest_only", {}),
    "PythonOperator": ("operators.python", {"python_callable": os.getcwd}),
    "ExternalPythonOperator": ("operators.python", {"python_callable": json.dumps, "python": sys.executable}),
    "ShortCircuitOperator": ("operators.python", {"python_callable": os.getcwd}),
    "TriggerDagRunOperator": ("operators.trigger_dagrun", {"trigger_dag_id": "other"}),
    "BashSensor": ("sensors.bash", {"bash_command": "true"}),
    "DateTimeSensor": ("sensors.date_time", {"target_time": "2024-01-01"}),
    "ExternalTaskSensor": ("sensors.external_task", {"external_dag_id": "other"}),
    "FileSensor": ("sensors.filesystem", {"filepath": "file"}),
    "PythonSensor": ("sensors.python", {"python_callable": os.getcwd}),
    "TimeDeltaSensor": ("sensors.time_delta", {"delta": timedelta(1)}),
}
CLASSES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "DAG": ("models.dag", "sdk", {"dag_id": "d", "start_date": DATE}),
    "TaskGroup": ("utils.task_group", "sdk", {"group_id": "g"}),
    "BaseOperator": ("models.baseoperator", "sdk", {"task_id": "t"}),
    "BaseSensorOperator": ("sensors.base", "sdk", {"task_id": "t"}),
    "Param": ("models.param", "sdk", {"default": 1}),
    "Variable": ("models.variable", "sdk", {"key": "k"}),
    "Connection": ("models.connection", "sdk", {"conn_id": "c", "conn_type": "http"}),
    "BaseHook": ("hooks.base", "sdk", {}),
    "BaseNotifier": ("notifications.basenotifier", "sdk", {}),
    **{
        name: (module, STANDARD + module, {"task_id": "t", **arguments})
        for name, (module, arguments) in OPERATORS.items()
    },
}
# Keys that Airflow declares, but has only in a callback, in a PythonOperator or in an alert email.
OCCASIONAL_KEYS = ("exception", "reason", "templates_dict", "try_number")
# What Airflow's objects inherit from SQLAlchemy and Pydantic.
INHERITED = ("sqlalchemy", "pydantic", "builtins", "collections", "typing")


def load(module: str, name: str) -> Any:
    return getattr(import_module(f"airflow.{module}"), name)


def make(label: str, major: int, **more: Any) -> Any:
    *modules, arguments = CLASSES[label]
    kind = load(modules[major - 2], label)
    if inspect.isabstract(kind):
        kind = type(label, (kind,), dict.fromkeys(kind.__abstractmethods__, lambda self, context: None))
    if label == "DAG":
        return kind(**arguments | more)
    with make("DAG", major):
        return kind(**arguments | more)


def authoring_objects(major: int) -> dict[str, Any]:
    """The same code makes these in Airflow and in Slipstream."""
    objects = {label: make(label, major) for label in CLASSES}
    with make("DAG", major):
        decorated = load("decorators" if major == 2 else "sdk", "task")(json.dumps)
        mapped = type(objects["BashOperator"]).partial(task_id="each").expand(bash_command=["true"])
    return objects | {
        "@task": decorated,
        "MappedOperator": mapped,
        "XComArg": objects["BaseOperator"].output,
        "ParamsDict": objects["DAG"].params,
        "macros": import_module("airflow.macros" if major == 2 else "airflow.sdk.execution_time.macros"),
    }


# In Airflow's interpreter.


def arguments_of(function: Any) -> dict[str, Any]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {
        each.name: each.default if type(each.default) in (bool, int, float, str) else None
        for each in parameters
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        and each.name not in ("self", "cls")
        and not each.name.startswith("_")
    }


def members_of(holder: Any) -> Members:
    kind = holder if inspect.isclass(holder) else type(holder)
    foreign = [base for base in kind.__mro__ if base.__module__.startswith(INHERITED)]
    members: Members = {}
    for name in {*dir(holder), *getattr(kind, "model_fields", ())}:
        if name.startswith("_") or any(name in vars(base) for base in foreign):
            continue
        found = inspect.getattr_static(holder, name, None)
        found = getattr(found, "__func__", found)
        members[name] = arguments_of(found) if inspect.isfunction(found) else {}
    return members


def describe_airflow() -> dict[str, Any]:
    version = import_module("airflow").__version__
    major = int(version[0])
    objects = authoring_objects(major)
    if major == 2:
        objects |= {"ti": load("models", "TaskInstance"), "dag_run": load("models", "DagRun")}
        keys = load("utils.context", "KNOWN_CONTEXT_KEYS")
    else:
        objects["ti"] = load("sdk.execution_time.task_runner", "RuntimeTaskInstance")
        objects["dag_run"] = load("sdk.api.datamodels._generated", "DagRun")
        keys = load("sdk", "Context").__annotations__
    described = {label: members_of(holder) for label, holder in objects.items()}
    for label in CLASSES:
        bases = reversed(type(objects[label]).__mro__[:-1])
        # An operator never reaches the constructor of LoggingMixin.
        inits = [vars(b)["__init__"] for b in bases if "__init__" in vars(b) and b.__name__ != "LoggingMixin"]
        inits = inits if hasattr(objects[label], "task_id") else inits[-1:]  # only operators pass them on
        described[label]["__init__"] = {k: v for init in inits for k, v in arguments_of(init).items()}
    described["context"] = {key: {} for key in keys if key not in OCCASIONAL_KEYS}
    return {"version": version, "objects": described}


def ask_airflow(python: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as home:
        result = os.path.join(home, "members.json")
        environment = os.environ | {"AIRFLOW_HOME": home, "SCARF_ANALYTICS": "false"}
        subprocess.run([python, __file__, "--describe", result], env=environment, check=True)
        with open(result) as file:
            described: dict[str, Any] = json.load(file)
    return described


# In Slipstream's interpreter.


def slipstream_objects(major: int) -> dict[str, Any]:
    from msgspec.structs import replace

    from slipstream import compat
    from slipstream.core.dag.dialects import Dialect

    compat.install()
    objects = authoring_objects(major)
    run = objects["BaseOperator"].dag.create_dagrun(execution_date=DATE)
    from slipstream.sdk.runtime.context import Context
    from slipstream.sdk.runtime.instances import DagRun, TaskInstance

    dag_run = DagRun(run.dag, replace(run.info, dialect=Dialect(f"airflow{major}")))
    ti = TaskInstance(objects["BaseOperator"], dag_run, run.task_instances[0].info)
    return objects | {"ti": ti, "dag_run": dag_run, "context": Context.of(dag_run, ti)}


def verdict_of(use: Callable[[], object], name: str) -> str:
    """Any other error shows that the member is there, and wants a server or a better value."""
    try:
        use()
    except Exception as error:
        if REFUSAL in str(error):
            return "refused"
        is_bare = isinstance(error, AttributeError | KeyError) or (
            isinstance(error, TypeError) and "argument" in str(error) and repr(name) in str(error)
        )
        return "missing" if is_bare else "served"
    return "served"


def judge_argument(method: Any, name: str) -> str:
    try:
        parameters = inspect.signature(method).parameters
    except (TypeError, ValueError):
        return "unchecked"
    if name in parameters:
        return "served"
    if name in getattr(method, "refused_arguments", ()):
        return "refused"
    return "unchecked" if any(each.kind is each.VAR_KEYWORD for each in parameters.values()) else "missing"


def judge(label: str, holder: Any, members: Members, major: int) -> dict[str, str]:
    verdicts = {}
    for name, arguments in members.items():
        if name == "__init__":
            for argument, default in arguments.items():
                given = {argument: CLASSES[label][2].get(argument, default)}
                verdict = verdict_of(partial(make, label, major, **given), argument)
                verdicts[f"{label}({argument}=)"] = verdict
            continue
        read = partial(holder.__getitem__ if label == "context" else partial(getattr, holder), name)
        verdict = verdicts[f"{label}.{name}"] = verdict_of(read, name)
        if verdict == "served" and arguments and callable(method := getattr(holder, name, None)):
            if getattr(method, "__name__", "") == "refuse":
                verdicts[f"{label}.{name}"] = "refused"
            else:
                verdicts |= {f"{label}.{name}({each}=)": judge_argument(method, each) for each in arguments}
    return verdicts


def compare(described: dict[str, Any]) -> dict[str, str]:
    major = int(described["version"][0])
    ours, objects = slipstream_objects(major), described["objects"]
    verdicts: dict[str, str] = {}
    for label, members in objects.items():
        if label in OPERATORS or label == "BaseSensorOperator":  # list an inherited member only once
            base = objects["BaseSensorOperator" if label.endswith("Sensor") else "BaseOperator"]
            own = {k: v for k, v in members["__init__"].items() if k not in base["__init__"]}
            members = {k: v for k, v in members.items() if base.get(k) != v} | {"__init__": own}
        verdicts |= judge(label, ours[label], members, major)
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("interpreters", nargs="*", metavar="PYTHON", help="one that has Airflow installed")
    parser.add_argument("--all", action="store_true", help="list every member")
    parser.add_argument("--describe", metavar="FILE", help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.describe:
        with open(options.describe, "w") as file:
            json.dump(describe_airflow(), file)
        return 0
    if not options.interpreters:
        parser.error("name at least one interpreter")
    versions: dict[tuple[str, str], list[str]] = defaultdict(list)
    for described in map(ask_airflow, options.interpreters):
        for member, verdict in compare(described).items():
            versions[verdict, member].append(described["version"])
    for (verdict, member), having in sorted(versions.items()):
        if options.all or verdict == "missing":
            print(f"{verdict:10}{member:70} {' '.join(having)}")
    counts = Counter(verdict for verdict, _ in versions)
    print(", ".join(f"{counts[each]} {each}" for each in ("served", "refused", "unchecked", "missing")))
    return int(counts["missing"] > 0)


if __name__ == "__main__":
    sys.exit(main())
