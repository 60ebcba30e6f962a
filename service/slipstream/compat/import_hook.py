"""The import hook that serves the modules in `compat.name_table`, whether or not Airflow is installed."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from slipstream.compat import removed
from slipstream.compat.name_table import MIRRORS, MODULES, OFFERS, SOURCES
from slipstream.compat.removed.patches import PATCHES
from slipstream.sdk.providers.manager import how_to_add
from slipstream.sdk.unsupported import refusal

_PROVIDERS = "airflow.providers"
# The packages that hold providers. They exist even when empty, so that a missing provider is named in full.
_PROVIDER_NAMESPACES = frozenset(
    {
        _PROVIDERS,
        *(f"{_PROVIDERS}.{name}" for name in ["apache", "atlassian", "cncf", "common", "dbt", "microsoft"]),
    }
)


class _AirflowImporter:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name in MODULES or name in _PROVIDER_NAMESPACES:
            return self._ours(name)
        if not name.startswith("airflow."):
            return None
        parent = name.rpartition(".")[0]
        found = PathFinder.find_spec(name, path)
        # A folder with no loader is what an uninstalled package leaves behind.
        if found and found.loader:
            if name in PATCHES and found.origin:
                found.loader = _PatchingLoader(name, found.origin)
            return found
        if name in removed.MODULES:
            return self._ours(name)
        # These errors have no `name=`, or `from ... import` would replace their message with its own.
        if parent in _PROVIDER_NAMESPACES:
            provider = name.removeprefix(f"{_PROVIDERS}.")
            raise ModuleNotFoundError(f"the provider {provider} is not installed; {how_to_add(provider)}")
        if parent in MODULES or (parent in removed.MODULES and not path):
            raise ModuleNotFoundError(refusal(name))
        return found

    def _ours(self, name: str) -> ModuleSpec:
        # Every module is a package, so that importing a missing name from it reaches this hook and gets our
        # error.
        return ModuleSpec(name, self, origin="slipstream", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_look_up, module)
        if module.__name__ in _PROVIDER_NAMESPACES:
            folders = (os.path.join(entry, *module.__name__.split(".")) for entry in sys.path)
            module.__path__ = [folder for folder in folders if os.path.isdir(folder)]


class _PatchingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        PATCHES[self.name](module)


def _look_up(module: ModuleType, name: str) -> Any:
    path = module.__name__
    mirrored = import_module(MIRRORS[path]) if path in MIRRORS else None
    if name in OFFERS.get(path, ()):
        source, original = SOURCES[OFFERS[path][name]]
        value = getattr(import_module(source), original)
    elif name in removed.MODULES.get(path, ()):
        value = removed.look_up(path, name)
    elif f"{path}.{name}" in MODULES or f"{path}.{name}" in removed.MODULES:
        value = import_module(f"{path}.{name}")
    elif name == "__all__":
        own = getattr(mirrored, "__all__", dir(mirrored) if mirrored else ())
        offered = OFFERS.get(path) or removed.MODULES.get(path) or {}
        value = [each for each in (*offered, *own) if not each.startswith("_")]
    elif mirrored and not name.startswith("_") and hasattr(mirrored, name):
        value = getattr(mirrored, name)
    else:
        raise AttributeError(refusal(f"{path}.{name}"))
    setattr(module, name, value)
    return value


_IMPORTER = _AirflowImporter()


def install() -> None:
    """Make `import airflow` give the SDK in this process from now on."""
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
