"""Recognises a request that is sent again with the same Idempotency-Key."""

import hashlib
import hmac
import json
from collections.abc import Mapping
from typing import NamedTuple


class RequestIdentity(NamedTuple):
    """What is stored of a request. The key itself is not, and without it nobody can test a guess of the body.

    The server's secret key plays no part, so that every server of a database gives the same answer.
    """

    key_hash: str
    digest: str


def identify(key: str, fields: Mapping[str, object]) -> RequestIdentity:
    """`fields` is the parsed body, so white space, escapes and the order of keys make no difference."""
    body = json.dumps(fields, sort_keys=True).encode()
    return RequestIdentity(
        hashlib.sha256(key.encode()).hexdigest(), hmac.digest(key.encode(), body, "sha256").hex()
    )
