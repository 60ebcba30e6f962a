"""The key that encrypts what is stored: finding it, making one, and refusing a wrong one."""

import base64
import fcntl
import functools
import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import structlog
from cryptography.fernet import Fernet

from slipstream.common.errors import SlipstreamError
from slipstream.common.files import read_if_there
from slipstream.common.words import counted
from slipstream.services.secrets import Secrets
from slipstream.store.disk import sync_folder
from slipstream.store.encryption.cipher import Cipher
from slipstream.store.encryption.encrypt_on_upgrade import encrypt_released_rows
from slipstream.store.encryption.encrypted_values import Sealed, all_sealed, forget
from slipstream.store.postgres.db import Connection, Database
from slipstream.store.tables import files

log = structlog.get_logger()

KEY_FILE = "secret-key"
FORGETTING = (
    "which deletes such variables, connections and webhooks, fails such tasks when they wake, and no longer "
    "masks such secrets in old XComs and conf"
)


class Key(NamedTuple):
    given: str | None
    home: Path
    forget_unreadable: bool

    @property
    def path(self) -> Path:
        return self.home / KEY_FILE

    @property
    def source(self) -> str:
        return "SLIPSTREAM_SECRET_KEY" if self.given else f"the key in {self.path}"

    def cipher(self) -> Cipher | None:
        """None if there is no key yet."""
        try:
            text = os.fsencode(self.given) if self.given else read_if_there(str(self.path))
        except OSError as error:
            raise SlipstreamError(f"cannot read the secret key in {self.path}: {error.strerror}") from error
        return _cipher(text.strip()) if text and text.strip() else None

    def why_unfit(self) -> str:
        if self.cipher():
            return f"{self.source} is not their key"
        return f"there is no key: SLIPSTREAM_SECRET_KEY is not set, and {self.path} is missing"


def opens(cipher: Cipher | None, text: str) -> bool:
    return cipher is not None and cipher.unseal(text) is not None


async def unreadable(connection: Connection, key: Key) -> list[Sealed]:
    """Returns the stored values that the key cannot decrypt, and changes nothing.

    If there are any, it raises unless --forget-unreadable-secrets was given.
    """
    cipher = key.cipher()
    lost = [one for one in await all_sealed(connection) if not opens(cipher, one.text)]
    if lost and not key.forget_unreadable:
        raise SlipstreamError(
            f"the database holds encrypted values ({tally(lost)}), but {key.why_unfit()}. Nothing was "
            "changed. Set SLIPSTREAM_SECRET_KEY to the key that they were stored with, or unset it and "
            f"restore {key.path} from the earlier home. If the key is lost for good, start once with "
            f"--forget-unreadable-secrets, {FORGETTING}"
        )
    return lost


def tally(values: Sequence[Sealed]) -> str:
    return ", ".join(counted(number, kind) for kind, number in Counter(one.kind for one in values).items())


async def check_files(connection: Connection, key: Key) -> str | None:
    """Returns a warning if the key cannot decrypt some stored files, and deletes them if that was asked for.

    Such files are no reason to refuse a key: the DAG folder can be read again, and nothing overwrites them.
    """
    if not (others := await files.other_keys(connection, key.cipher())):
        return None
    if key.forget_unreadable:
        await files.forget_files(connection, others)
        return (
            "Forgot the stored files of the DAG folder whose key was lost. Their runs need the newest code."
        )
    return (
        "Stored files of the DAG folder are encrypted with another key. The server reads the folder again, "
        "but earlier code can be shown and run only with that key. If it is lost for good, start once with "
        "--forget-unreadable-secrets, which deletes those files."
    )


async def unlock(
    database: Database,
    connection: Connection,
    key: Key,
    lost: Sequence[Sealed],
    of_environment: Sequence[str],
) -> tuple[Cipher, Secrets]:
    """Loads or creates the key, and loads the secrets. `lost` is the result of `unreadable`."""
    try:
        cipher = key.cipher() or _cipher(_generate(key.path))
    except OSError as error:
        raise SlipstreamError(f"cannot keep the secret key in {key.path}: {error.strerror}") from error
    await forget(connection, lost)
    for one in lost:
        log.warning(f"forgot the value of a {one.kind} whose key was lost", key=one.name)
    if warning := await check_files(connection, key):
        log.warning(warning)
    await encrypt_released_rows(connection, cipher)
    secrets = Secrets(database, cipher, of_environment)
    await secrets.load(connection)
    return cipher, secrets


@functools.cache  # deriving a key from a passphrase is slow on purpose
def _cipher(text: bytes) -> Cipher:
    """A key in Fernet's own form is used as it is, and any other text as a passphrase."""
    try:
        return Cipher(text)
    except ValueError:
        derived = hashlib.scrypt(text, salt=b"slipstream secret key", n=1 << 14, r=8, p=1, dklen=32)
        return Cipher(base64.urlsafe_b64encode(derived))


def _generate(path: Path) -> bytes:
    """Creates the key file, and syncs it before anything is encrypted with the key.

    Servers that start together get the same key.
    """
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if not (text := file.read().strip()):
            os.fchmod(file.fileno(), 0o600)
            file.write((text := Fernet.generate_key()) + b"\n")
            file.flush()
            os.fsync(file.fileno())
    sync_folder(path.parent)
    return text
