"""Which runs a schedule asks for, and when. Nothing here reads a clock.

`cron` and `deltas` give series of moments, the beats; `builtin` makes ticks of them, as Airflow's timetables
do; `walk` steps through any timetable, a user's too, and `answers` decides what runs and what is dropped.
"""

from slipstream.core.timetables.answers import answer
from slipstream.core.timetables.base import Timetable
from slipstream.core.timetables.building import build, check, neighbours
from slipstream.core.timetables.words import in_words, seam, summary

__all__ = ["Timetable", "answer", "build", "check", "in_words", "neighbours", "seam", "summary"]
