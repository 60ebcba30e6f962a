"""The script that calls a task's function in another Python, from 3.7 on. It needs nothing installed."""

from __future__ import annotations
import __future__

import os
import pickle
import sys
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any


class ProxyChannel:
    """A channel whose calls go through the task's own process."""

    def __init__(self, descriptor: int) -> None:
        self._connection = import_module("multiprocessing.connection").Connection(descriptor)
        self._lock = Lock()

    def call(self, call: object) -> Any:
        with self._lock:
            self._connection.send(call)
            return self._connection.recv()


def install_airflow_imports(descriptor: int) -> None:
    """Where Slipstream can be imported and Airflow itself cannot, `import airflow` works as in a task."""
    real = find_spec("airflow")
    if find_spec("slipstream") and not (real and real.submodule_search_locations and real.origin):
        with suppress(ImportError):  # the requirements have replaced a package that it needs
            import_module("slipstream.compat").install()
            import_module("slipstream.sdk.runtime.channel").connect(ProxyChannel(descriptor))


def call(request: dict[str, Any]) -> Any:
    args, kwargs = import_module(request["serializer"]).loads(request["arguments"])
    if request["dates"] and find_spec("pendulum"):
        kwargs.update({name: import_module("pendulum").instance(kwargs[name]) for name in request["dates"]})
    names = {"__name__": "__main__", "os": os, "sys": sys, "virtualenv_string_args": request["string_args"]}
    # Annotations may name what only the DAG file has imported.
    exec(compile(request["source"], request["file"], "exec", __future__.annotations.compiler_flag), names)
    result = names[request["name"]](*args, **kwargs)
    return import_module("asyncio").run(result) if isinstance(result, Coroutine) else result


def main(folder: Path) -> None:
    request = pickle.loads((folder / "request").read_bytes())
    if request["channel"] is not None:
        install_airflow_imports(request["channel"])
    sys.path.append(request["folder"])
    try:
        result = call(request)
        (folder / "result").write_bytes(
            import_module(request["serializer"]).dumps(result, request["protocol"])
        )
    except Exception as error:
        summary = traceback.format_exception_only(type(error), error)[-1].strip()
        (folder / "error").write_text(summary, "utf-8", "backslashreplace")
        raise


if __name__ == "__main__":
    main(Path(__file__).parent)
