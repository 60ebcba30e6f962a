"""The task context's accessors for asset events. Each calls the server only when it is read."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import GeneratorType
from typing import TYPE_CHECKING, Any, TypeVar

from slipstream.common import limits, values
from slipstream.core.dag.assets import AssetUpdate
from slipstream.core.states import RunType
from slipstream.sdk.assets.definitions import (
    Asset,
    AssetAlias,
    AssetRef,
    AssetUriRef,
    Dataset,
    KeyedAsset,
    as_list,
    assets_among,
)

if TYPE_CHECKING:
    from slipstream.sdk.assets.history import AssetEvent, History
    from slipstream.sdk.authoring.operator import BaseOperator
    from slipstream.sdk.runtime.instances import DagRun, TaskInstance

_Value = TypeVar("_Value")


class Metadata:
    """Yielded by a task to describe its update of an asset, perhaps under an alias."""

    def __init__(
        self,
        asset: KeyedAsset | str | None = None,
        extra: Mapping[str, Any] | None = None,
        alias: AssetAlias | str | None = None,
        *,
        target: KeyedAsset | str | None = None,  # Airflow 2's name for `asset`
    ) -> None:
        subject = asset or target
        if subject is None:
            raise TypeError("Metadata needs an asset")
        self.asset = subject
        self.extra = dict(extra or {})
        self.alias = AssetAlias(alias) if isinstance(alias, str) else alias


class _ByAsset(Mapping[Any, _Value]):
    """Takes an asset, a reference or an alias as a key, or as in Airflow 2 its URI or name."""

    def for_asset(self, *, name: str | None = None, uri: str | None = None) -> _Value:
        return self[Asset(name, uri) if name and uri else Asset.ref(name=name or "", uri=uri or "")]

    def for_asset_alias(self, *, name: str) -> _Value:
        return self[AssetAlias(name)]

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _match(wanted: object, among: Mapping[KeyedAsset, Any] | Sequence[KeyedAsset]) -> KeyedAsset | None:
    if isinstance(wanted, str):
        keys: Sequence[str] = AssetUriRef(wanted).key, f"name:{wanted}", f"alias:{wanted}"
    elif isinstance(wanted, KeyedAsset):
        if wanted in among:
            return wanted
        keys = wanted.spellings
    else:
        raise TypeError(f"events are looked up by an asset or an alias, not by {wanted!r:.100}")
    return next((each for key in keys for each in among if key in each.spellings), None)


class TriggeringAssetEventsAccessor(_ByAsset[list["AssetEvent"]]):
    """The events that triggered this run, oldest first, by asset and by alias."""

    def __init__(self, run: "DagRun") -> None:
        self._run = run

    @cached_property
    def _events(self) -> dict[KeyedAsset, list["AssetEvent"]]:
        grouped: dict[KeyedAsset, list[AssetEvent]] = {}
        if self._run.info.run_type == RunType.ASSET_TRIGGERED:
            from slipstream.sdk.assets.history import causes_of

            for event in causes_of(self._run):
                for subject in self._subjects(event):
                    grouped.setdefault(subject, []).append(event)
        return grouped

    def _subjects(self, event: "AssetEvent") -> Sequence[KeyedAsset]:
        return event.asset, *event.source_aliases

    def __getitem__(self, key: object) -> list["AssetEvent"]:
        found = _match(key, self._events)
        return self._events[found] if found else []

    def __contains__(self, key: object) -> bool:
        return _match(key, self._events) is not None

    def __iter__(self) -> Iterator[Any]:
        return iter(self._events)

    def __repr__(self) -> str:
        return repr(dict(self))


class TriggeringDatasetEvents(TriggeringAssetEventsAccessor):
    """Airflow 2's view, whose keys are URIs."""

    def _subjects(self, event: "AssetEvent") -> Sequence[KeyedAsset]:
        return (Dataset(event.uri),)

    def __iter__(self) -> Iterator[str]:
        return (events[0].uri for events in self._events.values())

    def get(self, key: object, default: Any = None) -> Any:
        return self[key] or default


class InletEventsAccessors(_ByAsset["History"]):
    """The past events of each of a task's inlets, which may also be named by position."""

    def __init__(self, run: "DagRun", inlets: object) -> None:
        self._run = run
        self._inlets = as_list(inlets)

    def __getitem__(self, key: object) -> "History":
        from slipstream.sdk.assets.history import History

        inlet = self._inlets[key] if isinstance(key, int) else _match(key, assets_among(self._inlets))
        if not isinstance(inlet, KeyedAsset):
            raise KeyError(f"{key!r} is not an asset among this task's inlets")
        return History(self._run, inlet.key)

    def __iter__(self) -> Iterator[KeyedAsset]:
        return iter(assets_among(self._inlets))

    def __repr__(self) -> str:
        return f"<the events of {list(self)}>"


