"""Accounts and their tokens. Only hashes are stored."""

from datetime import timedelta

from slipstream.store.db import Db


async def password_hash(db: Db, name: str) -> str | None:
    stored: str | None = await db.fetchval("SELECT password_hash FROM account WHERE name = $1", name)
    return stored


async def set_password_hash(db: Db, name: str, hashed: str) -> None:
    """Ends the account's logins too."""
    await db.execute(
        """
        WITH ended AS (DELETE FROM token WHERE account = $1)
        INSERT INTO account VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET password_hash = $2
        """,
        *(name, hashed),
    )


async def add_token(db: Db, digest: bytes, account: str, lifetime: timedelta) -> None:
    await db.execute(
        """
        WITH expired AS (DELETE FROM token WHERE expires_at < now())
        INSERT INTO token VALUES ($1, $2, now() + $3::interval)
        """,
        *(digest, account, lifetime),
    )


async def token_owner(db: Db, digest: bytes) -> str | None:
    name: str | None = await db.fetchval(
        "SELECT account FROM token WHERE digest = $1 AND expires_at > now()", digest
    )
    return name
