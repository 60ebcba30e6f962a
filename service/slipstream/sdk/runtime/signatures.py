"""Caches the signatures of callables. Inspecting one is slow, so it is done before a fork where possible."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Struct

# From Python 3.14 annotations are evaluated when they are read, and may name types that were never imported.
if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
        return inspect.signature(function, annotation_format=Format.FORWARDREF)

    def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
        return get_annotations(function, format=Format.FORWARDREF)
else:
    _signature_of = inspect.signature

    def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
        return getattr(function, "__annotations__", {})


class SignatureInfo(Struct, frozen=True):
    signature: inspect.Signature
    positional: tuple[str, ...]
    keywords: tuple[str, ...]  # all that can be passed by name
    required: tuple[str, ...]
    takes_any_keyword: bool
    is_generator: bool


# By id, since a callable need not be hashable. Each entry keeps its callable, and so its id, alive.
_cache: dict[int, tuple[object, SignatureInfo]] = {}


def signature_info(function: Callable[..., Any]) -> SignatureInfo:
    if id(function) not in _cache:
        _cache[id(function)] = function, _inspect(function)
    return _cache[id(function)][1]


def forget() -> None:
    _cache.clear()


def _inspect(function: Callable[..., Any]) -> SignatureInfo:
    try:
        signature = _signature_of(function)
    except ValueError:  # some built-in functions do not tell
        signature = inspect.Signature([inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)])
    named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return SignatureInfo(
        signature,
        positional=tuple(p.name for p in named if p.kind != p.KEYWORD_ONLY),
        keywords=tuple(p.name for p in named if p.kind != p.POSITIONAL_ONLY),
        required=tuple(p.name for p in named if p.default is p.empty),
        takes_any_keyword=any(p.kind == p.VAR_KEYWORD for p in signature.parameters.values()),
        is_generator=inspect.isgeneratorfunction(function),
    )


def is_async_callable(func: Any) -> bool:
    """Whether calling it gives a coroutine, behind any partials and wrappers, or through `__call__`."""
    while not inspect.iscoroutinefunction(func):
        inner = func.func if isinstance(func, partial) else getattr(func, "__wrapped__", None)
        if inner is None:
            return not inspect.isroutine(func) and callable(func) and is_async_callable(type(func).__call__)
        func = inner
    return True
