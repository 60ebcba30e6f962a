"""Encodes users' values as JSON text. What JSON cannot hold exactly is wrapped in a tagged object."""

import json
import math
import re
import sys
from binascii import a2b_base64, b2a_base64
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from enum import Enum
from importlib import import_module
from io import BytesIO
from itertools import chain, filterfalse
from types import ModuleType
from typing import Any

import msgspec

from slipstream.common import limits

_DAG_MODULE = r"unusual_prefix_[0-9a-f]+_(.*)"
_TAG = "__slipstream__"
_TAG_OPENING = f'{{"{_TAG}":'  # cannot occur inside a JSON string, where quotes are escaped
_AS_BASE64 = re.compile(
    rb'%s"(?:bytes|text)","args":\["([A-Za-z0-9+/]*+={0,2})"' % re.escape(_TAG_OPENING).encode()
)
_MAX_DECIMAL_BITS = 14_000  # Python refuses to convert integers of over 4,300 digits
_JSON_TYPES = frozenset({dict, list, str, int, float, bool, type(None)})
_BYTES_PER_ITEM = 16  # counted for each item, so that a value which contains itself soon reaches the limit
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_LARGE = (
    f"the value is larger than the limit of {limits.XCOM_BYTES // limits.MB} MB;"
    " store it elsewhere, and pass its address"
)
_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class UnstorableError(ValueError):
    """A value cannot be stored, or read back."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.path: list[object] = []  # innermost first

    def __str__(self) -> str:
        steps = "".join(f"[{step!r:.60}]" for step in self.path[::-1][:8])
        return f"{self.args[0]} (at value{steps})" if steps else str(self.args[0])


def encode(value: object) -> str:
    """ASCII JSON text from which `decode` gives the value back."""
    if type(value) in (list, dict) and _is_json(value):
        quick = msgspec.json.encode(value)  # several times faster, but it does not escape non-ASCII text
        text = quick.decode() if quick.isascii() else _dumps(value)
    else:
        text = _dumps(_Flattener().flatten(value, 0))
    if len(text) > limits.XCOM_BYTES:
        raise UnstorableError(_TOO_LARGE)
    return text


def encode_as(what: str, value: object) -> str:
    """Like `encode`, but an error names `what` was being stored."""
    try:
        return encode(value)
    except UnstorableError as error:
        error.add_note(f"while storing {what}")
        raise


def decode(text: str) -> Any:
    return _load(text, _READERS) if _TAG_OPENING in text else json.loads(text)


def plain(text: str) -> str:
    """Strict JSON text for showing a value to people. It imports nothing that the value names."""
    return _dumps(_load(text, _VIEWS)) if _TAG_OPENING in text else text


def with_bytes_decoded(data: bytes) -> bytes:
    """The data with the decoded form of its Base64 values appended, so that a search finds text in them."""
    # A match of the wrong length is not our Base64, but a user's own JSON that looks like it.
    encoded = (found for found in _AS_BASE64.findall(data) if len(found) % 4 == 0)
    return b"\0".join([data, *map(a2b_base64, encoded)])


def _load(text: str, converters: Mapping[str, Callable[..., object]]) -> Any:
    return json.loads(text, object_hook=lambda o: converters[o[_TAG]](*o["args"]) if _TAG in o else o)


def _tagged(kind: str, *args: object) -> dict[str, object]:
    return {_TAG: kind, "args": args}


def _base64(data: bytes | bytearray) -> str:
    return b2a_base64(data, newline=False).decode()


def _is(value: object, module: str, name: str) -> bool:
    """Like `isinstance`, but it does not import the library: an unloaded library has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_json(value: object) -> bool:
    """Whether flattening would change nothing. It goes level by level, so that C does most of the work."""
    level, remaining = [value], limits.XCOM_BYTES
    for _ in range(limits.NESTING):
        found: dict[type, list[Any]] = defaultdict(list)
        for item in level:
            found[type(item)].append(item)
        texts, lists, dicts = found[str], found[list], found[dict]
        remaining -= sum(map(len, texts)) + _BYTES_PER_ITEM * sum(map(len, chain(lists, dicts)))
        if remaining < 0 or not _JSON_TYPES.issuperset(found):
            return False
        keys = list(chain.from_iterable(dicts))
        if not {str}.issuperset(map(type, keys)) or _TAG in keys:
            return False
        remaining -= sum(map(len, keys))
        if (
            remaining < 0
            or any(map(_SURROGATE.search, filterfalse(str.isascii, chain(texts, keys))))
            or not all(map(math.isfinite, found[float]))
            or max(map(int.bit_length, found[int]), default=0) > _MAX_DECIMAL_BITS
        ):
            return False
        if not (level := [*chain.from_iterable(lists), *chain.from_iterable(map(dict.values, dicts))]):
            return True
    return False


