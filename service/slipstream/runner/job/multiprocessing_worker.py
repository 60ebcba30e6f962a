"""The main module of a `multiprocessing` worker that a task has started with "spawn" or "forkserver".

Like any program that a task starts, the worker reads the DAG folder from disk, and cannot call the server.
"""

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

from slipstream import compat
from slipstream.runner.job.importer import DAG_MODULE_PREFIX, module_name_of


class _DagFileFinder:
    """Finds a DAG file by the module name that it has in the task."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not name.startswith(DAG_MODULE_PREFIX):
            return None
        folder = os.environ["AIRFLOW__CORE__DAGS_FOLDER"]
        for directory, _, files in os.walk(folder, followlinks=True):
            for file in (Path(directory, file) for file in files):
                if module_name_of(str(file.relative_to(folder))) == name:
                    return spec_from_file_location(name, file)
        return None


compat.install()
sys.meta_path.append(_DagFileFinder())
