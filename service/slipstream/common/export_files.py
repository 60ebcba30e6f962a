"""Reads and writes Airflow's export files of variables, connections and pools.

Readers take a file's name and bytes. They raise ExportError, which names the place and never quotes a value.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from slipstream.common import file_formats
from slipstream.common.airflow_config import PREFIXES
from slipstream.common.connections import FIELDS, fields_of_uri, uri_of
from slipstream.common.errors import SlipstreamError
from slipstream.common.file_formats import Format, UnquotedScalar, plain, unique
from slipstream.common.masking import MASK, structure_of

T = TypeVar("T")
Fields = dict[str, Any]  # a connection: each of FIELDS, with None for those that it lacks

# In the output of `airflow ... list -o json` and of the API, each entry has its name in one of these fields.
_NAMED_BY = {"variable": ("key",), "connection": ("conn_id", "connection_id"), "pool": ("pool", "name")}
_DERIVED = {"id", "is_encrypted", "is_extra_encrypted", "get_uri", "team_name", *_NAMED_BY["connection"]}
_UNENCODED_PASSWORD = re.compile(r"#|://[^/?@]*(?:/(?!/)[^?]*|\?[^=]*)@")


class ExportError(SlipstreamError):
    """A file cannot be imported."""


class Variable(NamedTuple):
    value: str
    description: str | None = None


class Pool(NamedTuple):
    slots: int
    description: str | None = None
    include_deferred: bool = False


def variables_in(name: str, data: bytes) -> dict[str, Variable]:
    entries = _entries("variable", name, data)
    # Airflow 3 wraps a value to describe it. To Airflow 2, {"value": 1} is a JSON value like any other.
    wraps = any(_is_described(entry) for entry in entries.values())
    return _each("variable", name, entries, lambda _, entry: _variable(entry, wraps=wraps))


def connections_in(name: str, data: bytes) -> dict[str, Fields]:
    return _each("connection", name, _entries("connection", name, data), connection_of)


def pools_in(name: str, data: bytes) -> dict[str, Pool]:
    return _each("pool", name, _entries("pool", name, data), lambda _, entry: _pool(entry))


def _entries(kind: str, name: str, data: bytes) -> dict[str, Any]:
    try:
        file_format, tree = file_formats.read(name, data)
        if isinstance(tree, dict) and tree.keys() == {f"{kind}s", "total_entries"}:
            tree = tree[f"{kind}s"]
        if isinstance(tree, list):
            return unique(_listed(kind, entry) for entry in tree)
        if not isinstance(tree, dict):
            raise ValueError(f"it must map names to {kind}s, as `airflow {kind}s export` writes it")
        return _of_environment(kind, tree) if file_format == "env" else tree
    except ValueError as error:
        raise ExportError(f"{name}: {error}") from None


def _listed(kind: str, entry: Any) -> tuple[str, Any]:
    fields = entry if isinstance(entry, dict) else {}
    key = next((_text(field, fields[field]) for field in _NAMED_BY[kind] if field in fields), None)
    if key is None:
        raise ValueError(f"each {kind} in a list needs its {_NAMED_BY[kind][0]!r}")
    if f'"{MASK}' in json.dumps(plain(fields)):
        raise ValueError(f"{kind} {key!r} has {MASK} in place of a secret; use the file of `{kind}s export`")
    if kind != "variable":
        return key, fields
    if not fields.keys() & {"value", "val"}:
        raise ValueError(f"variable {key!r} has no value; use the file of `variables export`")
    return key, {"value": fields.get("value", fields.get("val")), "description": fields.get("description")}


def _of_environment(kind: str, assigned: dict[str, str]) -> dict[str, str]:
    """If a .env file sets any AIRFLOW_VAR_* or AIRFLOW_CONN_* variable, only those variables are read."""
    if kind not in PREFIXES or not any(key.startswith((*PREFIXES.values(),)) for key in assigned):
        return assigned
    prefix = PREFIXES[kind]
    return unique(
        (key.removeprefix(prefix).lower(), value) for key, value in assigned.items() if key.startswith(prefix)
    )


def _each(kind: str, name: str, entries: dict[str, Any], read: Callable[[str, Any], T]) -> dict[str, T]:
    found = {}
    for key, entry in entries.items():
        try:
            found[key] = read(key, entry)
        except ValueError as error:
            raise ExportError(f"{name}: {kind} {key!r}: {error}") from None
        except RecursionError:
            raise ExportError(f"{name}: {kind} {key!r}: it is nested too deeply") from None
    return found


def _text(field: str, value: Any) -> str | None:
    if isinstance(value, dict | list):
        raise ValueError(f"its {field} must be text; put it in quotes")
    if plain(value) is None:
        return None
    return (
        value.text
        if isinstance(value, UnquotedScalar)
        else value
        if isinstance(value, str)
        else json.dumps(value)
    )


def _whole(field: str, value: Any, lowest: int, highest: int) -> int:
    digits = re.fullmatch(r"\s*(-?[0-9]{1,10})(?:\.0)?\s*", _text(field, value) or "")
    if not (digits and lowest <= int(digits[1]) <= highest):
        raise ValueError(f"its {field} must be a whole number from {lowest} to {highest:,}")
    return int(digits[1])


def _is_described(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and entry.keys() == {"value", "description"}
        and not isinstance(entry["description"], dict | list)
    )


def _variable(entry: Any, *, wraps: bool) -> Variable:
    description = None
    if _is_described(entry) or (wraps and isinstance(entry, dict) and entry.keys() == {"value"}):
        entry, description = entry["value"], _text("description", entry.get("description"))
    if isinstance(entry, UnquotedScalar) and entry.text.lower() not in ("true", "false", "null", "~"):
        entry = entry.text
    return Variable(entry if isinstance(entry, str) else json.dumps(plain(entry), indent=2), description)


def connection_of(key: str, entry: Any) -> Fields:
    """A connection's fields, from a URI, JSON text or a tree of fields. Raises ValueError."""
    if isinstance(entry, list) and len(entry) == 1:
        entry = entry[0]
    if isinstance(entry, str):
        entry = file_formats.read_json(entry) if entry.lstrip().startswith("{") else {"uri": entry}
    if not isinstance(entry, dict):
        raise ValueError("it must be one URI, or an object with its fields")
    if unknown := entry.keys() - {*FIELDS, "uri", "extra_dejson", *_DERIVED}:
        raise ValueError(f"a connection has no field {min(unknown)!r}; it has {', '.join(FIELDS)}")
    _refuse_team(entry)
    if any(_text(field, entry.get(field)) not in (None, key) for field in _NAMED_BY["connection"]):
        raise ValueError("its conn_id is another name")
    uri = _text("uri", entry.get("uri"))
    given = {field: _text(field, entry.get(field)) for field in FIELDS if field not in ("port", "extra")}
    port = _whole("port", entry["port"], 0, 65535) if _text("port", entry.get("port")) else None
    own: Fields = given | {"port": port, "extra": _extra(entry)}
    of_uri = _uri_fields(uri) if uri else {}
    fields = {field: of_uri.get(field) if own[field] is None else own[field] for field in FIELDS}
    if not fields["conn_type"]:
        raise ValueError(
            "its URI must begin with a type, as in postgres://" if uri else "it has no conn_type"
        )
    if fields["extra"] and not isinstance(structure_of(fields["extra"]), dict):
        raise ValueError("its extra must be a JSON object")
    return fields


