"""Reads a database URL, as libpq, SQLAlchemy, JDBC or a hosting service writes it, into libpq's parameters.

asyncpg reads only some of these forms, and sends any parameter that it does not know to the server.
No error here quotes the URL, since any part of a malformed one may be a piece of the password.
"""

import re
from urllib.parse import unquote, unquote_plus

from slipstream.common.errors import SlipstreamError

_SCHEME = re.compile(r"(jdbc:)?postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_HOST = r"(?:\[[^]/@]+\]|[^][:/@,?#\s]*)(?::\d*)?"
_HOSTS = rf"(?P<hosts>{_HOST}(?:,{_HOST})*)"
# The second form is for a password with a slash that was not percent-encoded.
_BEFORE_QUERY = (
    re.compile(rf"(?:(?P<login>[^/]*)@)?{_HOSTS}(?:/(?P<dbname>[^@?]*|[^/:?]*))?"),
    re.compile(rf"(?P<login>.*)@{_HOSTS}(?:/(?P<dbname>[^@?]*))?"),
)
_QUERY = re.compile(r"\?(?=[\w.-]+=|$)")
_KEYWORD = re.compile(r"(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s'\\]|\\.)+|$))(?:\s+|$)")

# Other drivers' names for libpq's parameters, in lower case.
_SYNONYMS = {
    "database": "dbname",
    "channelbinding": "channel_binding",
    "connecttimeout": "connect_timeout",
    "logintimeout": "connect_timeout",
    "currentschema": "schema",
}


def read_url(text: str) -> dict[str, str]:
    """Names are in lower case, and several hosts or ports have commas between. Empty values are left out."""
    text = text.strip()
    scheme = _SCHEME.match(text)
    is_jdbc = bool(scheme and scheme[1])
    try:
        pairs = _url_pairs(text[scheme.end() :], is_jdbc) if scheme else _keyword_pairs(text)
    except UnicodeDecodeError:
        raise _malformed("write a % that stands for itself as %25") from None
    parameters = {_SYNONYMS.get(name.lower(), name.lower()): value for name, value in pairs if value}
    _translate_tls(parameters, is_jdbc)
    return parameters


def _url_pairs(rest: str, is_jdbc: bool) -> list[tuple[str, str]]:
    before, query = [*_QUERY.split(rest, maxsplit=1), ""][:2]
    parts = next(filter(None, (form.fullmatch(before) for form in _BEFORE_QUERY)), None)
    fields = [field.partition("=") for field in query.split("&") if field]
    if not parts or not all(equals and re.fullmatch(r"[\w.-]+", name) for name, equals, _ in fields):
        raise _malformed("percent-encode any punctuation in the password")
    user, _, password = (parts["login"] or "").partition(":")
    named = {"user": user, "password": password, "dbname": parts["dbname"] or ""}
    pairs = [(name, unquote(value, errors="strict")) for name, value in named.items()]
    for name, _, value in fields:
        # To libpq a plus is a plus, and to the others it is a space. Passwords more often have a plus.
        decode = unquote if name.endswith("password") and not is_jdbc else unquote_plus
        pairs.append((name, decode(value, errors="strict")))
    # SQLAlchemy repeats `host` for each of several.
    in_query = [each for name, value in pairs if name == "host" for each in value.split(",")]
    hosts, ports = zip(*map(_host_and_port, parts["hosts"].split(",")), strict=True)
    hosts = tuple(map(unquote, hosts))
    if in_query:
        hosts, own_ports = zip(*map(_host_and_port, in_query), strict=True)
        ports = own_ports if any(own_ports) else ports
    return [("port", ",".join(ports) if any(ports) else ""), *pairs, ("host", ",".join(hosts))]


def _host_and_port(text: str) -> tuple[str, str]:
    """A socket's folder, and an IPv6 address with no brackets, have no port."""
    found = re.fullmatch(r"(\[.*\]|[^:/]*)(?::(\d*))?", text)
    return (found[1].strip("[]"), found[2] or "") if found else (text, "")


def _keyword_pairs(text: str) -> list[tuple[str, str]]:
    """libpq's other form: `host=db dbname='my data'`."""
    pairs, at = [], 0
    while found := _KEYWORD.match(text, at):
        pairs.append((found[1], re.sub(r"\\(.)", r"\1", found[2] or found[3] or "")))
        at = found.end()
    # With semicolons between the pairs, as .NET writes them, the first value would hold the password.
    if not pairs or at < len(text) or re.search(r"^\w+=[^\s']*;\w+=", text):
        raise _malformed("write it like postgresql://USER:PASSWORD@HOST:5432/DATABASE")
    return pairs


def _translate_tls(parameters: dict[str, str], is_jdbc: bool) -> None:
    """Other drivers' ways to ask for TLS. As in those, an `sslmode` wins over `ssl`."""
    modes = {"true": "verify-full" if is_jdbc else "require", "1": "require", "no-verify": "require"}
    modes |= {"false": "prefer", "0": "prefer"}
    for name in ("sslmode", "ssl", "requiressl"):
        if mode := parameters.pop(name, "").lower():
            parameters.setdefault("sslmode", modes.get(mode, mode))


def _malformed(remedy: str) -> SlipstreamError:
    return SlipstreamError(f"the database URL is malformed: {remedy}")
