"""The import hook that serves the table's modules, whether or not Airflow is installed."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from slipstream.compat.table import MIRRORS, MODULES, OFFERS, SOURCES
from slipstream.sdk.unsupported import refusal

_PROVIDERS = "airflow.providers"


class _AirflowImporter:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name in MODULES:
            # All are packages, so that a name which one of them lacks is looked for here, and refused.
            return ModuleSpec(name, self, origin="slipstream", is_package=True)  # type: ignore[arg-type]
        if not name.startswith("airflow."):
            return None
        parent = name.rpartition(".")[0]
        if parent != _PROVIDERS and parent in MODULES:
            # Without `name=`, or `from ... import` would replace this message with its own.
            raise ModuleNotFoundError(refusal(name))
        if parent == _PROVIDERS and not PathFinder.find_spec(name, path):
            raise ModuleNotFoundError(f"the provider package that holds {name} is not installed")
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_look_up, module)
        if module.__name__ == _PROVIDERS:
            folders = (os.path.join(entry, "airflow", "providers") for entry in sys.path)
            module.__path__ = [folder for folder in folders if os.path.isdir(folder)]


def _look_up(module: ModuleType, name: str) -> Any:
    path = module.__name__
    mirrored = import_module(MIRRORS[path]) if path in MIRRORS else None
    if name in OFFERS.get(path, ()):
        source, original = SOURCES[OFFERS[path][name]]
        value = getattr(import_module(source), original)
    elif f"{path}.{name}" in MODULES:
        value = import_module(f"{path}.{name}")
    elif name == "__all__":
        own = getattr(mirrored, "__all__", dir(mirrored) if mirrored else ())
        value = [each for each in (*OFFERS.get(path, ()), *own) if not each.startswith("_")]
    elif mirrored and not name.startswith("_") and hasattr(mirrored, name):
        value = getattr(mirrored, name)
    else:
        raise AttributeError(refusal(f"{path}.{name}"))
    setattr(module, name, value)
    return value


_IMPORTER = _AirflowImporter()


def install() -> None:
    """From now on this process gets the SDK for `import airflow`."""
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