class _Flattener:
    def __init__(self) -> None:
        self._remaining = limits.XCOM_BYTES  # a low estimate, to refuse a large value before it is all copied

    def flatten(self, value: Any, depth: int) -> object:
        self._remaining -= len(value) if isinstance(value, str | bytes) else 1
        if self._remaining < 0:
            raise UnstorableError(_TOO_LARGE)
        if depth > limits.NESTING:
            raise UnstorableError(f"the value contains itself, or is nested over {limits.NESTING} deep")
        if value is None:
            return None
        if isinstance(value, Enum):
            return self.flatten(value.value, depth + 1)
        if isinstance(value, str):
            if value.isascii() or not _SURROGATE.search(value):
                return value
            return _tagged("text", _base64(value.encode(errors="surrogatepass")))
        if isinstance(value, int):
            return value if value.bit_length() <= _MAX_DECIMAL_BITS else _tagged("int", hex(value))
        if isinstance(value, float):
            return value if math.isfinite(value) else _tagged("float", json.dumps(value))
        if isinstance(value, list):
            return self._each(enumerate(value), depth)
        if isinstance(value, Mapping):
            return self._mapping(value, depth)
        if isinstance(value, tuple):
            return _tagged("tuple", self._each(enumerate(value), depth))
        if isinstance(value, set | frozenset):
            members = sorted(self._each(enumerate(value), depth), key=_dumps)
            return _tagged("set" if isinstance(value, set) else "frozenset", members)
        return _flatten_scalar(value) or self._object(value, depth)

    def _each(self, entries: Iterable[tuple[object, object]], depth: int) -> list[object]:
        flat = []
        for place, item in entries:
            try:
                flat.append(self.flatten(item, depth + 1))
            except UnstorableError as error:
                error.path.append(place)
                raise
        return flat

    def _mapping(self, mapping: Mapping[Any, Any], depth: int) -> object:
        names: dict[str, object] = {}
        for key in mapping:
            name = str(key.value if isinstance(key, Enum) else key)
            if name in names:
                raise UnstorableError(
                    f"the keys {names[name]!r} and {key!r} would both be stored as {name!r}"
                )
            names[name] = key
        keys = [self.flatten(name, depth) for name in names]
        pairs = zip(keys, self._each(mapping.items(), depth), strict=True)
        if _TAG in names or not all(isinstance(key, str) for key in keys):
            return _tagged("dict", list(pairs))
        return dict(pairs)

    def _object(self, value: Any, depth: int) -> object:
        cls = type(value)
        if _is(value, "numpy", "generic") and value.dtype.kind in "biuf" and value.itemsize <= 8:
            return _tagged("numpy", value.dtype.name, self.flatten(value.item(), depth))
        if _is(value, "pandas", "DataFrame"):
            return _tagged("frame", value.shape, _base64(value.to_parquet()))
        if hasattr(cls, "serialize") and hasattr(cls, "deserialize"):
            kind, data = "serialized", value.serialize()
        elif _is(value, "pydantic", "BaseModel"):
            kind, data = "model", value.model_dump(mode="json", by_alias=True)
        elif hasattr(cls, "__dataclass_fields__"):
            fields = import_module("dataclasses").fields(value)
            kind, data = "instance", {field.name: getattr(value, field.name) for field in fields}
        elif hasattr(cls, "__attrs_attrs__"):
            kind, data = "instance", {field.name: getattr(value, field.name) for field in cls.__attrs_attrs__}
        else:
            name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
            raise UnstorableError(f"a value of type {name} cannot be stored")
        version = getattr(cls, "__version__", 0)
        return _tagged(kind, self.flatten(data, depth + 1), cls.__module__, cls.__qualname__, version)


def _flatten_scalar(value: Any) -> object:
    if isinstance(value, datetime):
        zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
        return _tagged("datetime", value.isoformat(), zone, type(value).__module__.partition(".")[0])
    if isinstance(value, date):
        return _tagged("date", value.isoformat())
    if isinstance(value, time):
        return _tagged("time", value.isoformat())
    if isinstance(value, timedelta):
        # Added to a plain timedelta, because pendulum's subclass redefines the three attributes.
        exact = timedelta.__add__(timedelta(), value)
        return _tagged("timedelta", exact.days, exact.seconds, exact.microseconds)
    if isinstance(value, tzinfo):
        name, offset = getattr(value, "key", None) or getattr(value, "zone", None), value.utcoffset(None)
        if name or offset is not None:
            library = type(value).__module__.partition(".")[0]
            return _tagged("zone", name or int((offset or timedelta()).total_seconds()), library)
    if isinstance(value, bytes | bytearray):
        return _tagged("bytes", _base64(value))
    if _is(value, "decimal", "Decimal"):
        return _tagged("decimal", str(value))
    if _is(value, "uuid", "UUID"):
        return _tagged("uuid", str(value))
    return None


