"""A small file system of a test's own, which it may fill."""

import shutil
import subprocess
from contextlib import contextmanager, suppress


class MountError(Exception):
    """Mounting needs privileges."""


@contextmanager
def small_disk(folder, megabytes=1):
    """Yields a function that fills it, or tops it up, and returns the file that does so."""
    folder.mkdir()
    mounting = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder], capture_output=True, text=True
    )
    if mounting.returncode:
        raise MountError(mounting.stderr.partition("\n")[0])

    def fill():
        with suppress(OSError), open(folder / "ballast", "ab") as ballast:
            ballast.write(bytes(min(shutil.disk_usage(folder).free, megabytes << 20)))
        return folder / "ballast"

    try:
        yield fill
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
