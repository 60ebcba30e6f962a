"""The rules for users' names and passwords, and the kinds of token."""

import re
import unicodedata
from enum import StrEnum

from slipstream.common.errors import InvalidError
from slipstream.protocol.events import SCHEDULER

ADMIN = "admin"  # the first user, and the name under which a home's own commands act
ANONYMOUS = "anonymous"  # the actor of a failed login
NAME_LENGTH_AT_MOST = 100
PASSWORD_LENGTH_AT_LEAST = 12


class TokenKind(StrEnum):
    API = "api"  # made on request, with a name
    LOGIN = "login"  # given to a program for a password
    SESSION = "session"  # in a browser's cookie
    # This kind is kept in a home's access file. It belongs to no user, so changing the users cannot revoke
    # it.
    HOME = "home"


def check_name(name: str) -> None:
    # A colon would end the name in HTTP Basic authentication, and the event log uses brackets for actors that
    # are not users.
    if not re.fullmatch(r"\w[\w.@+-]*", name) or len(name) > NAME_LENGTH_AT_MOST:
        raise InvalidError(
            "username",
            f"use 1 to {NAME_LENGTH_AT_MOST} letters, digits and _ . @ + -, beginning with a letter or digit",
        )
    if unicodedata.normalize("NFKC", name).casefold() in (SCHEDULER, ANONYMOUS):
        raise InvalidError("username", f"{name!r} is reserved, since the audit log uses it")


def check_password(field: str, password: str) -> None:
    if len(password) < PASSWORD_LENGTH_AT_LEAST:
        raise InvalidError(field, f"a password needs at least {PASSWORD_LENGTH_AT_LEAST} characters")
