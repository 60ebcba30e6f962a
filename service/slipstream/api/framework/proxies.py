"""Finds a request's real client address, host and scheme when it may have come through a proxy."""

import re
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from urllib.parse import quote, urlsplit

from aiohttp import web
from yarl import URL

from slipstream.api.framework.http import context_of
from slipstream.core.settings import Settings

IPV6_SITE_BITS = 56  # one subscriber commonly has every address under such a prefix


def prefix_of(settings: Settings) -> str:
    return urlsplit(settings.base_url).path


def link(request: web.Request, path: str) -> str:
    """Adds the base URL's prefix to one of our paths, for use in a redirect or a page."""
    return prefix_of(context_of(request).settings) + path


def url_of(request: web.Request, path: str, **variables: object) -> URL:
    """The link to a route. The request's own path gives each variable that `variables` lacks."""
    values = {**request.match_info, **variables}
    filled = path.format_map({name: quote(str(value), safe="") for name, value in values.items()})
    return URL(link(request, filled), encoded=True)


def source_of(request: web.Request) -> str:
    """The client's address, or for IPv6 its network."""
    address = _address(request.remote or "")
    # Each proxy appends its peer's address. Entries before that of the last trusted proxy may be forged.
    hops = ",".join(request.headers.getall("X-Forwarded-For", ())).split(",")
    while hops and _is_trusted(request, address) and (earlier := _address(hops.pop())):
        address = earlier
    if isinstance(address, IPv6Address):
        return str(IPv6Network((int(address), IPV6_SITE_BITS), strict=False))
    return str(address)


def host_of(request: web.Request) -> str:
    return (_forwarded(request, "X-Forwarded-Host") or request.headers.get("Host", "")).lower()


def is_known_to_be_https(request: web.Request) -> bool:
    return _forwarded(request, "X-Forwarded-Proto").lower() in ("https", "wss")


def is_from_untrusted_proxy(request: web.Request) -> bool:
    return "X-Forwarded-For" in request.headers and not _is_trusted(request, _address(request.remote or ""))


def _forwarded(request: web.Request, header: str) -> str:
    is_trusted = _is_trusted(request, _address(request.remote or ""))
    return request.headers.get(header, "").partition(",")[0].strip() if is_trusted else ""


def _is_trusted(request: web.Request, address: IPv4Address | IPv6Address | None) -> bool:
    networks = context_of(request).settings.trusted_proxies
    return address is not None and any(address in network for network in networks)


def _address(text: str) -> IPv4Address | IPv6Address | None:
    with_port = re.fullmatch(r"\[(.+)\](?::\d+)?|([\d.]+):\d+", text.strip())
    try:
        address = ip_address(with_port[1] or with_port[2] if with_port else text.strip())
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address
