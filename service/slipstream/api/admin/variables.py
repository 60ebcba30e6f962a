"""The routes of variables."""

from typing import Annotated, Any, TypedDict

from msgspec import UNSET, UnsetType

from slipstream.api.admin import bulk
from slipstream.api.admin.secrets import ExportBody, SecretResource, Verbatim, as_text
from slipstream.api.framework import http
from slipstream.api.framework.etags import ETag
from slipstream.api.framework.http import Model, Name, Note, UpdateMask
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.routing import Routes
from slipstream.common.errors import InvalidError
from slipstream.common.masked_values import restored, shown
from slipstream.common.masking import MASK, is_sensitive
from slipstream.core.access import Action, User
from slipstream.services.context import Context
from slipstream.services.secrets import Forgetting, Secret, check_length, checked
from slipstream.store.tables.secrets import VARIABLES

routes = Routes()
ALL, ONE = "/api/v2/variables", "/api/v2/variables/{variable_key:.+}"


class VariableBody(Model):
    """A new variable needs its `key` and `value`. A value that is not text is stored as JSON."""

    key: Name | UnsetType = UNSET
    value: Any = UNSET
    description: Note | UnsetType | None = UNSET
    verbatim: Verbatim = False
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


class ForgetBody(Model):
    value: str


class ForgetResponse(TypedDict):
    result: Forgetting
    message: str


_FORGETTING: dict[Forgetting, str] = {
    "forgotten": "The value is forgotten, and is no longer masked.",
    "current": "The value stays masked, since a variable, a connection or the server's environment has it"
    " as a secret. Change that first.",
    "unknown": "No such value is remembered. Give the whole secret, without the text around it.",
}


class _Variables(SecretResource[VariableBody]):
    kind = "variable"

    def key_of(self, body: VariableBody) -> str:
        if body.key is UNSET:
            raise InvalidError("key", "it is required")
        return body.key

    def made(self, context: Context, key: str, body: VariableBody, old: Secret | None) -> Secret:
        if body.value is UNSET:
            raise InvalidError("value", "it is required")
        description = (old.description if old else None) if body.description is UNSET else body.description
        return checked(self.kind, key, Secret(_value(context, key, body, old), description))

    def patched(
        self, context: Context, key: str, body: VariableBody, old: Secret, update_mask: UpdateMask
    ) -> Secret:
        given, (text, description) = http.fields_to_apply(body, update_mask), old
        if body.key not in (UNSET, key):
            raise InvalidError("key", "it differs from the key in the path")
        if "value" in given:
            text = _value(context, key, body, old)
        if "description" in given and body.description is not UNSET:
            description = body.description
        return checked(self.kind, key, Secret(text, description))


_variables = _Variables()


def _value(context: Context, key: str, body: VariableBody, old: Secret | None) -> str:
    """What to store for the value that was sent."""
    text = as_text("value", body.value, indent=2)
    if body.verbatim or MASK not in text:
        return text
    check_length("value", len(text))
    as_shown = _masked(context, key, old)["value"] if old else None
    return restored("value", text, old.text if old else None, as_shown, sensitive=is_sensitive(key))


def _real(key: str, secret: Secret) -> VariableResponse:
    text, description = secret
    return {"key": key, "value": text, "description": description, "is_encrypted": True, "team_name": None}


def _masked(context: Context, key: str, secret: Secret) -> VariableResponse:
    return {
        **_real(key, secret),
        "value": shown(context.secrets.mask, secret.text, sensitive=is_sensitive(key)),
    }


@routes.get(ALL, Action.READ_VARIABLES)
async def get_variables(context: Context, page: Annotated[Page, VARIABLES]) -> VariableList:
    """List the variables, with secrets masked."""
    found, total = await _variables.read_page(context, page)
    return {"variables": [_masked(context, *each) for each in found], "total_entries": total}


@routes.get(ONE, Action.READ_VARIABLES)
async def get_variable(context: Context, etag: ETag, variable_key: str) -> VariableResponse:
    """Get a variable, with secrets masked."""
    return _masked(context, variable_key, await _variables.read(context, etag, variable_key))


@routes.post(ALL, Action.MANAGE_SECRETS, status=201)
async def post_variable(context: Context, user: User, etag: ETag, body: VariableBody) -> VariableResponse:
    """Create a variable."""
    return _masked(context, *await _variables.create(context, user, etag, body))


@routes.patch(ONE, Action.MANAGE_SECRETS)
async def patch_variable(
    context: Context,
    user: User,
    etag: ETag,
    variable_key: str,
    body: VariableBody,
    update_mask: UpdateMask = None,
) -> VariableResponse:
    """Change a variable. A *** that is sent back keeps its secret, or is refused if that is not clear."""
    secret = await _variables.update(context, user, etag, variable_key, body, update_mask)
    return _masked(context, variable_key, secret)


@routes.delete(ONE, Action.MANAGE_SECRETS)
async def delete_variable(context: Context, user: User, etag: ETag, variable_key: str) -> None:
    """Delete a variable."""
    await _variables.delete(context, user, etag, variable_key)


@routes.patch(ALL, Action.MANAGE_SECRETS)
async def bulk_variables(context: Context, user: User, body: bulk.Bulk[VariableBody]) -> bulk.BulkResult:
    """Create, change and delete variables, all or none."""
    return await bulk.apply(_variables, context, user, body)


@routes.post("/api/v2/exports/variables", Action.MANAGE_SECRETS)
async def export_variables(context: Context, user: User, etag: ETag, body: ExportBody) -> VariableList:
    """Get the real values of some variables, or of all. The audit log records it."""
    found = await _variables.export(context, user, etag, body)
    return {"variables": [_real(*each) for each in found.items()], "total_entries": len(found)}


@routes.post("/api/v2/secrets/forget", Action.MANAGE_SECRETS)
async def forget_secret(context: Context, user: User, body: ForgetBody) -> ForgetResponse:
    """Stop masking a value that was once a secret. The audit log records it, without the value."""
    check_length("value", len(body.value))
    result = await context.secrets.forget(context.database.api, body.value, user.name)
    return {"result": result, "message": _FORGETTING[result]}
