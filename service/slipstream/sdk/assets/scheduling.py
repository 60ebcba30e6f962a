"""Schedules that depend on assets."""

from collections.abc import Iterable
from typing import Any

from slipstream.core.dag.assets import Condition
from slipstream.sdk.assets.definitions import Asset, AssetAll, BaseAsset, KeyedAsset


class AssetTriggeredTimetable:
    """Runs whenever the condition holds. A list of assets means all of them."""

    is_asset_schedule = True
    timetable: Any = None

    def __init__(self, assets: BaseAsset | Iterable[BaseAsset]) -> None:
        self._sdk_asset_condition = assets if isinstance(assets, BaseAsset) else _all_of(assets)


class AssetOrTimeSchedule(AssetTriggeredTimetable):
    """Runs on the timetable, and also whenever the condition holds."""

    def __init__(self, *, timetable: Any, assets: BaseAsset | Iterable[BaseAsset]) -> None:
        super().__init__(assets)
        self.timetable = timetable


class DatasetOrTimeSchedule(AssetOrTimeSchedule):
    def __init__(self, *, timetable: Any, datasets: BaseAsset | Iterable[BaseAsset]) -> None:
        super().__init__(timetable=timetable, assets=datasets)


class DatasetTriggeredTimetable(AssetTriggeredTimetable):
    def __init__(self, datasets: BaseAsset | Iterable[BaseAsset]) -> None:
        super().__init__(datasets)


def _all_of(assets: Iterable[BaseAsset]) -> AssetAll:
    # A set's order differs between processes, which would make each parse a new version.
    return AssetAll(*(sorted(assets, key=repr) if isinstance(assets, set | frozenset) else assets))


def _read(schedule: Any) -> AssetTriggeredTimetable:
    if isinstance(schedule, AssetTriggeredTimetable):
        return schedule
    return AssetTriggeredTimetable(schedule if isinstance(schedule, BaseAsset | list | tuple | set) else ())


def awaited(schedule: Any) -> list[KeyedAsset]:
    """The assets, references and aliases in a schedule of any kind."""
    return list(_read(schedule)._sdk_asset_condition.leaves())


def split(schedule: Any) -> tuple[Any, Condition | None, tuple[str, ...]]:
    """A schedule's time part, its condition on assets, and the keys of those that have watchers."""
    read, leaves = _read(schedule), awaited(schedule)
    watched = {each.key for each in leaves if isinstance(each, Asset) and each.watchers}
    return read.timetable, read._sdk_asset_condition.condition() if leaves else None, tuple(sorted(watched))
