"""The Idempotency-Key header of a request, and the header that marks an answer as a replay."""

import re

from aiohttp import web

from slipstream.common.limits import IDEMPOTENCY_KEY_LENGTH

KEY_HEADER, REPLAYED_HEADER = "Idempotency-Key", "Idempotent-Replayed"
# The IETF's draft asks for a quoted string as in RFC 8941. Most clients leave the quotes out.
_QUOTED_OR_BARE = re.compile(r'"((?:[ !#-\[\]-~]|\\["\\])+)"|([!#-~][ -~]*)')


class Idempotency:
    """A handler's access to both headers."""

    def __init__(self, request: web.Request) -> None:
        self.key = _read_key(request.headers.getall(KEY_HEADER, []))
        self.is_replay = False


def _read_key(values: list[str]) -> str | None:
    if not values:
        return None
    if len(values) == 1 and (found := _QUOTED_OR_BARE.fullmatch(values[0].strip())):
        key = found[2] or re.sub(r"\\(.)", r"\1", found[1])
        if len(key) <= IDEMPOTENCY_KEY_LENGTH:
            return key
    raise web.HTTPBadRequest(
        text=f"{KEY_HEADER}: send one, of 1 to {IDEMPOTENCY_KEY_LENGTH} printable ASCII characters"
    )
