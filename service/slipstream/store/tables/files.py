"""The DAG folder's files and the nodes of its snapshots, encrypted, by the digest of their content.

Each key has rows of its own. To a server with another key a file is just missing, so it stores the file again
if the folder still has it, and the earlier key's row stays for when that key is back.
"""

import asyncio
from collections.abc import Collection, Mapping

from slipstream.common.errors import ConflictError
from slipstream.store.encryption.cipher import Cipher
from slipstream.store.postgres.db import Db

NO_KEY = ""  # the `key_id` of a file that the released version stored, until it has been encrypted
_NO_LIMIT = 1 << 62


async def missing_digests(db: Db, cipher: Cipher, digests: Collection[str]) -> set[str]:
    """Return the digests that are not stored.

    The stored ones are marked as used, so that no sweep deletes them now.
    """
    await db.execute(
        """
        UPDATE code SET unused_since = NULL
        WHERE key_id = $1 AND digest = ANY($2) AND unused_since IS NOT NULL
        """,
        *(cipher.key_id, list(digests)),
    )
    rows = await db.fetch(
        """
        SELECT * FROM unnest($2::text[]) wanted
        WHERE NOT EXISTS (SELECT FROM code WHERE key_id = $1 AND digest = wanted OFFSET 0)
        """,
        *(cipher.key_id, list(digests)),
    )
    return {row["wanted"] for row in rows}


async def save_files(db: Db, cipher: Cipher, contents: Mapping[str, bytes]) -> None:
    sealed = await asyncio.to_thread(list, map(cipher.seal_file, contents.values()))
    await db.execute(
        """
        INSERT INTO code (key_id, digest, size, content)
        SELECT $1, * FROM unnest($2::text[], $3::integer[], $4::bytea[]) ORDER BY 2 ON CONFLICT DO NOTHING
        """,
        *(cipher.key_id, list(contents), list(map(len, contents.values())), sealed),
    )


async def read_files(
    db: Db, cipher: Cipher, digests: Collection[str], most_bytes: int = _NO_LIMIT
) -> dict[str, bytes]:
    """Read files up to about `most_bytes` in all, but at least one if any of them is stored."""
    rows = await db.fetch(
        """
        SELECT digest, content FROM (
            SELECT digest, content, sum(size) OVER (ORDER BY digest) - size AS before
            FROM code WHERE key_id = $1 AND digest = ANY($2)
        ) files WHERE before < $3
        """,
        *(cipher.key_id, list(digests), most_bytes),
    )
    return await asyncio.to_thread(
        dict, ((row["digest"], cipher.unseal_file(row["content"])) for row in rows)
    )


async def read_file(db: Db, cipher: Cipher, digest: str) -> bytes:
    for content in (await read_files(db, cipher, [digest])).values():
        return content
    raise ConflictError(
        "this version's files were encrypted with another key than this server's, and the DAG folder has "
        "changed since. Start the server with that key, or use the newest code"
        if await other_keys(db, cipher)
        else f"no code is stored as {digest}"
    )


async def keys_in_use(db: Db) -> set[str]:
    """Return the ids of the keys that files are encrypted with. The query skips through the index."""
    found = [NO_KEY]
    while key_id := await db.fetchval("SELECT min(key_id) FROM code WHERE key_id > $1", found[-1]):
        found.append(key_id)
    return set(found[1:])


async def other_keys(db: Db, cipher: Cipher | None) -> set[str]:
    return await keys_in_use(db) - {cipher and cipher.key_id}


async def forget_files(db: Db, key_ids: Collection[str]) -> None:
    await db.execute("DELETE FROM code WHERE key_id = ANY($1)", list(key_ids))
