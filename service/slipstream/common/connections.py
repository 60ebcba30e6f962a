"""Converts a connection between its URI, its JSON and a dict of fields, and finds the secrets in it."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from slipstream.common.masking import secrets_in, structure_of

FIELDS = ("conn_type", "description", "host", "login", "password", "schema", "port", "extra")
EXTRA_KEY = "__extra__"  # the URI query key for an `extra` that is not a flat dict of strings


def fields_of(text: str) -> dict[str, Any]:
    """Parse a connection's URI or JSON. No ValueError quotes the text, since it may hold a password."""
    return fields_of_json(text) if text.lstrip().startswith("{") else fields_of_uri(text)


def fields_of_json(text: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(text)
    fields.pop("conn_id", None)
    if unknown := fields.keys() - {*FIELDS, "uri"}:
        raise ValueError(f"a connection has no field {min(unknown)!r}; it has {', '.join(FIELDS)}")
    if uri := fields.pop("uri", None):
        fields |= fields_of_uri(uri)
    extra, port = fields.get("extra") or None, fields.get("port") or None
    if port is not None and not str(port).isdecimal():
        raise ValueError("its port is not a whole number")
    return fields | {
        "conn_type": _type_name(fields.get("conn_type") or "") or None,
        "port": port and int(port),
        "extra": extra if extra is None or isinstance(extra, str) else json.dumps(extra),
    }


def fields_of_uri(uri: str) -> dict[str, Any]:
    """The host may have a protocol of its own, as in http://https://user:password@example.com."""
    kind, separator, rest = uri.partition("://")
    if not separator:
        kind, rest = "", uri.removeprefix("//")
    protocol, separator, address = rest.partition("://")
    if not separator or "?" in protocol:
        protocol, address = "", rest
    try:
        parts = urlsplit(f"//{address}")
        port = parts.port
    except ValueError:
        parts = None
    if parts is None or "@" in protocol or ":" in protocol:
        raise ValueError("its URI is malformed; special characters in a password must be percent-encoded")
    host = unquote(parts.hostname or "")
    if "/" in host:  # a path, whose case matters
        host = unquote(parts.netloc.rpartition("@")[2].partition(":")[0])
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    return {
        "conn_type": _type_name(kind.lower()),
        "host": f"{protocol}://{host}" if protocol and host else host,
        "login": parts.username and unquote(parts.username),
        "password": parts.password and unquote(parts.password),
        "schema": unquote(parts.path[1:]),
        "port": port,
        "extra": query.get(EXTRA_KEY, json.dumps(query)) if query else None,
    }


def uri_of(fields: Mapping[str, Any]) -> str:
    kind, login, password = fields["conn_type"], fields["login"], fields["password"]
    protocol, separator, host = (fields["host"] or "").rpartition("://")
    user = quote(login or "", safe="") + ("" if password is None else f":{quote(password, safe='')}")
    address = (f"{user}@" if user else "") + quote(host, safe="")
    if fields["port"]:
        address = f"{address or '@'}:{fields['port']}"
    if fields["schema"]:
        address += f"/{quote(fields['schema'], safe='')}"
    if extra := fields["extra"]:
        query = structure_of(extra)
        if not (query and isinstance(query, dict) and all(isinstance(item, str) for item in query.values())):
            query = {EXTRA_KEY: extra}
        address += ("?" if fields["schema"] else "/?") + urlencode(query)
    scheme = f"{kind.lower().replace('_', '-')}://" if kind else "//"
    return f"{scheme}{protocol}{separator}{address}"


def secrets_of(fields: Mapping[str, Any]) -> list[str]:
    return [*secrets_in(fields.get("password"), sensitive=True), *secrets_in(fields.get("extra"))]


def _type_name(scheme: str) -> str:
    return "postgres" if scheme == "postgresql" else scheme.replace("-", "_")
