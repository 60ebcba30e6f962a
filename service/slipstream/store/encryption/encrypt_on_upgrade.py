"""Encrypts what the released version stored in the clear. A migration cannot, since it has no key."""

import msgspec

from slipstream.core.dag.spec import DagSpec
from slipstream.protocol.jobs import Problem
from slipstream.store.encryption.cipher import Cipher
from slipstream.store.encryption.encrypted_parses import sealed_problem, sealed_version
from slipstream.store.postgres import migrate
from slipstream.store.postgres.db import Connection, to_json
from slipstream.store.tables import files

_FILES_AT_ONCE, _BYTES_AT_ONCE = 500, 16 << 20
_HAS_CLEAR_FILES = f"SELECT true FROM code WHERE key_id = '{files.NO_KEY}' LIMIT 1"


async def encrypt_released_rows(connection: Connection, cipher: Cipher) -> None:
    """Everything is encrypted in one transaction, so an unencrypted file shows that the other rows are
    unencrypted too.
    """
    if not await connection.fetchval(_HAS_CLEAR_FILES):
        return
    async with connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock($1)", migrate.LOCK)
        if not await connection.fetchval(_HAS_CLEAR_FILES):  # another server was first
            return
        await _encrypt_files(connection, cipher)
        await _encrypt_versions(connection, cipher)
        await _encrypt_import_errors(connection, cipher)
    # Postgres would keep the replaced rows in the tables' files until it needs the space.
    await connection.execute("VACUUM FULL code, dag_version, import_error")


async def _encrypt_files(connection: Connection, cipher: Cipher) -> None:
    last = ""
    while rows := await connection.fetch(
        """
        DELETE FROM code WHERE key_id = $1 AND digest = ANY(ARRAY(
            SELECT digest FROM (
                SELECT digest, sum(length(content)) OVER (ORDER BY digest) - length(content) AS before
                FROM code WHERE key_id = $1 AND digest > $2 ORDER BY digest LIMIT $3
            ) page WHERE before < $4
        ))
        RETURNING digest, content
        """,
        *(files.NO_KEY, last, _FILES_AT_ONCE, _BYTES_AT_ONCE),
    ):
        contents = {row["digest"]: row["content"] for row in rows}
        await files.save_files(connection, cipher, contents)
        last = max(contents)


async def _encrypt_versions(connection: Connection, cipher: Cipher) -> None:
    async for row in connection.cursor(
        """SELECT id, spec, fingerprint FROM dag_version WHERE strpos(spec, '"executor_config"') > 0""",
        prefetch=5,
    ):
        spec = msgspec.json.decode(row["spec"], type=DagSpec)
        spec, fingerprint = sealed_version(cipher, spec, row["fingerprint"])
        await connection.execute(
            "UPDATE dag_version SET spec = $2, fingerprint = $3 WHERE id = $1",
            row["id"],
            to_json(spec),
            fingerprint,
        )


async def _encrypt_import_errors(connection: Connection, cipher: Cipher) -> None:
    for row in await connection.fetch("SELECT id, cause, traceback FROM import_error"):
        sealed = sealed_problem(cipher, Problem(cause=row["cause"], traceback=row["traceback"]))
        await connection.execute(
            "UPDATE import_error SET cause = $2, traceback = $3 WHERE id = $1",
            *(row["id"], sealed.cause, sealed.traceback),
        )
    await connection.execute(
        r"UPDATE dag SET schedule_error = split_part(schedule_error, E'\n', 1) WHERE schedule_error <> ''"
    )
