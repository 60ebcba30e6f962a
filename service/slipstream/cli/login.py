"""The admin account, and the file through which commands on the server's machine need no login."""

import contextlib
import os
import secrets
from datetime import timedelta
from pathlib import Path

import msgspec

from slipstream.api import auth
from slipstream.cli.access import ACCESS_FILE, Access, read_access
from slipstream.store import accounts
from slipstream.store.db import Db

ADMIN = "admin"
_LOCAL_TOKEN_LIFETIME = timedelta(days=100 * 365)  # it ends when the password changes


async def set_up_admin(db: Db, home: Path, password: str | None, url: str) -> str:
    """Returns how to log in."""
    kept = home / "admin-password"
    is_new = await accounts.password_hash(db, ADMIN) is None
    if password:
        if is_new or not await auth.password_matches(db, ADMIN, password):
            await auth.set_password(db, ADMIN, password)
            kept.unlink(missing_ok=True)
        which = "the password that you set"
    elif is_new:
        password = secrets.token_urlsafe(15)
        _write_privately(kept, f"{password}\n".encode())
        await auth.set_password(db, ADMIN, password)
        which = f"password {password} (shown once, and kept in {kept})"
    else:
        which = (
            f"the password in {kept}"
            if kept.exists()
            else "its earlier password (SLIPSTREAM_ADMIN_PASSWORD resets it)"
        )
    await _grant_local_access(db, home, url)
    return f"POST {url}/auth/token as {ADMIN}, with {which}"


async def _grant_local_access(db: Db, home: Path, url: str) -> None:
    token = ""
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
        token = read_access(home).token
    if not await auth.token_owner(db, token):
        token = await auth.issue_token(db, ADMIN, _LOCAL_TOKEN_LIFETIME)
    _write_privately(home / ACCESS_FILE, msgspec.json.encode(Access(url, token)))


def _write_privately(path: Path, content: bytes) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
