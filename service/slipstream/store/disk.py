"""Writing files so that they survive a crash."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

DRAFT_SUFFIX = ".draft"


@contextmanager
def replacing(path: Path, draft_prefix: str = ".slipstream-") -> Iterator[BinaryIO]:
    """Yield a new file that only its owner can read. It is then synced, and atomically replaces `path`."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=draft_prefix, suffix=DRAFT_SUFFIX)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def write_privately(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
