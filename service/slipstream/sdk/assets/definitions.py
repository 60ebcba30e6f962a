"""Assets, references and aliases, and the conditions that `&` and `|` make of them."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self
from urllib.parse import parse_qsl, urlencode, urlsplit, urlunsplit

from slipstream.common import limits
from slipstream.core.dag.assets import Condition, Joined, uri_keys
from slipstream.sdk.unsupported import UnsupportedError

if TYPE_CHECKING:
    from slipstream.sdk.assets.watchers import AssetWatcher


def _checked(text: object, what: str) -> str:
    if not (
        isinstance(text, str)
        and text.strip()
        and len(text) <= limits.ASSET_NAME_LENGTH
        and text.isprintable()
    ):
        raise ValueError(
            f"{what} is printable text of 1 to {limits.ASSET_NAME_LENGTH:,} characters, not {text!r:.100}"
        )
    return str(text)


def normalise(uri: str) -> str:
    """The canonical form of a URI: no password, fragment or trailing slash, and a sorted query."""
    parts = urlsplit(uri)
    if not parts.scheme or parts.scheme.startswith("x-"):
        return uri
    if parts.scheme == "airflow":
        raise ValueError("the scheme 'airflow' is reserved, and cannot be used for an asset")
    host = parts.netloc
    if parts.password:
        warnings.warn("the user and password in an asset's URI are left out", stacklevel=3)
        host = host.rpartition("@")[2]
    query = urlencode(sorted(parse_qsl(parts.query)))
    return urlunsplit((parts.scheme, host, parts.path.rstrip("/") or "/", query, ""))


class BaseAsset:
    """Whatever a DAG can be scheduled on."""

    is_asset_schedule = True

    def condition(self) -> Condition:
        raise NotImplementedError

    def leaves(self) -> Iterator["KeyedAsset"]:
        raise NotImplementedError

    def __and__(self, other: "BaseAsset") -> "AssetAll":
        return AssetAll.joining(self, other) if isinstance(other, BaseAsset) else NotImplemented

    def __or__(self, other: "BaseAsset") -> "AssetAny":
        return AssetAny.joining(self, other) if isinstance(other, BaseAsset) else NotImplemented


class KeyedAsset(BaseAsset):
    """An asset, an asset reference or an alias. The server identifies its events by `key`."""

    key: str

    @property
    def spellings(self) -> tuple[str, ...]:
        """All the keys that refer to this object."""
        return (self.key,)

    def condition(self) -> Condition:
        return self.key

    def leaves(self) -> Iterator["KeyedAsset"]:
        yield self

    def __eq__(self, other: object) -> bool:
        return self.spellings == other.spellings if isinstance(other, KeyedAsset) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.key)


class Asset(KeyedAsset):
    """Data that tasks update and DAGs wait for. Given only a name or a URI, the other is the same."""

    asset_type: ClassVar[str] = "asset"

    def __init__(
        self,
        name: str | None = None,
        uri: object = None,
        *,
        group: str | None = None,
        extra: Mapping[str, Any] | None = None,
        watchers: Iterable["AssetWatcher"] | None = None,
        access_control: "AssetAccessControl | None" = None,
    ) -> None:
        if name is None and uri is None:
            raise TypeError(f"{type(self).__name__} needs a name or a uri")
        given = _checked(name if uri is None else str(uri), "an asset's name or URI")
        self.uri = normalise(given)
        if name is None or name == given:
            name = self.uri if urlsplit(given).password else given
        self.name = _checked(name, "an asset's name")
        if name in ("self", "context"):
            raise ValueError(f"an asset cannot be named {name!r}")
        self.key = f"uri:{self.uri}"
        self.group = self.asset_type if group is None else group
        self.extra = dict(extra or {})
        self.watchers = list(watchers or ())
        self.access_control = access_control

    @staticmethod
    def ref(*, name: str = "", uri: str = "") -> "AssetRef":
        """An asset that is defined elsewhere."""
        if bool(name) == bool(uri):
            raise TypeError("Asset.ref takes either a name or a uri")
        return AssetNameRef(name) if name else AssetUriRef(uri)

    @property
    def spellings(self) -> tuple[str, ...]:
        return *uri_keys(self.uri), f"name:{self.name}"

    def serialize(self) -> dict[str, Any]:
        return {"name": self.name, "uri": self.uri, "group": self.group, "extra": self.extra}

    @classmethod
    def deserialize(cls, data: dict[str, Any], version: int) -> "Asset":
        return (cls if issubclass(cls, Dataset | Model) else Asset)(**data)

    def __fspath__(self) -> str:
        return self.uri

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, uri={self.uri!r})"


class Dataset(Asset):
    """Also takes Airflow 2's arguments, `Dataset(uri, extra)`."""

    asset_type = "dataset"

    def __init__(self, name: str | None = None, uri: object = None, **options: Any) -> None:
        if isinstance(uri, Mapping):
            uri, options["extra"] = None, uri
        if isinstance(name, os.PathLike):
            name = os.fspath(name)
        super().__init__(name, uri, **options)
        if name is None or uri is None:
            self.name = self.uri  # so that two spellings of a URI are equal, as in Airflow 2


