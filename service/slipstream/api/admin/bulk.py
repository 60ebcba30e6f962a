"""Airflow's bulk requests, except that either all of their actions are done or none is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Generic, Literal, TypedDict

from slipstream.api.admin.shared import Body, Entry, Resource
from slipstream.api.framework.http import Model, Name, UpdateMask
from slipstream.common import limits
from slipstream.common.errors import InvalidError
from slipstream.common.words import listed
from slipstream.core.access import User
from slipstream.services.context import Context

_NAMED_IN_AN_ERROR = 20


class Create(Model, Generic[Body], tag="create", tag_field="action"):
    entities: list[Body]
    action_on_existence: Literal["fail", "skip", "overwrite"] = "fail"


class Update(Model, Generic[Body], tag="update", tag_field="action"):
    entities: list[Body]
    update_mask: UpdateMask = None
    action_on_non_existence: Literal["fail", "skip"] = "fail"


class Delete(Model, Generic[Body], tag="delete", tag_field="action"):
    entities: list[Name | Body]
    action_on_non_existence: Literal["fail", "skip"] = "fail"


class Bulk(Model, Generic[Body]):
    actions: list[Create[Body] | Update[Body] | Delete[Body]]


class BulkError(TypedDict):
    error: str
    status_code: int


class ActionResult(TypedDict):
    success: list[str]
    errors: list[BulkError]


class BulkResult(TypedDict):
    """If any action has an error, nothing was changed, and each `success` is empty."""

    create: ActionResult | None
    update: ActionResult | None
    delete: ActionResult | None


class _RefusedError(Exception):
    """Rolls the transaction back."""


async def apply(
    resource: Resource[Body, Entry], context: Context, user: User, bulk: Bulk[Body]
) -> BulkResult:
    if sum(len(action.entities) or 1 for action in bulk.actions) > limits.LIST_LENGTH:
        raise InvalidError(
            "actions", f"they are over the limit of {limits.LIST_LENGTH:,} entities; split the request"
        )
    results: dict[type, ActionResult] = {type(each): {"success": [], "errors": []} for each in bulk.actions}
    keys = [
        [entity if isinstance(entity, str) else resource.key_of(entity) for entity in action.entities]
        for action in bulk.actions
    ]

    def edit(entries: dict[str, Entry]) -> None:
        for action, named in zip(bulk.actions, keys, strict=True):
            result = results[type(action)]
            if error := _existence_error(resource.kind, action, named, entries):
                result["errors"].append(error)
            else:
                result["success"] += _act(resource, context, action, named, entries)
        if any(result["errors"] for result in results.values()):
            raise _RefusedError

    try:
        await resource.change(context, user.name, {key for named in keys for key in named}, edit)
    except _RefusedError:
        for result in results.values():
            result["success"].clear()
    return {"create": results.get(Create), "update": results.get(Update), "delete": results.get(Delete)}


def _existence_error(
    kind: str,
    action: Create[Body] | Update[Body] | Delete[Body],
    keys: Sequence[str],
    entries: dict[str, Entry],
) -> BulkError | None:
    if isinstance(action, Create):
        if len(set(keys)) < len(keys):
            twice = next(key for key, count in Counter(keys).items() if count > 1)
            raise InvalidError("entities", f"the {kind} {twice!r} is there twice")
        policy, problem, status = action.action_on_existence, "exist already", 409
    else:
        policy, problem, status = action.action_on_non_existence, "do not exist", 404
    offending = [key for key in keys if (key in entries) == isinstance(action, Create)]
    if policy != "fail" or not offending:
        return None
    names = listed([*map(repr, offending)], at_most=_NAMED_IN_AN_ERROR)
    return {"error": f"these {kind}s {problem}: {names}", "status_code": status}


def _act(
    resource: Resource[Body, Entry],
    context: Context,
    action: Create[Body] | Update[Body] | Delete[Body],
    keys: Sequence[str],
    entries: dict[str, Entry],
) -> Iterator[str]:
    """Yields the keys that it did not skip."""
    if isinstance(action, Delete):
        yield from (key for key in keys if entries.pop(key, None) is not None)
        return
    for key, body in zip(keys, action.entities, strict=True):
        old = entries.get(key)
        try:
            if isinstance(action, Create) and (old is None or action.action_on_existence == "overwrite"):
                entries[key] = resource.made(context, key, body, old)
            elif isinstance(action, Update) and old is not None:
                entries[key] = resource.patched(context, key, body, old, action.update_mask)
            else:
                continue
        except InvalidError as error:
            raise InvalidError("entities", f"{resource.kind} {key[:250]!r}: {error}") from None
        yield key
