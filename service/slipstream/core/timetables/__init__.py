"""Computes which runs a schedule asks for, and when. Nothing here reads a clock.

A *tick* is one run of a schedule: its data interval and the time at which it is due. `cron` and `deltas` give
the series of moments at which a schedule fires, its *occurrences*. `builtin` makes ticks of them, as
Airflow's timetables do. `walk` steps through any timetable, including a user's, and `answers` decides which
ticks get a run and which are dropped.
"""

from slipstream.core.timetables.base import Timetable
from slipstream.core.timetables.building import build, check, neighbours
from slipstream.core.timetables.descriptions import describe_gap_or_overlap, in_words, summary
from slipstream.core.timetables.planning import answer

__all__ = [
    "Timetable",
    "answer",
    "build",
    "check",
    "describe_gap_or_overlap",
    "in_words",
    "neighbours",
    "summary",
]
