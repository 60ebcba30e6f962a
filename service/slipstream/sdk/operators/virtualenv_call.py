"""Calls a task's function in another Python, by starting `virtualenv_guest` there."""

import ast
import inspect
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

from slipstream.sdk.configuration import conf
from slipstream.sdk.dates import in_utc
from slipstream.sdk.exceptions import AirflowException
from slipstream.sdk.runtime import channel
from slipstream.sdk.runtime.context import PENDULUM_KEYS

if TYPE_CHECKING:
    from slipstream.sdk.operators.virtualenv import _BasePythonVirtualenvOperator

_GUEST = Path(__file__).with_name("virtualenv_guest.py")
_PROTOCOL = 4  # every Python 3 in use reads it


def call(task: "_BasePythonVirtualenvOperator", python: str) -> tuple[int, str, Any]:
    """The exit code, a description of the exception if there was one, and the return value."""
    serializer = import_module(task.serializer)
    source, file = _source(task.python_callable)
    # The other Python may have another pendulum or none, so it makes its own dates from plain ones.
    dates = {
        name: in_utc(value)
        for name, value in task.op_kwargs.items()
        if name in PENDULUM_KEYS and isinstance(value, datetime) and value.tzinfo
    }
    # Otherwise dill stores a function's globals as the name of the DAG's module, which is not found there.
    options = {"recurse": True} if task.serializer == "dill" else {}
    try:
        arguments = serializer.dumps((list(task.op_args), {**task.op_kwargs, **dates}), _PROTOCOL, **options)
    except Exception as error:
        raise AirflowException(f"{task.serializer} cannot store the function's arguments: {error}") from None
    ours, theirs = Pipe()
    request = {
        "source": source,
        "file": file,
        "name": task.python_callable.__code__.co_name,
        "serializer": task.serializer,
        "protocol": _PROTOCOL,
        "arguments": arguments,
        "dates": list(dates),
        "string_args": [str(each).strip() for each in task.string_args],
        "folder": conf.get("core", "dags_folder", fallback=task.dag.folder),
        "channel": theirs.fileno() if task.expect_airflow else None,
    }
    Thread(target=_answer, args=(ours,), daemon=True).start()
    with theirs, tempfile.TemporaryDirectory(prefix="slipstream-call-") as name:
        folder = Path(name)
        (folder / "request").write_bytes(pickle.dumps(request, _PROTOCOL))
        # The script runs from a copy, because the modules beside it would hide standard ones of the same
        # name.
        (folder / "call.py").write_bytes(_GUEST.read_bytes())
        sys.stdout.flush()
        code = subprocess.run(
            [python, "-u", folder / "call.py"],
            env={**(os.environ if task.inherit_env else {}), **(task.env_vars or {})},
            pass_fds=[theirs.fileno()],
        ).returncode
        problem, result = folder / "error", folder / "result"
        if code or not result.exists():
            return code, problem.read_text("utf-8") if problem.exists() else "", None
        try:
            return code, "", serializer.loads(result.read_bytes())
        except Exception as error:
            raise AirflowException(
                f"the return value cannot be read outside its environment: {error}"
            ) from None


def _source(function: Callable[..., Any]) -> tuple[str, str]:
    """The function's source without decorators, padded to keep its line numbers, and the path of its file."""
    if hasattr(function, "__wrapped__"):
        raise AirflowException(
            f"{function.__name__} has a decorator of its own, which another Python cannot apply"
        )
    lines, first = inspect.getsourcelines(function)
    opening = "if True:\n" if lines[0][0].isspace() else ""
    nodes = ast.walk(ast.parse(opening + "".join(lines)))
    definition = next(node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    skipped = definition.lineno - 1 - bool(opening)
    padding = "\n" * (first - 1 + skipped - bool(opening))
    return opening + padding + "".join(lines[skipped:]), function.__code__.co_filename


def _answer(guest: Connection) -> None:
    """Forward the other Python's calls to the server, so that it can read variables and connections."""
    with guest, suppress(EOFError, OSError):
        while True:
            guest.send(channel.current().call(guest.recv()))
