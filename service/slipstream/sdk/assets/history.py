"""Reads past asset events, and gives them the attributes that they have in Airflow 2 and 3."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Any, Self

from slipstream.common import values
from slipstream.core.dag import assets
from slipstream.protocol.calls import FindAssetEvents, FindAssets
from slipstream.sdk import scope
from slipstream.sdk.assets.definitions import Asset, AssetAlias, KeyedAsset, assets_among
from slipstream.sdk.assets.scheduling import awaited
from slipstream.sdk.dates import aware
from slipstream.sdk.models import queries
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.instances import DagRun

EVENTS_AT_ONCE = 10_000


class AssetEvent:
    def __init__(self, stored: assets.AssetEvent, asset: Asset) -> None:
        self.id = stored.id
        self.timestamp = stored.at
        self.asset = self.dataset = asset
        self.name = asset.name
        self.uri = asset.uri
        self.source_aliases = [AssetAlias(name) for name in stored.update.aliases]
        self.source_dag_id = stored.source_dag_id
        self.source_run_id = stored.source_run_id
        self.source_task_id = stored.source_task_id
        self.source_map_index = -1 if stored.source_map_index is None else stored.source_map_index
        self._extra = stored.update.extra

    @cached_property
    def extra(self) -> Any:
        return values.decode(self._extra)

    @cached_property
    def source_dag_run(self) -> DagRun | None:
        if not (self.source_dag_id and self.source_run_id):
            return None
        return next(iter(queries.find_runs(self.source_dag_id, self.source_run_id)), None)

    @cached_property
    def source_task_instance(self) -> "queries.PastInstance | None":
        if not (self.source_task_id and self.source_dag_run):
            return None
        return queries.instance_of(self.source_dag_run, self.source_task_id, map_index=self.source_map_index)

    def __repr__(self) -> str:
        source = ".".join(filter(None, [self.source_dag_id, self.source_task_id])) or "outside"
        return f"<AssetEvent {self.id} of {self.uri} from {source}, extra={self.extra!r}>"


def _declared(run: DagRun) -> dict[str, Asset]:
    """The assets in this file's DAGs, by key."""
    found: list[KeyedAsset] = []
    for dag in filter(None, [*scope.entered_dags, run.dag]):
        found += awaited(dag.schedule)
        for task in dag.tasks:
            found += assets_among(task.inlets) + assets_among(task.outlets)
    return {key: each for each in found if isinstance(each, Asset) for key in each.spellings}


def _find(run: DagRun, call: FindAssetEvents) -> list[AssetEvent]:
    known, found = _declared(run), ask(call).events
    if names := {e.update.uri: e.update.name for e in found if f"uri:{e.update.uri}" not in known}:
        known |= {f"uri:{uri}": Asset(name, uri) for uri, name in names.items()}
        known |= {asset.key: asset for asset in _defined_elsewhere(FindAssets(uris=tuple(names)))}
    return [AssetEvent(stored, known[f"uri:{stored.update.uri}"]) for stored in found]


def _defined_elsewhere(call: FindAssets) -> list[Asset]:
    return [
        Asset(each.name, each.uri, group=each.group, extra=values.decode(each.extra))
        for each in ask(call).assets
    ]


def causes_of(run: DagRun) -> list[AssetEvent]:
    return _find(run, FindAssetEvents(dag_id=run.dag_id, run_id=run.run_id))


def resolve(reference: KeyedAsset, run: DagRun) -> Asset:
    """The asset as this file defines it; else as the server knows it; else from the reference alone."""
    if declared := _declared(run).get(reference.key):
        return declared
    kind, _, text = reference.key.partition(":")
    found = _defined_elsewhere(FindAssets(names=(text,)) if kind == "name" else FindAssets(uris=(text,)))
    return found[-1] if found else Asset(text)


class History(Sequence[AssetEvent]):
    """One inlet's events, oldest first unless `ascending(False)` is called."""

    def __init__(self, run: DagRun, key: str) -> None:
        self._run, self._key = run, key
        self._after: datetime | None = None
        self._before: datetime | None = None
        self._ascending = True
        self._limit: int | None = None

    def after(self, after: datetime | str) -> Self:
        return self._narrowed(_after=aware(after, "after"))

    def before(self, before: datetime | str) -> Self:
        return self._narrowed(_before=aware(before, "before"))

    def ascending(self, ascending: bool = True) -> Self:
        return self._narrowed(_ascending=ascending)

    def limit(self, limit: int) -> Self:
        return self._narrowed(_limit=limit)

    def _narrowed(self, **changes: object) -> Self:
        vars(self).update(changes)
        vars(self).pop("_events", None)
        return self

    def _newest_first(self) -> Iterator[AssetEvent]:
        """The events, newest first. They are fetched a page at a time, only as far as the caller iterates."""
        before_id = None
        while True:
            page = _find(
                self._run, FindAssetEvents(key=self._key, newest=EVENTS_AT_ONCE, before_id=before_id)
            )
            for event in reversed(page):
                if (self._after or event.timestamp) <= event.timestamp <= (self._before or event.timestamp):
                    yield event
            if len(page) < EVENTS_AT_ONCE:
                return
            before_id = page[0].id

    @cached_property
    def _events(self) -> list[AssetEvent]:
        if self._ascending:
            return list(self._newest_first())[::-1][: self._limit]
        return list(islice(self._newest_first(), self._limit))

    def __getitem__(self, index: Any) -> Any:
        # The newest event is what most tasks want, and it should not cost the whole history.
        wants_newest = index == (-1 if self._ascending else 0) and self._limit is None
        if wants_newest and "_events" not in vars(self) and (newest := next(self._newest_first(), None)):
            return newest
        return self._events[index]

    def __len__(self) -> int:
        return len(self._events)

    def __repr__(self) -> str:
        return repr(self._events)
