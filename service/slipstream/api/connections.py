"""Connections."""

import json
from typing import Annotated, Any

from aiohttp import web
from msgspec import UNSET, Meta, UnsetType

from slipstream.api import http
from slipstream.api.http import Model, Name, Note, Patching, context_of, respond
from slipstream.api.settings import Resource, restored, shown
from slipstream.core.connections import FIELDS
from slipstream.core.errors import InvalidError
from slipstream.core.jobs import ConnectionJob, Problem, Tested
from slipstream.core.masking import MASK, structure_of
from slipstream.scheduler.secrets import Secrets, Setting
from slipstream.store.secrets import CONNECTIONS

routes = web.RouteTableDef()
ALL, ONE = "/api/v2/connections", "/api/v2/connections/{key}"
TEST_SECONDS = 30


class ConnectionBody(Model):
    connection_id: Annotated[str, Meta(max_length=200, pattern=r"^[\w.-]+\Z")] | UnsetType = UNSET
    conn_type: Name | UnsetType = UNSET
    description: Note | UnsetType | None = UNSET
    host: str | UnsetType | None = UNSET
    login: str | UnsetType | None = UNSET
    password: str | UnsetType | None = UNSET
    schema: str | UnsetType | None = UNSET
    port: Annotated[int, Meta(ge=0, le=65535)] | UnsetType | None = UNSET
    extra: str | dict[str, Any] | UnsetType | None = UNSET
    team_name: None = None


def _given(body: ConnectionBody, update_mask: list[str]) -> dict[str, Any]:
    given = {name: getattr(body, name) for name in http.masked(update_mask, body) if name in FIELDS}
    if isinstance(extra := given.get("extra"), dict):
        given["extra"] = json.dumps(extra)
    elif extra and not isinstance(structure_of(extra), dict):
        raise InvalidError("extra", "it must be a JSON object")
    return given


def _setting(fields: dict[str, Any]) -> Setting:
    return Setting(json.dumps({name: fields.get(name) for name in FIELDS}), fields.get("description"))


def _show(secrets: Secrets, key: str, setting: Setting) -> dict[str, Any]:
    fields = json.loads(setting.text)
    masked = {"password": fields["password"] and MASK}
    masked["extra"] = fields["extra"] and shown(secrets, fields["extra"], sensitive=False)
    return {"connection_id": key, **fields, **masked, "team_name": None}


def _unmasked(secrets: Secrets, key: str, stored: Setting, given: dict[str, Any]) -> dict[str, Any]:
    fields, as_shown = json.loads(stored.text), _show(secrets, key, stored)
    return {
        name: restored(name, value, fields[name], as_shown[name]) if isinstance(value, str) else value
        for name, value in given.items()
    }


def _key_of_new(body: ConnectionBody) -> str:
    if body.connection_id is UNSET or body.conn_type is UNSET:
        raise InvalidError("connection_id" if body.connection_id is UNSET else "conn_type", "it is required")
    return body.connection_id


_connections = Resource("connection", CONNECTIONS, _show)
routes.get(ALL)(_connections.list)
routes.get(ONE)(_connections.get)
routes.delete(ONE)(_connections.delete)


@routes.post(ALL)
async def create_connection(request: web.Request) -> web.StreamResponse:
    body = await http.read_body(request, ConnectionBody)
    return await _connections.create(request, _key_of_new(body), _setting(_given(body, [])))


@routes.post(f"{ALL}/test")
async def test_connection(request: web.Request) -> web.StreamResponse:
    """What the body has still masked is taken from the stored connection of that id."""
    context, body = context_of(request), await http.read_body(request, ConnectionBody)
    key, fields = _key_of_new(body), _given(body, [])
    if stored := await context.secrets.read(context.database.api, "connection", key):
        fields = _unmasked(context.secrets, key, stored, fields)
    job = ConnectionJob(id=context.new_job_id(), conn_id=key, fields=json.dumps(fields), timeout=TEST_SECONDS)
    result = await context.runner.ask(job)
    assert isinstance(result, Tested | Problem)
    if isinstance(result, Problem):
        result = Tested(works=False, message=f"the test failed: {result.cause}")
    return respond({"status": result.works, "message": context.secrets.mask(result.message)})


@routes.patch(ONE)
async def change_connection(request: web.Request) -> web.StreamResponse:
    body, key = await http.read_body(request, ConnectionBody), request.match_info["key"]
    given = _given(body, http.read_query(request, Patching).update_mask)
    if body.connection_id not in (UNSET, key):
        raise InvalidError("connection_id", "it differs from the id in the path")

    def edit(old: Setting) -> Setting:
        return _setting(json.loads(old.text) | _unmasked(context_of(request).secrets, key, old, given))

    return await _connections.update(request, edit)
