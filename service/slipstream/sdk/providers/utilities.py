"""Airflow's small utilities that providers import."""

import hashlib
import os
import pkgutil
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from slipstream.sdk.exceptions import AirflowTaskTimeout
from slipstream.sdk.helpers import import_string

md5 = partial(hashlib.md5, usedforsecurity=False)


def qualname(o: Any) -> str:
    """The full name of a class or a function, and for any other object that of its class."""
    if isinstance(o, partial):
        return qualname(o.func)
    named = o if hasattr(o, "__qualname__") else type(o)
    return (
        str(named.__qualname__)
        if named.__module__ == "builtins"
        else f"{named.__module__}.{named.__qualname__}"
    )


def iter_namespace(ns: ModuleType) -> Iterator[pkgutil.ModuleInfo]:
    return pkgutil.iter_modules(ns.__path__, f"{ns.__name__}.")


@contextmanager
def patch_environ(new_env_variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in new_env_variables}
    os.environ.update(new_env_variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def timeout(seconds: float = 1, error_message: str = "Timeout") -> Iterator[None]:
    """Limit the time of a block.

    This shares the process's one alarm with the task's `execution_timeout`, and the earlier of the two fires.
    """

    def expire(*_: object) -> NoReturn:
        raise AirflowTaskTimeout(error_message)

    outer_left, began = signal.getitimer(signal.ITIMER_REAL)[0], time.monotonic()
    if 0 < outer_left <= seconds:
        yield
        return
    before = signal.signal(signal.SIGALRM, expire)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        if outer_left:
            signal.setitimer(signal.ITIMER_REAL, max(outer_left - (time.monotonic() - began), 1e-6))


def add_deprecated_classes(module_imports: Mapping[str, Mapping[str, str]], package: str, **_: Any) -> None:
    """Keep a package's former modules importable, by mapping each of their names to its current full name."""
    for name, moved in module_imports.items():
        full_name = name if name == package else f"{package}.{name}"
        module = sys.modules.setdefault(full_name, ModuleType(full_name))
        vars(module)["__getattr__"] = partial(_moved, full_name, moved)


def _moved(module: str, moved: Mapping[str, str], name: str) -> Any:
    if name in moved:
        return import_string(moved[name])
    if "*" in moved and not name.startswith("__"):
        return import_string(f"{moved['*']}.{name}")
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def pod_mutation_hook(pod: object) -> None:
    """There are no cluster policies, so a pod stays as its operator made it."""
