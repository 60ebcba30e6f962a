"""Computes how many instances a mapped task has."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import Struct

IN_BATCHES = "let each instance take a batch"  # the advice given when a map is too long


class Combined(Struct, frozen=True):
    how: Literal["product", "sum", "shortest", "longest"]
    parts: "tuple[Length, ...]"


# A number, the id of a task whose output is mapped over, or a combination of those.
Length = int | str | Combined


class Expansion(Struct, frozen=True):
    """Tasks of one mapped group share a scope, and there each index depends only on the same index."""

    scope: str  # the group's id, or else the task's own
    length: Length
    of_group: bool = False


def sources(length: Length) -> Iterator[str]:
    if isinstance(length, str):
        yield length
    elif isinstance(length, Combined):
        for part in length.parts:
            yield from sources(part)


def measure(length: Length, outputs: Mapping[str, int]) -> int:
    if isinstance(length, int):
        return length
    if isinstance(length, str):
        return outputs[length]
    parts = [measure(part, outputs) for part in length.parts]
    if length.how == "product":
        return math.prod(parts)
    if length.how == "sum":
        return sum(parts)
    return min(parts, default=0) if length.how == "shortest" else max(parts, default=0)
