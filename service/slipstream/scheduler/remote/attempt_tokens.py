"""Tokens that let their bearer run one attempt. A Pod gets one, since others may read its environment."""

import contextlib

from slipstream.services.context import Context
from slipstream.services.secrets import WrongKeyError

_PURPOSE = "may run the attempt "


def token_for(context: Context, attempt: str) -> str:
    return context.secrets.seal(_PURPOSE + attempt)


def attempt_of(context: Context, token: str) -> str | None:
    with contextlib.suppress(WrongKeyError, ValueError):
        if (text := context.secrets.unseal(token)).startswith(_PURPOSE):
            return text.removeprefix(_PURPOSE)
    return None