def _read_text(data: str) -> str:
    return a2b_base64(data).decode(errors="surrogatepass")


def _read_datetime(text: str, zone: str | None, library: str) -> object:
    if library == "pandas":  # only pandas can parse its nanoseconds, and NaT
        stamp = import_module("pandas").Timestamp(text)
        return stamp.tz_convert(zone) if zone else stamp
    moment = datetime.fromisoformat(text)
    if zone:
        moment = moment.astimezone(import_module("zoneinfo").ZoneInfo(zone))
    return import_module("pendulum").instance(moment, tz=None) if library == "pendulum" else moment


def import_stored(module: str) -> ModuleType:
    """Import the module of a stored class.

    The name of a DAG file's module has a hash that depends on the Python version, so a module that differs
    only in that hash is accepted too.
    """
    if module not in sys.modules and (wanted := re.fullmatch(_DAG_MODULE, module)):
        for name, loaded in list(sys.modules.items()):
            if (found := re.fullmatch(_DAG_MODULE, name)) and found[1] == wanted[1]:
                return loaded
    return import_module(module)


def _find_class(module: str, qualname: str) -> Any:
    try:
        found: Any = import_stored(module)
        for name in qualname.split("."):
            found = getattr(found, name)
    except (ImportError, AttributeError):
        raise UnstorableError(
            f"the stored value is a {module}.{qualname}, which cannot be imported here;"
            " define the class at the top level of a module"
        ) from None
    return found


def _read_record(fields: dict[str, object], module: str, qualname: str, _version: int) -> object:
    record = object.__new__(_find_class(module, qualname))
    for name, value in fields.items():
        object.__setattr__(record, name, value)  # also when it is frozen
    return record


def _read_instance(fields: dict[str, object], module: str, qualname: str, version: int) -> object:
    """Call the constructor, as Airflow does, so that what `__post_init__` sets is there."""
    cls = _find_class(module, qualname)
    declared = getattr(cls, "__attrs_attrs__", None) or getattr(cls, "__dataclass_fields__", {}).values()
    keywords = {each.name: getattr(each, "alias", each.name) for each in declared if each.init}
    try:
        instance = cls(**{keywords[name]: value for name, value in fields.items() if name in keywords})
    except Exception:  # it needs more than the fields, such as an InitVar, or does not accept its own results
        return _read_record(fields, module, qualname, version)
    for name in fields.keys() - keywords:
        object.__setattr__(instance, name, fields[name])
    return instance


def _read_zone(name: str | int, library: str) -> object:
    if library == "pendulum":
        return import_module("pendulum").timezone(name)
    return import_module("zoneinfo").ZoneInfo(name) if isinstance(name, str) else timezone(timedelta(0, name))


_READERS: dict[str, Callable[..., object]] = {
    "text": _read_text,
    "int": lambda digits: int(digits, 16),
    "float": float,
    "dict": dict,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "datetime": _read_datetime,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": timedelta,
    "zone": _read_zone,
    "bytes": a2b_base64,
    "decimal": lambda text: import_module("decimal").Decimal(text),
    "uuid": lambda text: import_module("uuid").UUID(text),
    "numpy": lambda dtype, number: import_module("numpy").dtype(dtype).type(number),
    "frame": lambda _shape, data: import_module("pandas").read_parquet(BytesIO(a2b_base64(data))),
    "serialized": lambda data, module, name, version: _find_class(module, name).deserialize(data, version),
    "model": lambda data, module, name, _version: _find_class(module, name).model_validate(data),
    "instance": _read_instance,
    "record": _read_record,  # an instance that an earlier release stored
}

# Most kinds are shown as their first argument.
_VIEWS: dict[str, Callable[..., object]] = dict.fromkeys(_READERS, lambda first, *_: first) | {
    "text": lambda data: _read_text(data).encode(errors="backslashreplace").decode(),
    "dict": dict,
    "timedelta": lambda *parts: timedelta(*parts).total_seconds(),
    "bytes": lambda data: a2b_base64(data).decode(errors="backslashreplace"),
    "numpy": lambda _dtype, number: number,
    "frame": lambda shape, _data: f"DataFrame of {shape[0]} rows and {shape[1]} columns",
}
