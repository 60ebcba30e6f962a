"""Web origins, as people write them and as browsers send them."""

import re
from ipaddress import IPv6Address

_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([\w-]+(?:\.[\w-]+)*|\[[0-9a-f:]+\])(?::(\d{1,5}))?/?", re.ASCII)
_DEFAULT_PORTS = {"http": 80, "https": 443}


def read_origin(text: str) -> str:
    """Returns the origin as a browser's Origin header has it, or raises ValueError."""
    if "*" in text:
        raise ValueError(f"{text!r} has a wildcard; name each origin")
    if not text.isascii():
        raise ValueError(f"{text!r} is not ASCII; write its host as browsers send it, with xn--")
    if not (found := _ORIGIN.fullmatch(text.lower())) or not 0 < int(found[3] or 1) < 1 << 16:
        raise ValueError(
            f"{text!r} is not an origin; write it with no path, like https://example.com or http://localhost:3000"
        )
    scheme, host, port = found.groups()
    if host.startswith("["):
        host = f"[{IPv6Address(host[1:-1])}]"
    has_own_port = port and int(port) != _DEFAULT_PORTS.get(scheme)
    return f"{scheme}://{host}:{int(port)}" if has_own_port else f"{scheme}://{host}"
