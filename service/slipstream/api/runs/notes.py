"""Sets the notes of runs and task instances.

A request checks its note before it changes anything else, since the note may be refused.
"""

from collections.abc import Iterable, Sequence

import asyncpg

from slipstream.actions import rerun
from slipstream.api.framework.etags import ETag
from slipstream.api.framework.paths import RunPath
from slipstream.common.errors import InvalidError
from slipstream.common.masked_values import restored_note
from slipstream.common.masking import MASK
from slipstream.core.access import User
from slipstream.services.context import Context
from slipstream.store.engine import edits
from slipstream.store.reads import listings


def check_notes(
    context: Context, etag: ETag, sent: str | None, stored: Iterable[str | None]
) -> dict[str | None, str | None]:
    """Checks the ETag and the sent note, and returns the new note for each stored note."""
    notes = {}
    for old in set(stored):
        etag.require("the note", old)
        notes[old] = restored_note(context.secrets.mask, sent, old)
    return notes


async def check_run_note(context: Context, etag: ETag, path: RunPath, sent: str | None) -> None:
    if sent or etag.has_if_match:
        run = await rerun.find_run(context.database.api, path.dag_id, path.dag_run_id)
        check_notes(context, etag, sent, [await edits.lock_run_note(context.database.api, run.key)])


async def refuse_if_secrets_are_lost(context: Context, instances: list[int]) -> None:
    """Refuses a note with masks if storing it as it is on these instances would overwrite a masked secret."""
    rows = await listings.INSTANCES.rows(context.database.api, {"id": instances})
    if any(row["note"] != context.secrets.mask_if_any(row["note"]) for row in rows):
        raise InvalidError(
            "note", f"{MASK} would take the place of a note's secret; type the real value there"
        )


async def set_run_note(context: Context, user: User, etag: ETag, path: RunPath, sent: str | None) -> None:
    await _remember_secrets(context, sent)
    async with context.database.api.acquire() as connection, connection.transaction():
        run = await rerun.find_run(connection, path.dag_id, path.dag_run_id)
        old = await edits.lock_run_note(connection, run.key)
        await edits.set_run_note(connection, run, check_notes(context, etag, sent, [old])[old], user.name)


async def set_instance_notes(
    context: Context, user: User, etag: ETag, instances: Sequence[asyncpg.Record], sent: str | None
) -> None:
    await _remember_secrets(context, sent)
    async with context.database.api.acquire() as connection, connection.transaction():
        old = await edits.lock_instance_notes(connection, [row["id"] for row in instances])
        notes = check_notes(context, etag, sent, old.values())
        present = [row for row in instances if row["id"] in old]
        await edits.set_instance_notes(
            connection, present, [notes[old[row["id"]]] for row in present], user.name
        )
    if len(written := set(notes.values())) == 1:
        etag.announce(*written)


async def _remember_secrets(context: Context, note: str | None) -> None:
    """Stores the secrets that a note contains, since one from the environment may be gone after a restart."""
    await context.secrets.remember_those_in(note or "")