class OutletEventAccessor:
    """The details that a task attaches to its update of one outlet."""

    def __init__(self) -> None:
        self.extra: dict[str, Any] = {}
        self.added: list[tuple[KeyedAsset, dict[str, Any]]] = []

    def add(self, asset: KeyedAsset | str, extra: Mapping[str, Any] | None = None) -> None:
        """For an alias: update this asset under it."""
        subject = Dataset(asset) if isinstance(asset, str) else asset
        if not isinstance(subject, Asset | AssetRef):
            raise TypeError(f"an alias stands for assets, not for {asset!r:.100}")
        self.added.append((subject, dict(extra or {})))

    def __repr__(self) -> str:
        return f"OutletEventAccessor(extra={self.extra!r})"


class OutletEventAccessors(_ByAsset[OutletEventAccessor]):
    def __init__(self, outlets: object) -> None:
        self._outlets = dict.fromkeys(assets_among(outlets))
        self._accessors: dict[KeyedAsset, OutletEventAccessor] = {}

    def __getitem__(self, key: Any) -> OutletEventAccessor:
        # As in Airflow, one may describe an asset that is no outlet, to no effect.
        subject = _match(key, self._outlets) or (Dataset(key) if isinstance(key, str) else key)
        return self._accessors.setdefault(subject, OutletEventAccessor())

    def __iter__(self) -> Iterator[KeyedAsset]:
        return iter(self._accessors)

    def __repr__(self) -> str:
        return repr(self._accessors)


def outlet_events(ti: "TaskInstance | None") -> OutletEventAccessors:
    if ti is None:
        return OutletEventAccessors(())
    # The accessors are stored on the task instance, so that all copies of its context share them.
    kept: OutletEventAccessors = vars(ti).setdefault("outlet_events", OutletEventAccessors(ti.task.outlets))
    return kept


def outlet_keys(task: "BaseOperator") -> tuple[str, ...]:
    return tuple(sorted({outlet.key for outlet in assets_among(task.outlets)}))


def take_yielded(value: object, context: Mapping[str, Any]) -> bool:
    """Record a value that a task's function has yielded, if it is Metadata."""
    if not isinstance(value, Metadata):
        return False
    outlets = context["outlet_events"]
    outlets[value.asset].extra.update(value.extra)
    if value.alias:
        outlets[value.alias].add(value.asset, value.extra)
    return True


def run_yielding(result: object, context: Mapping[str, Any]) -> None:
    """Takes what a hook or a callback returned. If that is a generator, its code has yet to run."""
    if isinstance(result, GeneratorType):
        for value in result:
            take_yielded(value, context)


def updates(ti: "TaskInstance") -> tuple[AssetUpdate, ...]:
    """The events of a successful try. One asset and extra under several aliases is one event."""
    accessors = outlet_events(ti)
    direct = []
    aliased: dict[tuple[Asset, str], dict[str, None]] = {}
    for outlet in {each.key: each for each in assets_among(ti.task.outlets)}.values():
        if isinstance(outlet, AssetAlias):
            for subject, extra in accessors[outlet].added:
                aliased.setdefault((_resolved(subject, ti), _encoded(extra, subject)), {})[outlet.name] = None
        else:
            asset = _resolved(outlet, ti)
            extra_text = _encoded(accessors[outlet].extra, outlet)
            direct.append(AssetUpdate(name=asset.name, uri=asset.uri, extra=extra_text))
    made = (
        *direct,
        *(
            AssetUpdate(name=asset.name, uri=asset.uri, aliases=tuple(aliases), extra=extra)
            for (asset, extra), aliases in aliased.items()
        ),
    )
    if sum(len(update.extra) for update in made) > limits.XCOM_BYTES:
        raise ValueError(
            f"the extras of its asset events are together over the limit"
            f" of {limits.XCOM_BYTES // limits.MB} MB;"
            " store the data elsewhere, and pass its address"
        )
    return made


def _resolved(subject: KeyedAsset, ti: "TaskInstance") -> Asset:
    if isinstance(subject, Asset):
        return subject
    from slipstream.sdk.assets.history import resolve

    return resolve(subject, ti.dag_run)


def _encoded(extra: object, subject: KeyedAsset) -> str:
    if not isinstance(extra, Mapping | None):
        raise TypeError(f"an event's extra must be a dict, not a {type(extra).__name__} (for {subject!r})")
    return values.encode_as(f"the event of {subject!r}", extra or {})
