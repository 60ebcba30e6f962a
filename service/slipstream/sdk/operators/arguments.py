"""Normalises operators' arguments that may be one value, several or None."""

from collections.abc import Container
from typing import Any


def as_list(given: Any, single: type = str) -> list[Any]:
    return [given] if isinstance(given, single) else list(given or ())


def exit_codes(given: int | Container[int] | None) -> Container[int]:
    """The exit codes as a container. One that is given is not converted, since it need not be iterable."""
    return [given] if isinstance(given, int) else given or []
