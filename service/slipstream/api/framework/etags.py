"""ETag and If-Match, which keep an edit from overwriting one that its author has not seen."""

import json

from aiohttp import hdrs, web

from slipstream.api.framework.http import context_of

CONDITIONAL_METHODS = (hdrs.METH_PATCH, hdrs.METH_DELETE)
_ANY = "*"


class ETag:
    """A handler's access to both headers.

    A `state` argument is all the editable content of one resource, unmasked.
    """

    def __init__(self, request: web.Request | None) -> None:
        self._request = request
        self.announced: str | None = None

    @property
    def has_if_match(self) -> bool:
        return self._request is not None and self._request.headers.get(hdrs.IF_MATCH, _ANY) != _ANY

    def announce(self, state: object) -> None:
        if self._request is not None:
            self.announced = _tag(self._request, state)

    def require(self, what: str, state: object) -> None:
        """Raises 412 unless If-Match matches the state.

        Call it while holding the write's lock. A weak tag is accepted, since proxies that compress responses
        weaken tags.
        """
        if self._request is None or not self.has_if_match:
            return
        if _tag(self._request, state) not in (tag.value for tag in self._request.if_match or ()):
            raise web.HTTPPreconditionFailed(
                text=f"somebody has changed {what} since it was read, so nothing was saved"
            )


UNCONDITIONAL = ETag(None)  # used when one handler calls another


def _tag(request: web.Request, state: object) -> str:
    return context_of(request).secrets.fingerprint(json.dumps(["etag", state]))
