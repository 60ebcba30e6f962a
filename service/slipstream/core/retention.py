"""Describes which history to delete, and compresses the dates of pruned runs into a small record."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from slipstream.common.dates import INSTANT

Kind = Literal["logs", "runs", "events", "versions"]
KINDS: tuple[Kind, ...] = get_args(Kind)
Item = Literal[
    "log_files",
    "log_bytes",
    "runs",
    "task_instances",
    "backfills",
    "dropped_ticks",
    "asset_events",
    "events",
    "versions",
]
ITEMS: tuple[Item, ...] = get_args(Item)


class Cleaning(Struct, frozen=True, kw_only=True):
    before: datetime
    kinds: frozenset[Kind]
    dry_run: bool = False
    dag_ids: list[str] | None = None
    exclude_dag_ids: list[str] = []

    @property
    def is_of_all_dags(self) -> bool:
        return self.dag_ids is None and not self.exclude_dag_ids


class RunTraits(NamedTuple):
    """What the pruned runs of one series of dates have in common."""

    run_type: str
    state: str
    only_tasks: tuple[str, ...] | None
    width: int  # of the data interval, in microseconds


class DateSeries(NamedTuple):
    """A series of evenly spaced logical dates whose runs were pruned."""

    likeness: RunTraits
    first: datetime
    last: datetime
    step: int = 1  # in microseconds
    key: int | None = None  # if it is stored


def fold(earlier: Iterable[DateSeries], ticks: Iterable[tuple[datetime, RunTraits]]) -> list[DateSeries]:
    """Appends ascending dates to the `earlier` series, and returns the series that are new or longer.

    A date extends the last series of similar runs if it continues that series. Otherwise it starts a new one.
    """
    newest = {stretch.likeness: stretch for stretch in earlier}
    changed: dict[tuple[RunTraits, datetime, int | None], DateSeries] = {}
    for date, likeness in ticks:
        stretch = newest.get(likeness)
        gap = (date - stretch.last) // INSTANT if stretch else 0
        if stretch and gap > 0 and (stretch.first == stretch.last or gap == stretch.step):
            stretch = stretch._replace(last=date, step=gap)
        else:
            stretch = DateSeries(likeness, date, date)
        newest[likeness] = changed[likeness, stretch.first, stretch.key] = stretch
    return list(changed.values())
