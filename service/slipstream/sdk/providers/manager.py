"""What the installed providers declare through their entry points. It is read once, when first needed."""

import logging
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from slipstream.common.airflow_config import Sections

_OURS = "airflow.providers.standard."


class ProviderInfo(NamedTuple):
    version: str
    data: dict[str, Any]


class HookInfo(NamedTuple):
    hook_class_name: str
    package_name: str
    hook_name: str
    connection_type: str


class DialectInfo(NamedTuple):
    name: str
    dialect_class_name: str
    provider_name: str


_FILE_HOOK = HookInfo("slipstream.sdk.sensors.filesystem.FSHook", "slipstream", "File (path)", "fs")


def how_to_add(provider: str) -> str:
    return f"add it with `slipstream providers add {provider}`"


@cache
def installed() -> dict[str, ProviderInfo]:
    """The installed providers, by package name. A broken one is left out, and does not affect the others."""
    from importlib.metadata import entry_points

    found = {}
    for entry in entry_points(group="apache_airflow_provider"):
        if entry.dist and not entry.module.startswith(_OURS):
            try:
                data = entry.load()()
                found[data["package-name"]] = ProviderInfo(entry.dist.version, data)
            except Exception as error:
                logging.getLogger(__name__).warning("The provider %s is broken: %s", entry.dist.name, error)
    return dict(sorted(found.items()))


def _declared(kind: str) -> Iterator[tuple[str, Any]]:
    return ((package, entry) for package, info in installed().items() for entry in info.data.get(kind, ()))


@cache
def hooks() -> dict[str, HookInfo]:
    """By connection type."""
    return {_FILE_HOOK.connection_type: _FILE_HOOK} | {
        entry["connection-type"]: HookInfo(
            entry["hook-class-name"], package, entry.get("hook-name", ""), entry["connection-type"]
        )
        for package, entry in _declared("connection-types")
    }


def task_decorators() -> dict[str, str]:
    """The name after `@task.` -> the full name of the decorator."""
    return {entry["name"]: entry["class-name"] for _, entry in _declared("task-decorators")}


@cache
def config_defaults() -> Sections:
    defaults: Sections = {}
    for info in installed().values():
        for section, declared in info.data.get("config", {}).items():
            options = declared.get("options", {}).items()
            defaults.setdefault(section, {}).update(
                (key, str(option["default"])) for key, option in options if option.get("default") is not None
            )
    return defaults


class ProvidersManager:
    @property
    def providers(self) -> dict[str, ProviderInfo]:
        return installed()

    @property
    def hooks(self) -> dict[str, HookInfo]:
        return hooks()

    @property
    def queue_class_names(self) -> list[str]:
        return sorted(name for _, name in _declared("queues"))

    def initialize_providers_queues(self) -> None:
        installed()

    @property
    def dialects(self) -> dict[str, DialectInfo]:
        return {
            entry["dialect-type"]: DialectInfo(entry["dialect-type"], entry["dialect-class-name"], package)
            for package, entry in _declared("dialects")
        }
