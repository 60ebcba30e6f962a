"""TLS to the database, with libpq's parameters. Nothing that they ask for is ever weakened."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from slipstream.common.errors import SlipstreamError

MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
VERSIONS = {version.name.replace("_", "."): version for version in ssl.TLSVersion if "TLS" in version.name}
_DEFAULT_FILES = {
    "sslrootcert": "root.crt",
    "sslcrl": "root.crl",
    "sslcert": "postgresql.crt",
    "sslkey": "postgresql.key",
}
PARAMETERS = (
    *("sslmode", "sslnegotiation", "sslpassword", "channel_binding"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version", *_DEFAULT_FILES),
)


def resolve(given: dict[str, str], host: str) -> dict[str, str]:
    """The parameters for one host, with the mode and the files that are to be used."""
    needs_binding = given.get("channel_binding") == "require"
    is_socket = host.startswith("/")
    if needs_binding and (is_socket or not host or given.get("sslmode") == "disable"):
        raise SlipstreamError("the database URL's channel_binding=require needs a host name and TLS")
    if is_socket:
        return given | {"sslmode": "disable", "sslnegotiation": "postgres"}
    files = {name: os.path.expanduser(f"~/.postgresql/{file}") for name, file in _DEFAULT_FILES.items()}
    parameters = {name: path for name, path in files.items() if os.path.exists(path)} | given
    roots = parameters.get("sslrootcert")
    mode = parameters.get("sslmode", "verify-full" if roots == "system" else "prefer")
    if needs_binding:
        # asyncpg cannot bind the login to the channel. Its purpose is to expose a server in the middle,
        # which checking the certificate and the host name does too.
        mode = "verify-full"
    # Anyone can get a certificate from a public authority, so only one for this host name proves anything.
    if mode not in ("disable", "verify-full") and (roots == "system" or (mode == "verify-ca" and not roots)):
        raise SlipstreamError(
            f"the database URL's sslmode={mode} needs a file as sslrootcert. "
            "To trust the system's certificate authorities, use sslmode=verify-full"
        )
    if mode == "verify-full" and "hostaddr" in given and given.get("host") not in (None, given["hostaddr"]):
        raise SlipstreamError("the database URL's hostaddr is not supported with sslmode=verify-full")
    if parameters.get("sslnegotiation") == "direct" and MODES.index(mode) < MODES.index("require"):
        raise SlipstreamError("the database URL's sslnegotiation=direct needs sslmode=require or stricter")
    return parameters | {"sslmode": mode}


def context(parameters: dict[str, str]) -> ssl.SSLContext | None:
    """Return None where TLS is optional.

    That case is left to asyncpg, which insists on TLS when given a context.
    """
    mode, roots = parameters["sslmode"], parameters.get("sslrootcert")
    if MODES.index(mode) < MODES.index("require"):
        return None
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    made.check_hostname = mode == "verify-full"
    made.set_alpn_protocols(["postgresql"])
    made.minimum_version = VERSIONS[parameters.get("ssl_min_protocol_version", "TLSv1.2")]
    made.maximum_version = VERSIONS[parameters.get("ssl_max_protocol_version", "TLSv1.3")]
    if roots and roots != "system":
        with _reading("sslrootcert", roots):
            made.load_verify_locations(roots)
    elif mode == "verify-full":
        made.load_default_certs()
    else:
        made.verify_mode = ssl.CERT_NONE
    if revoked := parameters.get("sslcrl"):
        with _reading("sslcrl", revoked):
            made.load_verify_locations(revoked)
        made.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if own := parameters.get("sslcert"):
        with _reading("sslcert or its sslkey", own):
            made.load_cert_chain(own, parameters.get("sslkey"), parameters.get("sslpassword", ""))
    return made


def explain(error: ssl.SSLCertVerificationError, parameters: dict[str, str]) -> str:
    roots = parameters.get("sslrootcert", "system")
    authorities = "the system's authorities" if roots == "system" else roots
    is_implied = parameters.get("channel_binding") == "require"
    return (
        f"its certificate was checked against {authorities}"
        f"{', in place of channel_binding=require,' if is_implied else ''} and refused: "
        f"{error.verify_message.rstrip('.')}. Use a host name that is in it, and give its authority's "
        "certificate as sslrootcert"
    )


@contextmanager
def _reading(name: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConnectionError(f"cannot read {name} ({path}): {error.strerror}") from error
