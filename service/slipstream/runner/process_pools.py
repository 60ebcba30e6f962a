"""Lets `multiprocessing` run the functions of a DAG file, whichever way it starts its workers."""

import sys
from importlib.machinery import ModuleSpec

_WORKER_MAIN = "slipstream.runner.pool_worker"


def set_up() -> None:
    # A worker that is not forked first imports the module by this name, and only then unpickles its work.
    sys.modules["__main__"].__spec__ = ModuleSpec(_WORKER_MAIN, None)
    if sys.platform == "linux" and sys.version_info >= (3, 14):
        # Python 3.14 stopped forking by default, but tasks are written for workers that inherit their state.
        # `set_start_method` would not do: a task that calls it too would get an error.
        from multiprocessing import context

        context._default_context._default_context = context._concrete_contexts["fork"]
