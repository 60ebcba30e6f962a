"""Stores the files that a scan has read, with the snapshot that lists them."""

from collections.abc import Mapping

from slipstream.core import snapshots
from slipstream.scheduler.context import Context
from slipstream.scheduler.scan import digest_of
from slipstream.store import code


async def store_snapshot(context: Context, digests: Mapping[str, str], contents: Mapping[str, bytes]) -> str:
    """`digests` has all files, by name. `contents` has those that may not be stored yet, by digest."""
    root, nodes = snapshots.build(digests, digest_of)
    wanted, pool = {**contents, **nodes}, context.database.work
    missing = await code.missing_digests(pool, wanted)
    await code.save_code(pool, {digest: wanted[digest] for digest in missing})
    return root
