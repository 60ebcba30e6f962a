"""The key that encrypts variables and connections: finding it, making one, and refusing a wrong one."""

import base64
import fcntl
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import structlog
from cryptography.fernet import Fernet

from slipstream.core.errors import SlipstreamError
from slipstream.runner.files import read_if_there
from slipstream.scheduler.secrets import Secrets, WrongKeyError
from slipstream.store import secrets as stored
from slipstream.store.db import Database, Db

log = structlog.get_logger()

KEY_FILE = "secret-key"


class Key(NamedTuple):
    given: str | None
    home: Path
    forget_unreadable: bool


async def unlock(database: Database, db: Db, key: Key, of_environment: Sequence[str]) -> Secrets:
    path = key.home / KEY_FILE
    try:
        text = os.fsencode(key.given) if key.given else read_if_there(str(path))
        rows = await stored.all_settings(db)
        if not (text and text.strip()):
            if rows and not key.forget_unreadable:
                raise _refusal(
                    f"there is no key: SLIPSTREAM_SECRET_KEY is not set, and {path} is missing", path
                )
            text = _generate(path)
    except OSError as error:
        raise SlipstreamError(f"cannot keep the secret key in {path}: {error.strerror}") from error
    secrets = Secrets(database, _cipher(text.strip()), of_environment)
    for row in rows:
        try:
            secrets.unseal(row.sealed)
        except WrongKeyError:
            if not key.forget_unreadable:
                source = "SLIPSTREAM_SECRET_KEY" if key.given else f"the key in {path}"
                raise _refusal(f"{source} is not their key", path) from None
            await stored.delete_settings(db, row.kind, [row.key])
            log.warning(f"deleted a {row.kind} whose key was lost", key=row.key)
    await secrets.load(db)
    return secrets


def _refusal(cause: str, path: Path) -> SlipstreamError:
    return SlipstreamError(
        f"the database holds encrypted variables or connections, but {cause}. Nothing was changed. "
        f"Set SLIPSTREAM_SECRET_KEY to the key that they were stored with, or unset it and restore {path} "
        "from the earlier home. If the key is lost for good, start once with --forget-unreadable-secrets, "
        "which deletes them, and enter them again"
    )


def _cipher(text: bytes) -> Fernet:
    """A key in Fernet's own form is used as it is, and any other text as a passphrase."""
    try:
        return Fernet(text)
    except ValueError:
        derived = hashlib.scrypt(text, salt=b"slipstream secret key", n=1 << 14, r=8, p=1, dklen=32)
        return Fernet(base64.urlsafe_b64encode(derived))


def _generate(path: Path) -> bytes:
    """It is on disk before anything is encrypted with it. Servers that start together get the same one."""
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if not (text := file.read().strip()):
            os.fchmod(file.fileno(), 0o600)
            file.write((text := Fernet.generate_key()) + b"\n")
            file.flush()
            os.fsync(file.fileno())
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)
    return text
