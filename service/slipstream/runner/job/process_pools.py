"""Lets a pool of processes run the code of the DAG folder, whichever way it starts its workers."""

import os
import sys
from importlib.machinery import ModuleSpec

_WORKER_MAIN = "slipstream.runner.job.multiprocessing_worker"
_WORKER_PATH = os.path.join(os.path.dirname(__file__), "worker_path")


def set_up() -> None:
    sys.path.append(_WORKER_PATH)
    # A worker that is not forked first imports the module by this name, and only then unpickles its work.
    sys.modules["__main__"].__spec__ = ModuleSpec(_WORKER_MAIN, None)
    if sys.platform == "linux" and sys.version_info >= (3, 14):
        # Python 3.14 stopped forking by default, but tasks are written for workers that inherit their state.
        # `set_start_method` would not do: a task that calls it too would get an error.
        from multiprocessing import context

        context._default_context._default_context = context._concrete_contexts["fork"]