class Model(Asset):
    asset_type = "model"


class AssetAccessControl:
    """Slipstream has no teams, so only the default, which allows everybody, is supported."""

    def __init__(self, *, allow_global: bool = True, **teams: object) -> None:
        if not allow_global or any(teams.values()):
            raise UnsupportedError("limiting an asset to teams (AssetAccessControl)")


class AssetRef(KeyedAsset):
    pass


class AssetNameRef(AssetRef):
    def __init__(self, name: str) -> None:
        self.name = _checked(name, "an asset's name")
        self.key = f"name:{name}"

    def __repr__(self) -> str:
        return f"AssetNameRef(name={self.name!r})"


class AssetUriRef(AssetRef):
    def __init__(self, uri: str) -> None:
        self.uri = normalise(_checked(uri, "an asset's URI"))
        self.key = f"uri:{self.uri}"

    def __repr__(self) -> str:
        return f"AssetUriRef(uri={self.uri!r})"


class AssetAlias(KeyedAsset):
    """Stands for the assets that a task names only while it runs."""

    def __init__(self, name: str, *, group: str = "asset") -> None:
        self.name = _checked(name, "an alias's name")
        self.group = group
        self.key = f"alias:{name}"

    def __repr__(self) -> str:
        return f"AssetAlias(name={self.name!r})"


class _Joined(BaseAsset):
    how: ClassVar[Literal["all", "any"]]

    def __init__(self, *objects: BaseAsset) -> None:
        for each in objects:
            if not isinstance(each, BaseAsset):
                raise TypeError(f"a condition on assets holds only assets and aliases, not {each!r:.100}")
        self.objects = objects

    @classmethod
    def joining(cls, left: BaseAsset, right: BaseAsset) -> Self:
        """Combine two conditions. A long chain of `&`, or of `|`, stays flat instead of nesting."""
        return cls(*(left.objects if isinstance(left, cls) else (left,)), right)

    def condition(self) -> Condition:
        return Joined(self.how, tuple(each.condition() for each in self.objects))

    def leaves(self) -> Iterator[KeyedAsset]:
        for each in self.objects:
            yield from each.leaves()

    def __eq__(self, other: object) -> bool:
        return self.condition() == other.condition() if isinstance(other, _Joined) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.condition())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.objects))})"


class AssetAll(_Joined):
    how = "all"


class AssetAny(_Joined):
    how = "any"


def assets_among(given: object) -> list[KeyedAsset]:
    """The assets and aliases in `inlets` or `outlets`. Other objects there are meant for lineage tools."""
    return [each for each in as_list(given) if isinstance(each, KeyedAsset)]


def as_list(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set) else [given]
