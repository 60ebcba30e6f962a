"""Deletes the secrets that are remembered for masking once no stored data contains them."""

import asyncio
from collections.abc import AsyncIterator
from datetime import timedelta

import msgspec

from slipstream.actions.cleaning import pause_afterwards
from slipstream.common.masking import Masker, searchable
from slipstream.core.webhooks import Endpoint
from slipstream.services.context import Context
from slipstream.store.encryption.encrypted_values import sealed_webhooks, settings_and_waits
from slipstream.store.tables import files, remembered_secrets
from slipstream.store.tables.secrets import lock_for_writing

# A search reads all of history, so it starts only when some secret has not been seen for a week. It then
# covers all secrets except those seen in the last day, which may yet be written to an XCom.
SEARCH_AFTER, RECENT = timedelta(days=7), timedelta(days=1)


async def prune_secrets(context: Context, pause_factor: float) -> None:
    """After each batch, this pauses for `pause_factor` times as long as the batch took."""
    pool, unseal = context.database.api, context.secrets.unseal
    if not await remembered_secrets.unseen_for(pool, SEARCH_AFTER):
        return
    sealed = await remembered_secrets.unseen_for(pool, RECENT)
    ids = await asyncio.to_thread(lambda: {unseal(text): key for key, text in sealed.items()})
    masker, found, texts = await asyncio.to_thread(Masker, ids), set[int](), _stored_texts(context)
    while len(found) < len(ids):
        async with pause_afterwards(pause_factor):
            if (text := await anext(texts, None)) is None:
                break
            found.update(ids[secret] for secret in await asyncio.to_thread(_found_in, masker, text))
    async with pool.acquire() as connection, connection.transaction():
        await lock_for_writing(connection)
        await remembered_secrets.settle(connection, found, sealed.keys() - found, RECENT)


def _found_in(masker: Masker, text: str) -> set[str]:
    return masker.found_in(searchable(text))


async def _stored_texts(context: Context) -> AsyncIterator[str]:
    pool = context.database.api
    async for text in remembered_secrets.history_texts(pool):
        yield text
    for digest in await remembered_secrets.shown_files(pool):
        for content in (await files.read_files(pool, context.cipher, [digest])).values():
            yield content.decode(errors="replace")
    for one in await settings_and_waits(pool):
        yield context.cipher.unseal(one.text) or ""
    for one in await sealed_webhooks(pool):
        if endpoint := context.cipher.unseal(one.text):
            yield " ".join(msgspec.json.decode(endpoint, type=Endpoint).secrets())
