"""Asset events that have happened, with the attributes that Airflow 2 and 3 give them."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from slipstream.core import assets, values
from slipstream.core.jobs import FindAssetEvents
from slipstream.sdk import models, scope
from slipstream.sdk.assets.definitions import Asset, AssetAlias, Keyed, assets_among
from slipstream.sdk.assets.scheduling import awaited
from slipstream.sdk.channel import ask
from slipstream.sdk.dates import aware
from slipstream.sdk.instances import DagRun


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
        return next(iter(models.find_runs(self.source_dag_id, self.source_run_id)), None)

    @cached_property
    def source_task_instance(self) -> "models.PastInstance | None":
        if not (self.source_task_id and self.source_dag_run):
            return None
        return models.instance_of(self.source_dag_run, self.source_task_id, map_index=self.source_map_index)

    def __repr__(self) -> str:
        source = ".".join(filter(None, [self.source_dag_id, self.source_task_id])) or "outside"
        return f"<AssetEvent {self.id} of {self.uri} from {source}, extra={self.extra!r}>"


def _declared(run: DagRun) -> dict[str, Asset]:
    """The assets in this file's DAGs, by key. The server keeps no group or extra of theirs."""
    found: list[Keyed] = []
    for dag in filter(None, [*scope.entered_dags, run.dag]):
        found += awaited(dag.schedule)
        for task in dag.tasks:
            found += assets_among(task.inlets) + assets_among(task.outlets)
    return {key: each for each in found if isinstance(each, Asset) for key in each.spellings}


def _find(run: DagRun, call: FindAssetEvents) -> list[AssetEvent]:
    known = _declared(run)
    events = []
    for stored in ask(call).events:
        key = f"uri:{stored.update.uri}"
        if key not in known:
            known[key] = Asset(stored.update.name, stored.update.uri)
        events.append(AssetEvent(stored, known[key]))
    return events


def causes_of(run: DagRun) -> list[AssetEvent]:
    return _find(run, FindAssetEvents(dag_id=run.dag_id, run_id=run.run_id))


def resolve(reference: Keyed, run: DagRun) -> Asset:
    """The asset as this file defines it; else as its newest event has it; else from the reference alone."""
    if declared := _declared(run).get(reference.key):
        return declared
    newest = _find(run, FindAssetEvents(key=reference.key, newest=1))
    return newest[0].asset if newest else Asset(reference.key.partition(":")[2])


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

    @cached_property
    def _events(self) -> list[AssetEvent]:
        events = [
            event
            for event in _find(self._run, FindAssetEvents(key=self._key))
            if (self._after or event.timestamp) <= event.timestamp <= (self._before or event.timestamp)
        ]
        return (events if self._ascending else events[::-1])[: self._limit]

    def __getitem__(self, index: Any) -> Any:
        return self._events[index]

    def __len__(self) -> int:
        return len(self._events)

    def __repr__(self) -> str:
        return repr(self._events)
