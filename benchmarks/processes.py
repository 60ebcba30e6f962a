"""Reads the memory, CPU time and descriptors of processes from /proc."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path


def with_descendants(roots: Iterable[int]) -> list[int]:
    pids = list(roots)
    for pid in pids:
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                with contextlib.suppress(OSError):
                    pids += map(int, children.read_text().split())
    return pids


def _read(pids: Iterable[int], name: str) -> list[str]:
    texts = []
    for pid in pids:
        with contextlib.suppress(OSError):
            texts.append(Path(f"/proc/{pid}/{name}").read_text())
    return texts


def memory_mb(pids: Iterable[int], field: str = "Pss") -> float:
    """By default the proportional set size, which counts a shared page once."""
    found = (text.partition(f"\n{field}:")[2] for text in _read(pids, "smaps_rollup"))
    return sum(int(rest.split()[0]) for rest in found if rest) / 1024


def cpu_seconds(pids: Iterable[int]) -> float:
    """The processes' CPU time, including that of their children that have ended."""
    ticks = (int(field) for text in _read(pids, "stat") for field in text.rpartition(")")[2].split()[11:15])
    return sum(ticks) / os.sysconf("SC_CLK_TCK")


def descriptors(pid: int) -> int:
    with contextlib.suppress(OSError):
        return len(os.listdir(f"/proc/{pid}/fd"))
    return 0
