"""The OpenAPI document, made from the routes' signatures, and the version."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from types import NoneType, UnionType
from typing import Annotated, Any, NotRequired, TypedDict, Union, get_args, get_origin

import msgspec
from aiohttp import web

from slipstream.api.framework import http
from slipstream.api.framework.idempotency import KEY_HEADER, REPLAYED_HEADER
from slipstream.api.framework.routing import VARIABLE, Route, Routes, route_behind
from slipstream.api.framework.sockets import Sends
from slipstream.core.access import LOWEST_ROLE, Action

routes = Routes()
AIRFLOW_VERSION = "3.3.2"  # whose API this follows


class VersionInfo(TypedDict):
    version: str
    git_version: None
    slipstream_version: str


@cache
def own_version() -> str:
    return version("slipstream")


@routes.get("/api/v2/version", None)
async def get_version_info() -> VersionInfo:
    """`version` is that of the Airflow whose API this follows, since clients choose their calls by it."""
    return {"version": AIRFLOW_VERSION, "git_version": None, "slipstream_version": own_version()}


@routes.get("/openapi.json", None)
async def get_openapi(request: web.Request) -> dict[str, Any]:
    """This document."""
    return _document(request.app)


class Mistake(TypedDict):
    type: str
    loc: list[str]
    msg: str


class Refusal(TypedDict):
    detail: str | list[Mistake]
    # These name the run whose id or date a trigger asked for.
    dag_id: NotRequired[str]
    dag_run_id: NotRequired[str]
    url: NotRequired[str]


def routes_of(app: web.Application) -> list[Route]:
    behind = (route_behind(added.handler) for added in app.router.routes())
    return list({(route.method, route.path): route for route in behind if route}.values())


class _Schemas:
    """Hands out empty schemas and fills them in at the end, since they share their components."""

    def __init__(self) -> None:
        self._wanted: list[tuple[Any, dict[str, Any]]] = []

    def of(self, kind: Any) -> dict[str, Any]:
        self._wanted.append((kind, {}))
        return self._wanted[-1][1]

    def any_of(self, kinds: Sequence[Any]) -> dict[str, Any]:
        return {"anyOf": [*map(self.of, kinds)]} if kinds[1:] else self.of(*kinds)

    def as_json(self, *kinds: Any) -> dict[str, Any]:
        return {http.JSON: {"schema": self.any_of(kinds)}}

    def fill(self) -> dict[str, Any]:
        made, components = msgspec.json.schema_components(
            [kind for kind, _ in self._wanted], ref_template="#/components/schemas/{name}"
        )
        for (_, empty), schema in zip(self._wanted, made, strict=True):
            empty |= schema
        _spell_out([components, *(schema for _, schema in self._wanted)])
        # Generators name their classes by title, and drop a schema whose title is taken.
        titles = Counter(schema["title"] for schema in components.values())
        if shared := [name for name, schema in components.items() if titles[schema["title"]] > 1]:
            raise TypeError(f"types of the API share a name, so rename one: {', '.join(shared)}")
        return components


def _spell_out(node: object) -> None:
    """Adds what JSON Schema implies, but generators of clients need to be told."""
    if isinstance(node, dict):
        if node.get("type") == "array" and "prefixItems" not in node:
            node.setdefault("items", {})
        if isinstance(choices := node.get("enum"), list):
            if all(isinstance(choice, str) for choice in choices):
                node["type"] = "string"
            elif choices in ([True], [False]) and isinstance(choices[0], bool):
                node |= {"type": "boolean", "const": node.pop("enum")[0]}
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        _spell_out(child)


@cache
def _document(app: web.Application) -> dict[str, Any]:
    return document(routes_of(app))


def document(described: Sequence[Route]) -> dict[str, Any]:
    schemas, paths, names = _Schemas(), dict[str, dict[str, Any]](), list[str]()
    for route in described:
        if route.path.startswith(("/api/", "/auth/", "/health", "/metrics")):
            names.append(name := route.function.__name__)
            count = names.count(name)  # a function may serve several paths
            operation = {
                "operationId": name if count == 1 else f"{name}_{count}",
                **_operation(route, schemas),
            }
            paths.setdefault(VARIABLE.sub(r"{\1}", route.path), {})[route.method.lower()] = operation
    logins = {"bearer": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Slipstream", "version": own_version()},
        "servers": [{"url": "."}],
        "paths": paths,
        "components": {"schemas": schemas.fill(), "securitySchemes": logins},
    }


def _operation(route: Route, schemas: _Schemas) -> dict[str, Any]:
    in_path = VARIABLE.findall(route.path)
    operation: dict[str, Any] = {
        "summary": route.function.__name__.replace("_", " ").capitalize(),
        "description": " ".join(filter(None, [route.function.__doc__, _needs(route.action)])),
        "tags": [route.function.__module__.rpartition(".")[2]],
        "security": [{"bearer": []}] if route.action else [],
        "parameters": [
            {
                "name": name,
                "in": "path" if name in in_path else "query",
                "required": name in in_path or parameter.required,
                "schema": schemas.of(http.as_read(parameter.type)),
            }
            for name, parameter in route.parameters.items()
        ],
        "responses": {
            **_successes(route, schemas),
            "4XX": {"description": "Refused", "content": schemas.as_json(Refusal)},
        },
    }
    if route.action:
        operation["responses"]["503"] = {"description": "Try again", "content": schemas.as_json(Refusal)}
    if len(offered := [*operation["responses"].get("200", {}).get("content", ())]) > 1:
        # Some generators parse the first media type without asking for it, unless it is a parameter.
        choice = {"type": "string", "enum": offered, "default": offered[0]}
        operation["parameters"].append({"name": "Accept", "in": "header", "required": True, "schema": choice})
    if route.is_conditional:
        about = "The ETag of an earlier answer. If that is out of date, the answer is 412."
        operation["parameters"].append(
            {"name": "If-Match", "in": "header", "description": about, "schema": schemas.of(str)}
        )
    if "idempotency" in route.hints:
        about = "A repeat with the same key and body gets the same run. Another body gets 422."
        operation["parameters"].append(
            {"name": KEY_HEADER, "in": "header", "description": about, "schema": schemas.of(str)}
        )
        about = "It is there if an earlier request made the run."
        operation["responses"][str(route.status)]["headers"] = {
            REPLAYED_HEADER: {"description": about, "schema": schemas.of(bool)}
        }
    if body := route.hints.get("body"):
        operation["requestBody"] = {"required": True, "content": schemas.as_json(body)}
    return operation


def _needs(action: Action | None) -> str:
    return f"It needs the role {LOWEST_ROLE[action]}." if action else "It needs no login."


def _successes(route: Route, schemas: _Schemas) -> dict[str, Any]:
    returned = route.hints["return"]
    if returned is NoneType:
        return {"204": {"description": "Done"}}
    sends: Sends | None = get_args(returned)[1] if get_origin(returned) is Annotated else None
    content: dict[str, Any] = {}
    if not sends:
        choices = get_args(returned) if get_origin(returned) in (Union, UnionType) else [returned]
        if kinds := [one for one in choices if not _is_response(one)]:
            content = schemas.as_json(*kinds)
    for media in route.media:
        if media == http.TEXT:
            content[media] = {"schema": schemas.of(str)}
        else:  # the schema of lines of JSON is that of one line
            content[media] = {"schema": schemas.any_of(sends.kinds)} if sends else {}
    responses = {str(route.status): {"description": "Done", "content": content}}
    if sends and sends.by_websocket:
        responses["101"] = {"description": "A websocket, with the same messages as the lines"}
    return responses


def _is_response(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, web.StreamResponse)
