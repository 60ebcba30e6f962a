"""No-op versions of the classes through which providers report metrics and lineage."""

from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any, Self


def _ignore(*_args: Any, **_kwargs: Any) -> None:
    return None


class _Timer:
    """For a `with` block, for `start` and `stop`, or as a decorator."""

    duration = None
    __exit__ = stop = _ignore

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    def start(self) -> Self:
        return self

    __enter__ = start

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function


class Stats:
    incr = decr = gauge = timing = staticmethod(_ignore)
    timer = _Timer


class HookLineage:
    inputs: Sequence[Any] = ()
    outputs: Sequence[Any] = ()
    extra: Sequence[Any] = ()


class NoOpCollector:
    add_input_asset = add_output_asset = add_extra = create_asset = _ignore
    collected_assets = HookLineage()
    has_collected = False
    _extra: Any = MappingProxyType({})  # without this, common.compat wraps it in a collector of its own


def get_hook_lineage_collector() -> NoOpCollector:
    return NoOpCollector()
