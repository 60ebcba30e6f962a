"""Which DAG folder a file belongs to."""

import os
from pathlib import Path
from typing import NamedTuple

_USUAL_NAME = "dags"


class Folder(NamedTuple):
    path: Path
    # False if it is merely the folder that contains the file, and not known to be a DAG folder.
    is_known: bool


def folder_of(file: Path | None, named: Path | None) -> Folder:
    """The named folder if it holds the file, else the nearest called `dags`, else the file's own."""
    chosen = Path(os.path.abspath((named or Path(_USUAL_NAME)).expanduser()))
    if file is None:
        return Folder(chosen, is_known=True)
    for parent in file.parents:
        if named and chosen.exists() and parent.samefile(chosen):
            return Folder(parent, is_known=True)
    usual = next((parent for parent in file.parents if parent.name == _USUAL_NAME), None)
    return Folder(usual or file.parent, is_known=usual is not None)
