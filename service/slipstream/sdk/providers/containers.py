"""What `@task.docker` and `@task.kubernetes` need to run a function in a container."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

_SERIALIZERS = {name: import_module(name) for name in ("pickle", "dill", "cloudpickle")}

# Its arguments are the files for input and for output, one that is unused, and the file for an error.
_SCRIPT = """\
from __future__ import annotations

import os
import sys

import {pickling_library}

{python_callable_source}


def _call(function, given):
    try:
        result = function(*given["args"], **given["kwargs"])
    except Exception as error:
        with open(sys.argv[4], "w") as file:
            file.write(str(error))
        raise
    with open(sys.argv[2], "wb") as file:
        if result is not None:
            {pickling_library}.dump(result, file)


with open(sys.argv[1], "rb") as _file:
    _given = _file.read()
_call({python_callable}, {pickling_library}.loads(_given) if _given else dict(args=(), kwargs=dict()))
"""


def write_python_script(jinja_context: Mapping[str, Any], filename: str, **_: Any) -> None:
    Path(filename).write_text(_SCRIPT.format_map(jinja_context), "utf-8")
