"""Variables."""

from typing import Annotated, Any, TypedDict

from msgspec import UNSET, UnsetType

from slipstream.api import bulk, http
from slipstream.api.http import Model, Name, Note, UpdateMask
from slipstream.api.paging import Counted, Page
from slipstream.api.routing import Routes
from slipstream.api.secrecy import restored, shown
from slipstream.api.settings import ExportBody, Settings, as_text
from slipstream.core.errors import InvalidError
from slipstream.core.masking import MASK, is_sensitive
from slipstream.core.roles import Role, User
from slipstream.scheduler.context import Context
from slipstream.scheduler.secrets import Setting, checked
from slipstream.store.secrets import VARIABLES

routes = Routes()
ALL, ONE = "/api/v2/variables", "/api/v2/variables/{variable_key:.+}"


class VariableBody(Model):
    """A new variable needs its `key` and `value`. A value that is not text is stored as JSON."""

    key: Name | UnsetType = UNSET
    value: Any = UNSET
    description: Note | UnsetType | None = UNSET
    is_encrypted: bool = True  # so that an answer can be sent back
    team_name: None = None


class VariableResponse(TypedDict):
    key: str
    value: str
    description: str | None
    is_encrypted: bool
    team_name: None


class VariableList(Counted):
    variables: list[VariableResponse]


class _Variables(Settings[VariableBody]):
    kind = "variable"

    def key_of(self, body: VariableBody) -> str:
        if body.key is UNSET:
            raise InvalidError("key", "it is required")
        return body.key

    def made(self, context: Context, key: str, body: VariableBody, old: Setting | None) -> Setting:
        if body.value is UNSET:
            raise InvalidError("value", "it is required")
        return self.patched(context, key, body, old or Setting(_text(body.value), None), None)

    def patched(
        self, context: Context, key: str, body: VariableBody, old: Setting, update_mask: UpdateMask
    ) -> Setting:
        given, (text, description) = http.fields_to_apply(body, update_mask), old
        if body.key not in (UNSET, key):
            raise InvalidError("key", "it differs from the key in the path")
        if "value" in given and (new := _text(body.value)) != text:
            text = restored("value", new, text, _masked(context, key, old)["value"]) if MASK in new else new
        if "description" in given and body.description is not UNSET:
            description = body.description
        return checked(self.kind, key, Setting(text, description))


_variables = _Variables()


def _text(value: object) -> str:
    return as_text("value", value, indent=2)


def _real(key: str, setting: Setting) -> VariableResponse:
    text, description = setting
    return {"key": key, "value": text, "description": description, "is_encrypted": True, "team_name": None}


def _masked(context: Context, key: str, setting: Setting) -> VariableResponse:
    return {**_real(key, setting), "value": shown(context.secrets, setting.text, sensitive=is_sensitive(key))}


@routes.get(ALL, Role.OPERATOR)
async def get_variables(context: Context, page: Annotated[Page, VARIABLES]) -> VariableList:
    """List the variables, with secrets masked."""
    found, total = await _variables.read_page(context, page)
    return {"variables": [_masked(context, *each) for each in found], "total_entries": total}


@routes.get(ONE, Role.OPERATOR)
async def get_variable(context: Context, variable_key: str) -> VariableResponse:
    """Get a variable, with secrets masked."""
    return _masked(context, variable_key, await _variables.read(context, variable_key))


@routes.post(ALL, Role.ADMIN, status=201)
async def post_variable(context: Context, user: User, body: VariableBody) -> VariableResponse:
    """Create a variable."""
    return _masked(context, *await _variables.create(context, user, body))


@routes.patch(ONE, Role.ADMIN)
async def patch_variable(
    context: Context, user: User, variable_key: str, body: VariableBody, update_mask: UpdateMask = None
) -> VariableResponse:
    """Change a variable. A *** that is sent back keeps the real value."""
    setting = await _variables.update(context, user, variable_key, body, update_mask)
    return _masked(context, variable_key, setting)


@routes.delete(ONE, Role.ADMIN)
async def delete_variable(context: Context, user: User, variable_key: str) -> None:
    """Delete a variable."""
    await _variables.delete(context, user, variable_key)


@routes.patch(ALL, Role.ADMIN)
async def bulk_variables(context: Context, user: User, body: bulk.Bulk[VariableBody]) -> bulk.BulkResult:
    """Create, change and delete variables, all or none."""
    return await bulk.apply(_variables, context, user, body)


@routes.post("/api/v2/exports/variables", Role.ADMIN)
async def export_variables(context: Context, user: User, body: ExportBody) -> VariableList:
    """Get the real values of some variables, or of all. The audit log records it."""
    found = await _variables.export(context, user, body)
    return {"variables": [_real(*each) for each in found.items()], "total_entries": len(found)}
