"""`dag.test()`, `dag.cli()` and `task.run()`: running a DAG from Python, with no server."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

from slipstream.common.errors import SlipstreamError
from slipstream.core.settings import TEST_MODE_VARIABLE
from slipstream.core.states import TaskState
from slipstream.protocol.local_runs import Kind, Request, Secret, secrets_in
from slipstream.sdk.authoring.checks import suggestion
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.basics import NOTSET
from slipstream.sdk.dates import aware, in_utc
from slipstream.sdk.exceptions import AirflowException
from slipstream.sdk.local_run.in_process_tasks import LocalRunHost
from slipstream.sdk.runtime import channel
from slipstream.sdk.runtime.instances import DagRun
from slipstream.sdk.runtime.offline_channel import Offline
from slipstream.sdk.unsupported import UnsupportedError

_IN_BOTH = "run_conf", "conn_file_path", "variable_file_path", "use_executor", "mark_success_pattern"
_AIRFLOW2_ORDER = "first", *_IN_BOTH, "session"
_AIRFLOW3_ORDER = "run_after", "logical_date", *_IN_BOTH
_KEYWORDS = {"execution_date", "session", *_AIRFLOW3_ORDER}


def outside_a_run(what: str) -> Offline:
    offline = channel.current()
    if type(offline) is not Offline:
        error = UnsupportedError(f"{what} in a file or a task that is being run")
        error.add_note('it belongs in a test, or under `if __name__ == "__main__":`')
        raise error
    return offline


def test(dag: DAG, *positional: Any, **named: Any) -> DagRun:
    given = _bound(positional, named)
    offline = outside_a_run("dag.test()")
    hosted, date = not given.get("use_executor"), given.get("logical_date", NOTSET)
    if not (hosted or os.path.isfile(dag.fileloc)):
        raise AirflowException("use_executor=True needs a DAG that a file defines")
    secrets = (
        *_secrets_of(offline),
        *_read("variable", given.get("variable_file_path")),
        *_read("connection", given.get("conn_file_path")),
    )
    request = Request(
        file=os.path.abspath(dag.fileloc),
        dag_id=dag.dag_id,
        hosted=hosted,
        import_path=tuple(map(str, sys.path)),
        settings=secrets,
        conf=conf_text(given.get("run_conf")),
        logical_date=utc("the logical date", given.get("execution_date") or date),
        undated=date is None,
        run_after=utc("run_after", given.get("run_after")),
        first_argument=utc("the date", given.get("first")),
        mark_success=_pattern_text(given.get("mark_success_pattern")),
    )
    report = LocalRunHost(dag).run(request, {})
    offline.forget(dag.dag_id, report.account.run.run_id)
    offline.remember(report)
    return DagRun(dag, report.account.run)


def run_task(task: BaseOperator, start: datetime | None, end: datetime | None, *, mark_success: bool) -> None:
    """Raises what the task raised."""
    date = utc("start_date", start or task._sdk_start_utc)
    if end is None or utc("end_date", end) != date:
        raise UnsupportedError("task.run() with an end_date other than its start_date")
    _, error = run_alone(task, mark_success=mark_success, test_mode=False, logical_date=date)
    if error:
        raise error


def run_alone(
    task: BaseOperator, *, mark_success: bool, test_mode: bool, **of_run: Any
) -> tuple[str, BaseException | None]:
    """Run one try of a task, and return its state and error.

    It can read the XComs of the run's other tasks that were run alone before it.
    """
    offline = outside_a_run("running a task alone")
    request = Request(
        file=os.path.abspath(task.dag.fileloc),
        dag_id=task.dag_id,
        hosted=True,
        settings=_secrets_of(offline),
        only_task=task.task_id,
        mark_success=".*" if mark_success else None,
        **of_run,
    )
    host = LocalRunHost(task.dag, earlier=offline)
    report = host.run(request, {TEST_MODE_VARIABLE: str(test_mode)})
    offline.remember(report)
    for failure in report.account.failures:
        return TaskState.FAILED, host.last_error or AirflowException(failure.error)
    return report.account.instances[-1].row.state or TaskState.SKIPPED, None


def cli(dag: DAG) -> NoReturn:
    """`my_dag.py GROUP VERB ...` is `slipstream GROUP VERB DAG ...`."""
    outside_a_run("dag.cli()")
    words, rest = sys.argv[1:3], sys.argv[3:]
    if len(words) < 2 or words[0] not in ("dags", "tasks"):
        sys.exit(f"usage: {sys.argv[0]} dags test [DATE] | tasks test TASK [DATE] | dags|tasks COMMAND ...")
    file = ["--dagfile-path", sys.argv[0]] if words[1] == "test" else []
    sys.exit(subprocess.call([sys.executable, "-P", "-m", "slipstream", *words, dag.dag_id, *rest, *file]))


def _bound(positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """Name the arguments of `dag.test()`. The second is the conf in Airflow 2, and a date in Airflow 3."""
    for name in named.keys() - _KEYWORDS:
        raise TypeError(f"dag.test() takes no argument {name!r}{suggestion(name, _KEYWORDS)}")
    is_airflow3 = any(isinstance(each, datetime) for each in positional[1:2]) or any(
        isinstance(each, Mapping) for each in positional[2:3]
    )
    order = _AIRFLOW3_ORDER if is_airflow3 else _AIRFLOW2_ORDER
    if len(positional) > len(order):
        raise TypeError(f"dag.test() takes at most {len(order)} positional arguments")
    given = dict(zip(order, positional, strict=False))
    for name in given.keys() & named.keys():
        raise TypeError(f"dag.test() got two values for {name!r}")
    given |= named
    if given.get("execution_date") and given.get("logical_date"):
        raise TypeError("dag.test() takes execution_date or logical_date, which mean the same, but not both")
    return given


def _secrets_of(offline: Offline) -> tuple[Secret, ...]:
    """The variables and connections stored in memory, without those that the environment overrides."""
    stored = (Secret(kind, key, text) for (kind, key), text in offline.secrets.items())
    return tuple(secret for secret in stored if secret.overriding_variable not in os.environ)


def _read(kind: Kind, path: str | os.PathLike[str] | None) -> list[Secret]:
    if not path:
        return []
    with open(path, "rb") as file:
        try:
            return list(secrets_in(kind, os.fspath(path), file.read()))
        except SlipstreamError as error:
            raise AirflowException(str(error)) from None


def utc(name: str, given: Any) -> datetime | None:
    return None if given is None or given is NOTSET else in_utc(aware(given, name))


def conf_text(conf: Any) -> str:
    if not isinstance(conf, Mapping | None):
        raise TypeError(f"the conf must be a dict, not {conf!r:.100}")
    try:
        return json.dumps(dict(conf or {}), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the conf must be valid as JSON: {error}") from None


def _pattern_text(pattern: str | re.Pattern[str] | None) -> str | None:
    if not isinstance(pattern, re.Pattern):
        return pattern
    letters = {"a": re.ASCII, "i": re.IGNORECASE, "x": re.VERBOSE}
    flags = "".join(letter for letter, flag in letters.items() if pattern.flags & flag)
    return f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
