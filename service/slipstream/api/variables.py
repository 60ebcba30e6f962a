"""Variables."""

import json
from typing import Any

from aiohttp import web
from msgspec import UNSET, UnsetType

from slipstream.api import http
from slipstream.api.http import Model, Name, Note, Patching, context_of
from slipstream.api.settings import Resource, restored, shown
from slipstream.core.errors import InvalidError
from slipstream.core.masking import is_sensitive
from slipstream.scheduler.secrets import Secrets, Setting
from slipstream.store.secrets import VARIABLES

routes = web.RouteTableDef()
ALL, ONE = "/api/v2/variables", "/api/v2/variables/{key:.+}"


class NewVariable(Model):
    key: Name
    value: Any
    description: Note | None = None
    team_name: None = None


class VariableChanges(Model):
    key: Name | UnsetType = UNSET
    value: Any = UNSET
    description: Note | UnsetType | None = UNSET
    is_encrypted: bool = True  # so that an answer can be sent back
    team_name: None = None


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2)


def _show(secrets: Secrets, key: str, setting: Setting) -> dict[str, Any]:
    return {
        "key": key,
        "value": shown(secrets, setting.text, sensitive=is_sensitive(key)),
        "description": setting.description,
        "is_encrypted": True,
        "team_name": None,
    }


_variables = Resource("variable", VARIABLES, _show)
routes.get(ALL)(_variables.list)
routes.get(ONE)(_variables.get)
routes.delete(ONE)(_variables.delete)


@routes.post(ALL)
async def create_variable(request: web.Request) -> web.StreamResponse:
    body = await http.read_body(request, NewVariable)
    return await _variables.create(request, body.key, Setting(_text(body.value), body.description))


@routes.patch(ONE)
async def change_variable(request: web.Request) -> web.StreamResponse:
    body, key = await http.read_body(request, VariableChanges), request.match_info["key"]
    given = http.masked(http.read_query(request, Patching).update_mask, body)
    if body.key not in (UNSET, key):
        raise InvalidError("key", "it differs from the key in the path")

    def edit(old: Setting) -> Setting:
        text, description = old
        if "value" in given:
            as_shown = _show(context_of(request).secrets, key, old)["value"]
            text = restored("value", _text(body.value), text, as_shown)
        if "description" in given and body.description is not UNSET:
            description = body.description
        return Setting(text, description)

    return await _variables.update(request, edit)
