"""Routes, whose handlers' signatures say what a request must hold and what the answer holds.

| A parameter | Gets |
|---|---|
| `request`, `context`, `user` | Just that |
| `etag` | The request's If-Match, and the answer's ETag |
| `idempotency` | The request's Idempotency-Key, and whether the answer is a replay |
| `body: Model` | The JSON body |
| `page: Annotated[Page, LISTING]` | The listing's filters, order and paging, from the path and the query |
| of a Struct type | Its fields, each as below |
| any other | The path's variable of that name, or else the query's |
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

import msgspec
from aiohttp import web

from slipstream.api.framework import http
from slipstream.api.framework.etags import CONDITIONAL_METHODS, ETag
from slipstream.api.framework.idempotency import REPLAYED_HEADER, Idempotency
from slipstream.api.framework.paging import Page, paging_parameters
from slipstream.common.errors import InvalidError, did_you_mean
from slipstream.core.access import Action
from slipstream.store.reads.list_queries import Listing

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[object]])
ALL = "~"  # in place of an id in a list's path
VARIABLE = re.compile(r"\{(\w+)(?::[^{}]*)?\}")
_SUPPLIED: dict[str, Callable[[web.Request], object]] = {
    "request": lambda request: request,
    "context": http.context_of,
    "user": lambda request: request[http.USER],
    "idempotency": Idempotency,
}


class Parameter(NamedTuple):
    type: Any
    required: bool = False


@dataclass(frozen=True)
class Route(web.AbstractRouteDef):
    method: str
    path: str
    action: Action | None  # None: it needs no login
    function: Callable[..., Awaitable[object]]
    status: int  # the HTTP status of a successful response
    media: Sequence[str]  # the media types that it may answer with, besides JSON

    def register(self, router: web.UrlDispatcher) -> list[web.AbstractRoute]:
        return web.route(self.method, self.path, self.handle).register(router)

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def _signature(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def listing(self) -> Listing | None:
        return get_args(self.hints["page"])[1] if "page" in self.hints else None

    @cached_property
    def _groups(self) -> dict[str, type[msgspec.Struct]]:
        kinds = {name: self.hints[name] for name in self._signature if name != "body"}
        return {name: kind for name, kind in kinds.items() if isinstance(kind, msgspec.StructMeta)}  # type: ignore[misc]

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The route's path and query parameters, by name."""
        found = {name: Parameter(str) for name in VARIABLE.findall(self.path)}
        if listing := self.listing:
            kinds = {name: offered.type for name, offered in listing.filters.items()}
            kinds |= paging_parameters(has_cursors=listing.has_cursors)
            found = {name: Parameter(kind) for name, kind in kinds.items()} | found
        for name, declared in self._signature.items():
            if group := self._groups.get(name):
                found |= {
                    one.name: Parameter(one.type, one.required) for one in msgspec.structs.fields(group)
                }
            elif name not in (*_SUPPLIED, "etag", "body", "page"):
                found[name] = Parameter(self.hints[name], declared.default is declared.empty)
        return found

    @property
    def is_conditional(self) -> bool:
        return "etag" in self._signature and self.method in CONDITIONAL_METHODS

    async def handle(self, request: web.Request) -> web.StreamResponse:
        given, arguments = self._read_parameters(request), dict[str, object]()
        etag = ETag(request)
        if self.method != "GET" and etag.has_if_match and not self.is_conditional:
            raise web.HTTPPreconditionFailed(text="this route cannot check If-Match, so nothing was done")
        for name in self._signature:
            if name in _SUPPLIED:
                arguments[name] = _SUPPLIED[name](request)
            elif name == "etag":
                arguments[name] = etag
            elif name == "body":
                arguments[name] = await http.read_body(request, self.hints[name])
            elif name == "page" and self.listing:
                arguments[name] = _page(request, self.listing, given)
            elif group := self._groups.get(name):
                arguments[name] = group(
                    **{one: given[one] for one in group.__struct_fields__ if one in given}
                )
            elif name in given:
                arguments[name] = given[name]
        answer = await self.function(**arguments)
        if isinstance(answer, web.StreamResponse):
            return answer
        response = web.Response(status=204) if answer is None else http.respond(answer, self.status)
        response.etag = etag.announced
        if isinstance(idempotency := arguments.get("idempotency"), Idempotency) and idempotency.is_replay:
            response.headers[REPLAYED_HEADER] = "true"
        return response

    def _read_parameters(self, request: web.Request) -> dict[str, Any]:
        path, known = request.match_info, self.parameters
        given = {
            name: http.read_parameter(name, [path[name]], known[name].type) for name in known.keys() & path
        }
        for name in request.query:
            if name in known:
                if name not in given:
                    given[name] = http.read_parameter(name, request.query.getall(name), known[name].type)
            elif self.action:  # routes without a login, such as probes and pages, ignore unknown parameters
                offered = [name for name in known if name not in path]
                advice = did_you_mean(name, offered) or f"; there are {', '.join(offered) or 'none'}"
                raise InvalidError(name, f"no such parameter{advice}")
        for name, parameter in known.items():
            if parameter.required and name not in given:
                raise InvalidError(name, "it is required")
        return given


def _page(request: web.Request, listing: Listing, given: Mapping[str, Any]) -> Page:
    filters = {
        name: value
        for name, value in given.items()
        if name in listing.filters and request.match_info.get(name) != ALL
    }
    paging = {
        name: given[name] for name in paging_parameters(has_cursors=listing.has_cursors) if name in given
    }
    paging.setdefault("limit", listing.page_size)
    return Page(http.context_of(request).database.api, listing, filters, **paging)


class Routes(list[Route]):
    def add(
        self, method: str, path: str, action: Action | None, *, status: int = 200, media: Sequence[str] = ()
    ) -> Callable[[Handler], Handler]:
        def add_route(function: Handler) -> Handler:
            self.append(Route(method, path, action, function, status, media))
            return function

        return add_route

    def get(
        self, path: str, action: Action | None, *, media: Sequence[str] = ()
    ) -> Callable[[Handler], Handler]:
        return self.add("GET", path, action, media=media)

    def post(self, path: str, action: Action | None, *, status: int = 200) -> Callable[[Handler], Handler]:
        return self.add("POST", path, action, status=status)

    def put(self, path: str, action: Action | None, *, status: int = 200) -> Callable[[Handler], Handler]:
        return self.add("PUT", path, action, status=status)

    def patch(self, path: str, action: Action | None) -> Callable[[Handler], Handler]:
        return self.add("PATCH", path, action)

    def delete(self, path: str, action: Action | None) -> Callable[[Handler], Handler]:
        return self.add("DELETE", path, action)


def route_behind(handler: object) -> Route | None:
    route = getattr(handler, "__self__", None)
    return route if isinstance(route, Route) else None


def route_of(request: web.Request) -> Route | None:
    """None if there is no such route."""
    return route_behind(request.match_info.handler)
