"""The hashes under which passwords and tokens are stored."""

import asyncio
import hashlib
import hmac
import secrets

_SCRYPT = "scrypt$16384$8$1"
_NO_ACCOUNT = f"{_SCRYPT}$00$00"  # hashed for unknown users too, so that timing reveals no names


def _derive(password: str, recipe: str) -> str:
    _, n, r, p, salt = recipe.split("$")
    key = hashlib.scrypt(
        password.encode(errors="surrogateescape"), salt=bytes.fromhex(salt), n=int(n), r=int(r), p=int(p)
    )
    return f"{recipe}${key.hex()}"


async def hash_password(password: str) -> str:
    return await asyncio.to_thread(_derive, password, f"{_SCRYPT}${secrets.token_hex(16)}")


async def password_matches(stored: str | None, password: str) -> bool:
    stored = stored or _NO_ACCOUNT
    return hmac.compare_digest(stored, await asyncio.to_thread(_derive, password, stored.rpartition("$")[0]))


def new_token() -> str:
    return secrets.token_urlsafe(32)


def digest_of(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogateescape")).digest()
