"""The routes of connections."""

import json
import re
from typing import Annotated, Any, TypedDict, cast

from msgspec import UNSET, Meta, UnsetType

from slipstream.api.admin import bulk
from slipstream.api.admin.secrets import ExportBody, SecretResource, Verbatim, as_text
from slipstream.api.framework import http
from slipstream.api.framework.etags import ETag
from slipstream.api.framework.http import Model, Name, Note, UpdateMask
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.routing import Routes
from slipstream.common.connections import FIELDS
from slipstream.common.errors import InvalidError
from slipstream.common.masked_values import restored, shown
from slipstream.common.masking import MASK, structure_of
from slipstream.core.access import Action, User
from slipstream.protocol.jobs import ConnectionJob, Problem, Tested
from slipstream.services.context import Context
from slipstream.services.secrets import Secret, check_length, checked
from slipstream.store.tables.secrets import CONNECTIONS

routes = Routes()
ALL, ONE = "/api/v2/connections", "/api/v2/connections/{connection_id}"
TEST_SECONDS = 30
_ID = re.compile(r"[\w.-]{1,200}")


class ConnectionBody(Model):
    """A new connection needs its `connection_id` and `conn_type`."""

    connection_id: Name | UnsetType = UNSET
    conn_type: Name | UnsetType = UNSET
    description: Note | UnsetType | None = UNSET
    host: str | UnsetType | None = UNSET
    login: str | UnsetType | None = UNSET
    password: str | UnsetType | None = UNSET
    schema: str | UnsetType | None = UNSET
    port: Annotated[int, Meta(ge=0, le=65535)] | UnsetType | None = UNSET
    extra: str | dict[str, Any] | UnsetType | None = UNSET
    verbatim: Verbatim = False
    team_name: None = None


class ConnectionResponse(TypedDict):
    connection_id: str
    conn_type: str
    description: str | None
    host: str | None
    login: str | None
    password: str | None
    schema: str | None
    port: int | None
    extra: str | None
    team_name: None


class ConnectionList(Counted):
    connections: list[ConnectionResponse]


class ConnectionTest(TypedDict):
    status: bool
    message: str


class _Connections(SecretResource[ConnectionBody]):
    kind = "connection"

    def key_of(self, body: ConnectionBody) -> str:
        if body.connection_id is UNSET:
            raise InvalidError("connection_id", "it is required")
        return body.connection_id

    def made(self, context: Context, key: str, body: ConnectionBody, old: Secret | None) -> Secret:
        if not _ID.fullmatch(key):
            raise InvalidError("connection_id", "an id has 1 to 200 letters, digits, dots, - and _")
        if body.conn_type is UNSET:
            raise InvalidError("conn_type", "it is required")
        return _secret(key, _unmasked(context, key, body, old, None))

    def patched(
        self, context: Context, key: str, body: ConnectionBody, old: Secret, update_mask: UpdateMask
    ) -> Secret:
        if body.connection_id not in (UNSET, key):
            raise InvalidError("connection_id", "it differs from the id in the path")
        return _secret(key, json.loads(old.text) | _unmasked(context, key, body, old, update_mask))


_connections = _Connections()


def _given(body: ConnectionBody, update_mask: UpdateMask) -> dict[str, Any]:
    given = {name: getattr(body, name) for name in http.fields_to_apply(body, update_mask) if name in FIELDS}
    if isinstance(extra := given.get("extra"), dict):
        given["extra"] = as_text("extra", extra)
    elif extra and not isinstance(structure_of(extra), dict):
        raise InvalidError("extra", "it must be a JSON object")
    return given


def _secret(key: str, fields: dict[str, Any]) -> Secret:
    text = json.dumps({name: fields.get(name) for name in FIELDS})
    return checked("connection", key, Secret(text, fields.get("description")))


def _real(key: str, secret: Secret) -> ConnectionResponse:
    return cast(ConnectionResponse, {"connection_id": key, **json.loads(secret.text), "team_name": None})


