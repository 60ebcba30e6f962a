"""Merges the tables of `compat.names`, which say what each `airflow.*` module offers from the SDK."""

from collections.abc import Iterator
from typing import Any

from slipstream.compat.names import alerts, assets, authoring, models, providers, settings, testing, waiting

_AREAS = authoring, waiting, assets, models, alerts, settings, providers, testing


def _entries(table: str) -> Iterator[tuple[str, Any]]:
    return (entry for area in _AREAS for entry in getattr(area, table, {}).items())


def _modules_by_name(table: str) -> dict[str, str]:
    return {name: f"slipstream.sdk.{module}" for module, names in _entries(table) for name in names.split()}


def _offers() -> dict[str, dict[str, str]]:
    offers: dict[str, dict[str, str]] = {}
    for module, names in _entries("OFFERS"):
        offered = offers.setdefault(f"airflow.{module}".rstrip("."), {})
        for entry in names.split():
            name, _, other = entry.partition("=")
            offered[name] = other or name
    return offers


def _markers(table: str) -> tuple[str, ...]:
    return tuple(marker for area in _AREAS for marker in getattr(area, table, ()))


# What `slipstream` exports: name -> the module that defines it
EXPORTS = _modules_by_name("EXPORTS")
# name -> the module that defines it, and its name there
SOURCES: dict[str, tuple[str, str]] = {
    **{name: (module, name) for name, module in (EXPORTS | _modules_by_name("NOT_NATIVE")).items()},
    **dict(_entries("RENAMED")),
}
# module -> the name that it offers -> the name in SOURCES
OFFERS = _offers()
MIRRORS: dict[str, str] = dict(_entries("MIRRORS"))
# All the modules in OFFERS and MIRRORS, and their parent packages.
MODULES = frozenset(
    name.rsplit(".", up)[0] for name in (*OFFERS, *MIRRORS) for up in range(name.count(".") + 1)
)
ONLY_IN_AIRFLOW2 = _markers("ONLY_IN_AIRFLOW2")
ONLY_IN_AIRFLOW3 = _markers("ONLY_IN_AIRFLOW3")
