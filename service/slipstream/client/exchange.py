"""One request and its response: what is sent, and which error a refusal becomes."""

import contextlib
import json
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import msgspec

from slipstream.client.errors import ApiError, ConflictError, NotFoundError, UnavailableError
from slipstream.client.models import Json
from slipstream.client.transport import Response, Transport
from slipstream.common.errors import SlipstreamError

JSON, LINES = "application/json", "application/x-ndjson"
_NOTHING: Mapping[str, str] = MappingProxyType({})
_STOPPING_OR_DOWN = (502, 503, 504)
_REFUSALS: dict[int, type[ApiError]] = {404: NotFoundError, 409: ConflictError}


class Request(NamedTuple):
    method: str
    path: str
    query: Mapping[str, object] = _NOTHING  # None leaves a parameter out, and a list repeats it
    body: object = None
    headers: Mapping[str, str] = _NOTHING
    root: str = "/api/v2"


def checked_url(url: str, source: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        is_bare_url = re.fullmatch(r"[!-~]+", url) and not re.search(r"[@?#]", url)
        if is_bare_url and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.geturl().rstrip("/")
    raise SlipstreamError(f"{source}: write it like https://example.com:8080")


def checked_token(token: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]*", token := token.strip()):
        raise SlipstreamError(f"{source} holds characters that no token has")
    return token


async def exchange(transport: Transport, url: str, token: str, request: Request, seconds: float) -> Response:
    """A successful response, which the caller must close."""
    given = {name: value for name, value in request.query.items() if value is not None}
    target = "?".join(filter(None, [url + request.root + request.path, urlencode(given, doseq=True)]))
    headers = {"Accept": JSON, "Content-Type": JSON, **request.headers}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    body = None if request.body is None else msgspec.json.encode(request.body)
    response = await transport.open(request.method, target, headers, body, seconds)
    if response.status < 300:
        return response
    is_json = (response.header("Content-Type") or "").startswith(JSON)
    with contextlib.closing(response):
        refusal = await read_json(response, seconds) if is_json else {}
    detail = refusal.get("detail")
    if isinstance(detail, list):
        detail = "; ".join(problem["msg"] for problem in detail)
    if response.status in _STOPPING_OR_DOWN:
        raise UnavailableError(detail or not_the_api(response))
    kind = _REFUSALS.get(response.status, ApiError) if detail else ApiError
    raise kind(detail or not_the_api(response), response.status, refusal)


async def read_json(response: Response, seconds: float) -> Json:
    """Reads the whole response, and closes it."""
    body = bytearray()
    with contextlib.closing(response):
        while piece := await response.read(seconds):
            body += piece
    return {} if response.status == 204 else decode(response, body)


def decode(response: Response, text: bytes | bytearray) -> Json:
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    raise SlipstreamError(not_the_api(response))


def not_the_api(response: Response) -> str:
    moved = f", which points to {place}" if (place := response.header("Location")) else ""
    return f"{response.url} gave no answer of Slipstream's, but {response.status} {response.reason}{moved}"
