"""Describes how a DAG uses each asset that it names, for the server's listings of assets."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from slipstream.common import values
from slipstream.common.words import storable
from slipstream.core.dag.assets import AssetUse
from slipstream.sdk.assets.definitions import Asset, AssetAlias, KeyedAsset, assets_among
from slipstream.sdk.assets.scheduling import awaited

if TYPE_CHECKING:
    from slipstream.sdk.authoring.operator import BaseOperator


def asset_uses(schedule: object, tasks: "Sequence[BaseOperator]") -> tuple[AssetUse, ...]:
    mentions: dict[str, list[tuple[KeyedAsset, str, str]]] = defaultdict(list)
    for each in awaited(schedule):
        mentions[each.key].append((each, "schedule", ""))
    for task in tasks:
        for role, given in (("outlet", task.outlets), ("inlet", task.inlets)):
            for each in assets_among(given):
                mentions[each.key].append((each, role, task.task_id))
    return tuple(_use(key, mentions[key]) for key in sorted(mentions))


def _use(key: str, mentions: list[tuple[KeyedAsset, str, str]]) -> AssetUse:
    defined = [each for each, _, _ in mentions if isinstance(each, Asset | AssetAlias)]
    assets = [each for each in defined if isinstance(each, Asset)]
    fullest = max(assets, key=lambda each: (each.name != each.uri, bool(each.extra)), default=None)
    shown = fullest or next(iter(defined), None)
    return AssetUse(
        key=key,
        name=shown.name if shown else None,
        group=storable(shown.group) if shown else None,
        extra=_extra(fullest) if fullest else "{}",
        watchers=tuple(sorted({storable(watcher.name) for each in assets for watcher in each.watchers})),
        scheduled=any(role == "schedule" for _, role, _ in mentions),
        producers=tuple(sorted({task_id for _, role, task_id in mentions if role == "outlet"})),
        consumers=tuple(sorted({task_id for _, role, task_id in mentions if role == "inlet"})),
    )


def _extra(asset: Asset) -> str:
    """The asset's extra as JSON. It is only displayed, so an unstorable value does not fail the DAG."""
    try:
        return values.encode(asset.extra)
    except values.UnstorableError as error:
        return values.encode({"not_shown": str(error)})
