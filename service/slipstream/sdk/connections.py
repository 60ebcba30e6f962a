"""Airflow's Connection, which is read from AIRFLOW_CONN_* if that is set, and otherwise from the database."""

import json
import os
from contextlib import suppress
from typing import Any

from slipstream.common import connections
from slipstream.common.airflow_config import CONNECTION_PREFIX
from slipstream.protocol.calls import GetSetting
from slipstream.sdk.basics import LoggingMixin
from slipstream.sdk.exceptions import AirflowException, AirflowNotFoundException
from slipstream.sdk.helpers import import_string
from slipstream.sdk.providers import manager
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.masking import hide
from slipstream.sdk.unsupported import refuses

# Most other types of connection have their provider's name.
_PROVIDERS_BY_TYPE = {
    "aws": "amazon",
    "gcpbigquery": "google",
    "google_cloud_platform": "google",
    "kubernetes": "cncf.kubernetes",
    "mssql": "microsoft.mssql",
    "redshift": "amazon",
    "slackwebhook": "slack",
    "spark": "apache.spark",
}


@refuses("debug_info id is_encrypted is_extra_encrypted on_db_load rotate_fernet_key")
class Connection(LoggingMixin):
    EXTRA_KEY = connections.EXTRA_KEY

    def __init__(
        self,
        conn_id: str | None = None,
        conn_type: str | None = None,
        description: str | None = None,
        host: str | None = None,
        login: str | None = None,
        password: str | None = None,
        schema: str | None = None,
        port: int | None = None,
        extra: str | dict[str, Any] | None = None,
        uri: str | None = None,
    ) -> None:
        self.conn_id = conn_id
        self.conn_type = conn_type
        self.description = description
        self.host = host
        self.login = login
        self.password = password
        self.schema = schema
        self.port = port
        self.extra = (json.dumps(extra) if extra else None) if isinstance(extra, dict) else extra
        if uri:
            if conn_type or host or login or password or schema or port or extra:
                raise AirflowException("give a connection either a uri or its separate fields, not both")
            vars(self).update(connections.fields_of_uri(uri))
        hide(connections.secrets_of(vars(self)))

    @classmethod
    def get(cls, conn_id: str) -> "Connection":
        name = f"{CONNECTION_PREFIX}{conn_id}".upper()
        if text := os.environ.get(name):
            try:
                return cls(conn_id, **connections.fields_of(text))
            except ValueError as error:
                raise AirflowException(f"{name} is not a connection: {error}") from None
        if text := ask(GetSetting(kind="connection", key=str(conn_id))).text:
            return cls(conn_id, **json.loads(text))
        raise AirflowNotFoundException(f"The conn_id `{conn_id}` isn't defined")

    get_connection_from_secrets = get

    @classmethod
    async def async_get(cls, conn_id: str) -> "Connection":
        import asyncio

        return await asyncio.to_thread(cls.get, conn_id)

    @classmethod
    def from_json(cls, value: str, conn_id: str | None = None) -> "Connection":
        return cls(conn_id, **connections.fields_of_json(value))

    @classmethod
    def from_uri(cls, uri: str, conn_id: str | None = None) -> "Connection":
        return cls(conn_id, uri=uri)

    def get_uri(self) -> str:
        return connections.uri_of(vars(self))

    async def aget_uri(self) -> str:
        return self.get_uri()

    def parse_from_uri(self, uri: str) -> None:
        vars(self).update(connections.fields_of_uri(uri))
        hide(connections.secrets_of(vars(self)))

    def log_info(self) -> str:
        shown = f"Host: {self.host}, Port: {self.port}, Schema: {self.schema}, Login: {self.login}"
        password, extra = ("***" if secret else None for secret in (self.password, self.extra))
        return f"id: {self.conn_id}. {shown}, Password: {password}, extra: {extra}"

    def get_password(self) -> str | None:
        return self.password

    def set_password(self, value: str | None) -> None:
        self.password = value
        hide(connections.secrets_of(vars(self)))

    def get_extra(self) -> str | None:
        return self.extra

    def set_extra(self, value: str | None) -> None:
        self.extra = value
        hide(connections.secrets_of(vars(self)))

    def get_extra_dejson(self, nested: bool = False) -> Any:
        """With `nested`, values that are JSON text are decoded too."""
        try:
            extra = json.loads(self.extra or "{}")
        except json.JSONDecodeError as error:
            self.log.error("The extra of the connection %r is not JSON: %s", self.conn_id, error)
            return {}
        for key in extra if nested else ():
            with suppress(TypeError, json.JSONDecodeError):
                extra[key] = json.loads(extra[key])
        return extra

    @property
    def extra_dejson(self) -> Any:
        return self.get_extra_dejson()

    def to_dict(self, *, prune_empty: bool = False, validate: bool = True) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("conn_id", *connections.FIELDS)}
        fields["extra"] = self.extra_dejson
        return {k: v for k, v in fields.items() if v is not None and v != {}} if prune_empty else fields

    def as_json(self) -> str:
        return json.dumps({k: v for k, v in self.to_dict(prune_empty=True).items() if k != "conn_id"})

    async def aextra_dejson(self) -> Any:
        return self.extra_dejson

    def get_hook(self, *, hook_params: dict[str, Any] | None = None) -> Any:
        """The hook that an installed provider has for this type of connection."""
        kind = str(self.conn_type)
        known = manager.hooks().get(kind)
        if known is None:
            advice = manager.how_to_add(_PROVIDERS_BY_TYPE.get(kind, kind))
            raise AirflowException(
                f'Unknown hook type "{self.conn_type}" of the connection {self.conn_id!r}: '
                f"if a provider has this type, {advice}"
            )
        hook_class = import_string(known.hook_class_name)
        return hook_class(**{hook_class.conn_name_attr: self.conn_id}, **(hook_params or {}))

    def test_connection(self) -> tuple[bool, str]:
        try:
            hook = self.get_hook()
            if not hasattr(hook, "test_connection"):
                return False, f"{type(hook).__name__} cannot test a connection"
            works, message = hook.test_connection()
        except Exception as error:
            return False, str(error) or type(error).__name__
        return bool(works), str(message)

    def __repr__(self) -> str:
        return self.conn_id or ""


class _Connections:
    def get(self, conn_id: str, default_conn: Any = None) -> Any:
        try:
            return self[conn_id]
        except AirflowNotFoundException:
            return default_conn

    def __getitem__(self, conn_id: str) -> Connection:
        return Connection.get(conn_id)

    def __getattr__(self, conn_id: str) -> Connection:
        if conn_id.startswith("__"):  # copying and pickling ask for these
            raise AttributeError(conn_id)
        return self[conn_id]

    def __repr__(self) -> str:
        return "<connections>"


def conn_accessor() -> _Connections:
    """The context's `conn`."""
    return _Connections()
