"""Writing files that other processes read."""

import os
from contextlib import suppress


def write_whole(path: str, content: bytes, *, durable: bool = False) -> None:
    """Write a file atomically, so that readers see all of `content` or none of it.

    With `durable`, that holds even after the host has crashed.

    Only its owner can read it.
    """
    draft = f"{path}.{os.urandom(4).hex()}.draft"
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        with suppress(OSError):
            os.unlink(draft)
        raise


def read_if_there(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
