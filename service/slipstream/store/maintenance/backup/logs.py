"""Puts a backup's task logs into a home."""

import os
import shutil
from collections.abc import Generator
from pathlib import Path

from slipstream.common.errors import SlipstreamError
from slipstream.store.maintenance.backup.archive import Reader, log_names


def restore_logs(reader: Reader, folder: Path) -> Generator[str, None, None]:
    """Restore the logs, yielding each name for progress. All are written to disk before any is moved into
    place.

    A log that exists already is at least as long as the backup's copy, and is kept.
    """
    staging = folder / ".restoring"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        shutil.rmtree(staging, ignore_errors=True)  # of a restore that was killed
        for name, changed_at, content in reader.logs():
            if not (folder / name).exists():
                (draft := staging / name).parent.mkdir(parents=True, exist_ok=True)
                with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                    file.writelines(content)
                os.utime(draft, (changed_at, changed_at))
            yield name
        if staging.exists():
            os.sync()  # far quicker than a sync of each
            for name in log_names(staging):
                (folder / name).parent.mkdir(mode=0o700, exist_ok=True)
                (staging / name).rename(folder / name)
            os.sync()
    except OSError as error:
        raise SlipstreamError(
            f"nothing was restored, as the logs cannot be written to {folder}: {error.strerror}"
        ) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
