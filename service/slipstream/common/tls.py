"""Which certificates our clients accept: the same ones on every version of Python."""

import ssl

# Python 3.13 began to set this flag. It refuses a certificate that lacks an extension which RFC 5280 asks
# for, as those of older Kubernetes clusters and of `openssl req -x509` do. Go and curl accept them.
STRICT_FORMAT = ssl.VERIFY_X509_STRICT


def accepting_older_certificates(context: ssl.SSLContext) -> ssl.SSLContext:
    """Turn off the strict format check. The signature chain, the dates and the name are still checked."""
    context.verify_flags &= ~STRICT_FORMAT
    return context