def _uri_fields(uri: str) -> Fields:
    if _UNENCODED_PASSWORD.search(uri):  # else user:12#34@host would be the host "user" and its port 12
        raise ValueError("its URI is malformed; special characters in a password must be percent-encoded")
    return {field: value for field, value in fields_of_uri(uri.strip()).items() if value != ""}


def _extra(entry: dict[str, Any]) -> str | None:
    extra, decoded = plain(entry.get("extra")), plain(entry.get("extra_dejson"))
    if extra and decoded:
        raise ValueError("it has both extra and extra_dejson; remove one")
    extra = decoded or extra
    return extra if extra is None or isinstance(extra, str) else json.dumps(extra)


def _pool(entry: Any) -> Pool:
    if not isinstance(entry, dict) or "slots" not in entry:
        raise ValueError('it needs its slots, as in {"slots": 4, "description": "..."}')
    _refuse_team(entry)
    counts_deferred = str(plain(entry.get("include_deferred"))).lower()  # a listing has "False"
    if counts_deferred not in ("true", "false", "none"):
        raise ValueError("its include_deferred must be true or false")
    slots = _whole("slots", entry["slots"], -1, 2**31 - 1)
    return Pool(slots, _text("description", entry.get("description")), counts_deferred == "true")


def _refuse_team(entry: dict[str, Any]) -> None:
    if plain(entry.get("team_name")):
        raise ValueError(
            "it belongs to a team, and Slipstream has none; remove team_name to share it with all"
        )


def variables_file(variables: Mapping[str, Variable], file_format: Format) -> str:
    """The text of an export file. Values stay strings, even JSON ones, so that they import unchanged."""
    tree = {key: each._asdict() if each.description else each.value for key, each in variables.items()}
    return _written(tree, file_format)


def connections_file(connections: Mapping[str, Fields], file_format: Format, *, as_uris: bool = False) -> str:
    tree = {key: {field: fields[field] for field in FIELDS} for key, fields in connections.items()}
    if file_format != "env":
        return _written(tree, file_format)
    return "".join(f"{key}={uri_of(each) if as_uris else json.dumps(each)}\n" for key, each in tree.items())


def pools_file(pools: Mapping[str, Pool], file_format: Format) -> str:
    return _written({name: pool._asdict() for name, pool in pools.items()}, file_format)


def _written(tree: Mapping[str, Any], file_format: Format) -> str:
    """Serialize the tree in ASCII, since Airflow reads files in the locale's encoding."""
    if file_format == "json":
        return json.dumps(tree, indent=2) + "\n"
    import yaml  # slow to import, and most files are JSON

    return yaml.dump(tree, Dumper=yaml.CSafeDumper, sort_keys=False)
