"""Assets (datasets): their events, and the conditions under which a DAG runs on them."""

import re
from collections.abc import Iterator, Set
from datetime import datetime
from typing import Literal

from msgspec import Struct


class Joined(Struct, frozen=True):
    how: Literal["all", "any"]
    parts: "tuple[Condition, ...]"


# A condition is a key ("uri:...", "name:..." or "alias:...") or a combination of conditions. A key is met
# when an event with that key is pending.
Condition = str | Joined


# The names of a scheme, and its default port. Airflow's providers fill these in.
_SCHEMES = {
    ("postgres", "postgresql"): 5432,
    ("mysql", "mariadb"): 3306,
    ("redshift",): 5439,
    ("trino",): 8080,
    ("presto",): 8080,
    ("mssql",): 1433,
    ("oracle",): 1521,
    ("sftp",): 22,
    ("ftp",): 21,
}


def uri_keys(uri: str) -> list[str]:
    """The URI's own key, then the keys of its other spellings, such as with or without the default port."""
    scheme, _, rest = uri.partition("://")
    spellings = [uri]
    for names, port in _SCHEMES.items():
        if scheme in names:
            address, slash, path = rest.partition("/")
            host = address.removesuffix(f":{port}")
            addresses = [address] if re.search(r":\d+$", host) else [host, f"{host}:{port}"]
            spellings += [f"{name}://{each}{slash}{path}" for name in names for each in addresses]
    return [f"uri:{each}" for each in dict.fromkeys(spellings)]


class AssetUpdate(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    uri: str
    aliases: tuple[str, ...] = ()
    extra: str = "{}"  # as `common.values` encodes it

    @property
    def keys(self) -> list[str]:
        return [*uri_keys(self.uri), f"name:{self.name}", *(f"alias:{alias}" for alias in self.aliases)]


class AssetUse(Struct, frozen=True, kw_only=True):
    """What one DAG says of an asset, a reference or an alias. A reference has no name or group."""

    key: str
    name: str | None
    group: str | None
    extra: str  # as `common.values` encodes it
    watchers: tuple[str, ...]
    scheduled: bool
    producers: tuple[str, ...]  # the tasks that have it as an outlet
    consumers: tuple[str, ...]  # and as an inlet


class AssetFacts(Struct, frozen=True):
    """An asset as the files define it, whichever of them does."""

    name: str
    uri: str
    group: str
    extra: str  # as `common.values` encodes it


class AssetEvent(Struct, frozen=True, kw_only=True):
    """The source is None for an event from the API or from a watcher."""

    id: int
    update: AssetUpdate
    at: datetime
    source_dag_id: str | None
    source_run_id: str | None
    source_task_id: str | None
    source_map_index: int | None


def keys_of(condition: Condition) -> Iterator[str]:
    if isinstance(condition, str):
        yield condition
    else:
        for part in condition.parts:
            yield from keys_of(part)


def holds(condition: Condition, pending: Set[str]) -> bool:
    if isinstance(condition, str):
        return condition in pending
    met = [holds(part, pending) for part in condition.parts]
    return bool(met) and (all(met) if condition.how == "all" else any(met))


def in_words(condition: Condition, *, nested: bool = False) -> str:
    if isinstance(condition, str):
        return condition.partition(":")[2]
    words = (" and " if condition.how == "all" else " or ").join(
        in_words(p, nested=True) for p in condition.parts
    )
    return f"({words})" if nested and len(condition.parts) > 1 else words
