"""Airflow's small utilities that DAG files and operators import."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeVar

from slipstream.sdk.basics import NOTSET

_Item = TypeVar("_Item")


def chunks(items: Sequence[_Item], chunk_size: int) -> Iterator[Sequence[_Item]]:
    if chunk_size <= 0:
        raise ValueError(f"chunk_size must be positive, not {chunk_size}")
    return (items[start : start + chunk_size] for start in range(0, len(items), chunk_size))


def is_container(obj: object) -> bool:
    return isinstance(obj, Iterable) and not isinstance(obj, str)


def as_tuple(obj: Any) -> tuple[Any, ...]:
    return tuple(obj) if is_container(obj) else (obj,)


def as_flattened_list(iterable: Iterable[Iterable[_Item]]) -> list[_Item]:
    return [item for part in iterable for item in part]


def exactly_one(*args: object) -> bool:
    return sum(map(bool, args)) == 1


def at_most_one(*args: object) -> bool:
    return sum(arg is not NOTSET and bool(arg) for arg in args) <= 1


def is_arg_set(value: object) -> bool:
    return value is not NOTSET


def merge_dicts(dict1: Mapping[Any, Any], dict2: Mapping[Any, Any]) -> dict[Any, Any]:
    """The second wins, and dicts within both are merged too."""
    merged = dict(dict1)
    for key, value in dict2.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge_dicts(merged[key], value) if both else value
    return merged


def prune_dict(val: Any, mode: str = "strict") -> Any:
    """Without None, or in the mode "truthy" without any false value, at any depth."""
    if mode not in ("strict", "truthy"):
        raise ValueError(f"mode must be 'strict' or 'truthy', not {mode!r}")

    def kept(value: object) -> bool:
        return value is not None if mode == "strict" else bool(value)

    if isinstance(val, dict):
        return {key: pruned for key, value in val.items() if kept(pruned := prune_dict(value, mode))}
    if isinstance(val, list):
        return [pruned for value in val if kept(pruned := prune_dict(value, mode))]
    return val


def convert_camel_to_snake(camel_str: str) -> str:
    return re.sub(r"(?!^)([A-Z]+)", r"_\1", camel_str).lower()


def to_boolean(astring: str | None) -> bool:
    return (astring or "").strip().lower() in ("true", "t", "yes", "y", "on", "1")


def is_venv_installed() -> bool:
    """Always true, since Slipstream comes with uv, which builds the environments of virtualenv tasks."""
    return True


def import_string(dotted_path: str) -> Any:
    module, _, name = dotted_path.rpartition(".")
    try:
        return getattr(import_module(module), name)
    except (AttributeError, ValueError):
        raise ImportError(f"{dotted_path!r} does not name something in a module") from None
