"""Protection against cross-site requests through a user's browser: origin checks, cookies and headers."""

from datetime import timedelta
from urllib.parse import urlsplit

from aiohttp import web

from slipstream.api.framework import proxies
from slipstream.api.framework.http import context_of

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",  # with no-referrer, our own forms would be sent with "Origin: null"
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


async def add_safe_headers(_: web.Request, response: web.StreamResponse) -> None:
    """Adds the default security headers. A page or a static file may set its own policy and caching."""
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)


def refuse_other_sites(request: web.Request) -> None:
    """Browsers say which page a request is from, in headers that no page can set. Programs send neither."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if site is None:
        is_foreign = origin is not None and not _is_ours(request, origin.lower())
    else:
        is_foreign = site not in ("same-origin", "none")  # "none": the user typed the address
    if is_foreign:
        raise web.HTTPForbidden(
            text="this request comes from another site's page; if that is how this server is reached, "
            "start it with that --base-url. Another origin needs --cors-origins, and a token"
        )


def require_same_origin(request: web.Request) -> None:
    if "Origin" not in request.headers and "Sec-Fetch-Site" not in request.headers:
        raise web.HTTPForbidden(
            text="a change made with the session cookie needs an Origin header; programs should use a token"
        )
    refuse_other_sites(request)


def _is_ours(request: web.Request, origin: str) -> bool:
    base = urlsplit(context_of(request).settings.base_url.lower())
    host = proxies.host_of(request)
    is_https = proxies.is_known_to_be_https(request) or (base.scheme, base.netloc) == ("https", host)
    ours = [(base.scheme, base.netloc), ("https", host), *([] if is_https else [("http", host)])]
    return any(origin == _origin(scheme, netloc) for scheme, netloc in ours)


def _origin(scheme: str, netloc: str) -> str:
    return f"{scheme}://{netloc}".removesuffix(":443" if scheme == "https" else ":80")


def set_cookie(
    request: web.Request, response: web.StreamResponse, name: str, value: str, lifetime: timedelta
) -> None:
    # The login page's origin is the best evidence of HTTPS, since a server may also be reached without its
    # proxy.
    reached_at = request.headers.get("Origin") or context_of(request).settings.base_url
    response.set_cookie(
        name,
        value,
        max_age=int(lifetime.total_seconds()),
        path=proxies.link(request, "") or "/",
        httponly=True,
        secure=proxies.is_known_to_be_https(request) or reached_at.lower().startswith("https:"),
        samesite="Lax",  # with Strict, a link to a log from a chat or a mail would arrive logged out
    )
