"""Names that Airflow or its providers have dropped, answered with the providers' present classes."""

from collections.abc import Collection, Mapping
from importlib import import_module

from slipstream.compat.dropped.table import GONE, THINNED, Rows

_Homes = dict[str, tuple[str, str]]  # name -> the module that has it today, and its name there


def _homes(rows: Rows) -> dict[str, _Homes]:
    modules: dict[str, _Homes] = {}
    for old, new, entries in rows:
        home = __name__ + new if new.startswith(".") else f"airflow.providers.{new}"
        names = modules.setdefault(f"airflow.{old}", {})
        for entry in entries.split():
            name, _, present = entry.partition("=")
            names[name] = home, present or name
    return modules


# Whole modules that no longer exist. Packages that went with them are here too, with no names.
MODULES: Mapping[str, _Homes] = _homes(GONE)
# Names to add to modules that providers still have.
NAMES: Mapping[str, Collection[str]] = _homes(THINNED)
_HOMES = _homes((*GONE, *THINNED))


def look_up(module: str, name: str) -> object:
    """What `from module import name` gives. Only now is the provider imported."""
    if name not in _HOMES.get(module, ()):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, present = _HOMES[module][name]
    return getattr(import_module(home), present)
