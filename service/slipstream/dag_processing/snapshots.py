"""Stores the files that a scan has read, with the snapshot that lists them."""

import asyncio
import contextlib
from collections.abc import Mapping

from slipstream.core.dag import snapshots
from slipstream.dag_processing.folder import DagFolder
from slipstream.dag_processing.source import digest_of
from slipstream.services.context import Context
from slipstream.store.tables import code, files


async def store_snapshot(context: Context, digests: Mapping[str, str], contents: Mapping[str, bytes]) -> str:
    """`digests` has all files, by name. `contents` has those that may not be stored yet, by digest."""
    root, nodes = snapshots.build(digests, digest_of)
    wanted, pool = {**contents, **nodes}, context.database.work
    missing = await files.missing_digests(pool, context.cipher, wanted)
    await files.save_files(pool, context.cipher, {digest: wanted[digest] for digest in missing})
    return root


async def recover_folder(context: Context) -> None:
    """Store the DAG folder again if its snapshot is encrypted with another key.

    The leader's first scan would do so too, but runs that are in progress do not wait for that scan.
    """
    pool = context.database.work
    root = await code.current_snapshot(pool)
    if not (root and await files.missing_digests(pool, context.cipher, [root])):
        return
    with contextlib.suppress(OSError):  # the leader's scan reports it
        found, contents = await asyncio.to_thread(DagFolder(context.settings).scan, {})
        await store_snapshot(
            context, {name: file.digest for name, file in found.items() if file.digest}, contents
        )
