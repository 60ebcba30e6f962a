"""Maps names that Airflow or its providers have removed to the providers' current classes."""

from collections.abc import Collection, Mapping
from importlib import import_module

from slipstream.compat.removed.name_table import REMOVED_MODULES, REMOVED_NAMES, Rows

_Locations = dict[str, tuple[str, str]]  # name -> the module that has it today, and its name there


def _locations(rows: Rows) -> dict[str, _Locations]:
    modules: dict[str, _Locations] = {}
    for old, new, entries in rows:
        location = __name__ + new if new.startswith(".") else f"airflow.providers.{new}"
        names = modules.setdefault(f"airflow.{old}", {})
        for entry in entries.split():
            name, _, present = entry.partition("=")
            names[name] = location, present or name
    return modules


# Whole modules that no longer exist. Removed packages are listed too, with no names.
MODULES: Mapping[str, _Locations] = _locations(REMOVED_MODULES)
# Names to add to modules that providers still have.
NAMES: Mapping[str, Collection[str]] = _locations(REMOVED_NAMES)
_LOCATIONS = _locations((*REMOVED_MODULES, *REMOVED_NAMES))


def look_up(module: str, name: str) -> object:
    """What `from module import name` gives. The provider is not imported until this is called."""
    if name not in _LOCATIONS.get(module, ()):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    location, present = _LOCATIONS[module][name]
    return getattr(import_module(location), present)
