"""The looks at the disk on which the server and users' processes have to agree."""

import os
from glob import iglob


def matches_a_file(pattern: str, *, recursive: bool) -> bool:
    """A folder counts if there is a file somewhere in it."""
    paths = iglob(pattern, recursive=recursive)
    return any(os.path.isfile(path) or any(files for _, _, files in os.walk(path)) for path in paths)
