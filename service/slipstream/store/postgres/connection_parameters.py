"""Decides whether each of libpq's connection parameters is honoured, ignored as harmless, or refused."""

import configparser
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from slipstream.common.errors import SlipstreamError
from slipstream.store.postgres import tls
from slipstream.store.postgres.url import read_url

CONNECT_SECONDS = 5

_FOR_ASYNCPG = {"user", "password", "passfile", "dbname", "options", "krbsrvname", "gsslib"}
_HONOURED = {
    *("host", "hostaddr", "port", "service", "connect_timeout", "target_session_attrs"),
    *_FOR_ASYNCPG,
    *tls.PARAMETERS,
}
_HARMLESS = {
    # Every session sets these for itself, and the watchdog finds dead connections.
    *("application_name", "fallback_application_name", "client_encoding", "search_path"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
    *("sslcompression", "sslkeylogfile", "gssdelegation", "load_balance_hosts", "max_protocol_version"),
    # These tune JDBC, SQLAlchemy, Prisma and Supabase's clients.
    *("applicationname", "tcpkeepalive", "sockettimeout", "preparethreshold", "rewritebatchedinserts"),
    *("stringtype", "assumeminserverversion", "prepared_statement_cache_size", "statement_cache_size"),
    *("pgbouncer", "connection_limit", "pool_timeout", "socket_timeout", "supa", "uselibpqcompat"),
}
# Any other value asks for something that cannot be done, and so is refused.
_ONLY = {
    "sslmode": tls.MODES,
    "sslnegotiation": ("postgres", "direct"),
    "ssl_min_protocol_version": tuple(tls.VERSIONS),
    "ssl_max_protocol_version": tuple(tls.VERSIONS),
    "channel_binding": ("disable", "prefer", "require"),
    "target_session_attrs": ("any", "read-write", "read-only", "primary", "standby", "prefer-standby"),
    "targetservertype": ("any", "primary", "master"),
    "gssencmode": ("disable", "allow", "prefer"),
    "sslcertmode": ("allow",),
    "sslsni": ("1",),
    "min_protocol_version": ("3.0",),
    "replication": ("0", "false", "off", "no"),
    "schema": ("slipstream", "public"),  # Prisma's URLs name `public` by default
}
# Any other name is taken for a setting of the server, which refuses those that it does not know. A name
# that is about security, even a misspelt one, must be refused before the password is sent.
_UNSUPPORTED = re.compile(r"(ssl|gss|require|channel|scram_|oauth_)\w*")

# asyncpg reads the variables for the user, the password and the database itself.
_VARIABLES = {
    name: "PG" + name.upper().replace("_", "")
    for name in (
        *("host", "hostaddr", "port", "service", "target_session_attrs", "channel_binding", "require_auth"),
        *("sslmode", "sslnegotiation", "sslrootcert", "sslcert", "sslkey", "sslcrl", "sslcrldir", "sslsni"),
        *("sslcertmode", "ssl_min_protocol_version", "ssl_max_protocol_version", "gssencmode", "requirepeer"),
    )
} | {"connect_timeout": "PGCONNECT_TIMEOUT"}


class Target(NamedTuple):
    """One of a URL's hosts."""

    host: str | None
    port: int | None
    seconds: int
    parameters: dict[str, str]

    def arguments(self) -> dict[str, Any]:
        """The arguments for `asyncpg.connect`.

        Certificates are read again each time, since they get replaced.
        """
        passed = {*_FOR_ASYNCPG, *tls.PARAMETERS, "target_session_attrs"} - {"channel_binding"}
        query = {
            name: value for name, value in self.parameters.items() if name in passed or _is_setting(name)
        }
        return {
            "dsn": f"postgresql://?{urlencode(query)}",
            "host": self.host,
            "port": self.port,
            "timeout": self.seconds,
            "ssl": tls.context(self.parameters),
        }


def targets_of(url: str, environment: Mapping[str, str] = os.environ) -> list[Target]:
    """The hosts to try, in order."""
    parameters = _with_defaults(read_url(url), environment)
    for name, value in parameters.items():
        _check(name, value)
    hosts = parameters.get("hostaddr", parameters.get("host", "")).split(",")
    ports = parameters.get("port", "").split(",")
    if len(ports) not in (1, len(hosts)) or not all(re.fullmatch(r"\d{0,5}", port) for port in ports):
        raise SlipstreamError("the database URL needs one port number, or one for each host")
    if not re.fullmatch(r"-?\d+", seconds := parameters.get("connect_timeout", "0")):
        raise SlipstreamError("the database URL's connect_timeout must be a whole number of seconds")
    # Of several hosts, only the primary is of any use.
    if parameters.setdefault("target_session_attrs", "any") == "any" and len(hosts) > 1:
        parameters["target_session_attrs"] = "primary"
    return [
        Target(
            host or None,
            int(port) if port else None,
            int(seconds) if int(seconds) > 0 else CONNECT_SECONDS,
            tls.resolve(parameters, host),
        )
        for host, port in zip(hosts, ports * (len(hosts) // len(ports)), strict=True)
    ]


def _with_defaults(given: dict[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    """As in libpq, the URL wins over its service, and that over the PG* variables."""
    variables = {name: value for name, variable in _VARIABLES.items() if (value := environment.get(variable))}
    if environment.get("PGREQUIRESSL") == "1":
        variables.setdefault("sslmode", "require")
    if given.get("host", "").startswith("/") and "port" in given:
        # This is the private cluster's form. The variables are then meant for the tasks' databases.
        variables = {}
    service = (variables | given).get("service")
    return variables | (_service(service, environment) if service else {}) | given


def _service(name: str, environment: Mapping[str, str]) -> dict[str, str]:
    path = environment.get("PGSERVICEFILE") or Path("~/.pg_service.conf").expanduser()
    services = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        services.read(path)
        return dict(services[name])
    except (configparser.Error, KeyError):
        raise SlipstreamError(f"cannot read the database's service {name!r} from {path}") from None


def _is_setting(name: str) -> bool:
    return name not in _HONOURED and name not in _HARMLESS and name not in _ONLY


def _check(name: str, value: str) -> None:
    source = f"{name} (or {_VARIABLES[name]})" if name in _VARIABLES else name
    if name in _ONLY and value not in _ONLY[name]:
        allowed = ", ".join(_ONLY[name])
        raise SlipstreamError(f"the database URL's {source} is supported only as one of: {allowed}")
    if _is_setting(name) and _UNSUPPORTED.fullmatch(name):
        raise SlipstreamError(
            f"the database URL's {source} is not supported. To be sure of the server, use sslmode=verify-full"
        )