def _masked(context: Context, key: str, secret: Secret) -> ConnectionResponse:
    real = _real(key, secret)
    extra = real["extra"] and shown(context.secrets.mask, real["extra"], sensitive=False)
    return {**real, "password": real["password"] and MASK, "extra": extra}


def _unmasked(
    context: Context, key: str, body: ConnectionBody, old: Secret | None, update_mask: UpdateMask
) -> dict[str, Any]:
    """The fields that were sent, as they are to be stored."""
    given = _given(body, update_mask)
    hiding = [name for name in ("password", "extra") if MASK in (given.get(name) or "")]
    if body.verbatim or not hiding:
        return given
    real, as_shown = (json.loads(old.text), dict[str, Any](_masked(context, key, old))) if old else ({}, {})
    for name in hiding:
        check_length(name, len(given[name]))
        given[name] = restored(
            name, given[name], real.get(name), as_shown.get(name), sensitive=name == "password"
        )
    return given


@routes.get(ALL, Action.MANAGE_SECRETS)
async def get_connections(context: Context, page: Annotated[Page, CONNECTIONS]) -> ConnectionList:
    """List the connections, with secrets masked."""
    found, total = await _connections.read_page(context, page)
    return {"connections": [_masked(context, *each) for each in found], "total_entries": total}


@routes.get(ONE, Action.MANAGE_SECRETS)
async def get_connection(context: Context, etag: ETag, connection_id: str) -> ConnectionResponse:
    """Get a connection, with secrets masked."""
    return _masked(context, connection_id, await _connections.read(context, etag, connection_id))


@routes.post(ALL, Action.MANAGE_SECRETS, status=201)
async def post_connection(
    context: Context, user: User, etag: ETag, body: ConnectionBody
) -> ConnectionResponse:
    """Create a connection."""
    return _masked(context, *await _connections.create(context, user, etag, body))


@routes.patch(ONE, Action.MANAGE_SECRETS)
async def patch_connection(
    context: Context,
    user: User,
    etag: ETag,
    connection_id: str,
    body: ConnectionBody,
    update_mask: UpdateMask = None,
) -> ConnectionResponse:
    """Change a connection. A *** that is sent back keeps its secret, or is refused if that is not clear."""
    secret = await _connections.update(context, user, etag, connection_id, body, update_mask)
    return _masked(context, connection_id, secret)


@routes.delete(ONE, Action.MANAGE_SECRETS)
async def delete_connection(context: Context, user: User, etag: ETag, connection_id: str) -> None:
    """Delete a connection."""
    await _connections.delete(context, user, etag, connection_id)


@routes.patch(ALL, Action.MANAGE_SECRETS)
async def bulk_connections(context: Context, user: User, body: bulk.Bulk[ConnectionBody]) -> bulk.BulkResult:
    """Create, change and delete connections, all or none."""
    return await bulk.apply(_connections, context, user, body)


@routes.post(f"{ALL}/test", Action.MANAGE_SECRETS)
async def test_connection(context: Context, body: ConnectionBody) -> ConnectionTest:
    """Try a connection with its provider's hook. A *** is taken from the stored connection of that id."""
    key = _connections.key_of(body)
    stored = await context.secrets.read(context.database.api, "connection", key)
    fields = _connections.made(context, key, body, stored).text
    result = await context.runner.ask(
        ConnectionJob(id=context.new_job_id(), conn_id=key, fields=fields, timeout=TEST_SECONDS)
    )
    assert isinstance(result, Tested | Problem)
    if isinstance(result, Problem):
        result = Tested(works=False, message=f"the test failed: {result.cause}")
    return {"status": result.works, "message": context.secrets.mask(result.message)}


@routes.post("/api/v2/exports/connections", Action.MANAGE_SECRETS)
async def export_connections(context: Context, user: User, etag: ETag, body: ExportBody) -> ConnectionList:
    """Get some connections, or all, with their real passwords and extras. The audit log records it."""
    found = await _connections.export(context, user, etag, body)
    return {"connections": [_real(*each) for each in found.items()], "total_entries": len(found)}
