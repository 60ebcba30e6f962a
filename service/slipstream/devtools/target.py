"""Which DAG folder a path on the command line belongs to."""

import os
from pathlib import Path
from typing import NamedTuple, Self

USUAL_FOLDER = Path("dags")


class Target(NamedTuple):
    folder: Path  # the DAG folder: its files import from it, and share dialects and DAG ids
    part: str  # the file or folder below it that was asked about, or "" for all
    alone: bool  # true for a file outside any DAG folder, whose neighbours then say nothing about it

    @classmethod
    def of(cls, path: Path, dags: Path) -> Self:
        """The folder is `dags` if that holds the path, also through a link.

        Otherwise a folder stands for itself, and a file belongs to the nearest folder of the usual name.
        """
        path, dags = (Path(os.path.abspath(each.expanduser())) for each in (path, dags))
        candidates = (
            *(up for up in reversed((path, *path.parents)) if os.path.realpath(up) == os.path.realpath(dags)),
            *([path] if path.is_dir() else []),
            *(up for up in path.parents if up.name == USUAL_FOLDER.name),
        )
        folder = candidates[0] if candidates else path.parent
        return cls(folder, "/".join(path.relative_to(folder).parts), alone=not candidates)

    def covers(self, name: str) -> bool:
        return not self.part or f"{name}/".startswith(f"{self.part}/")
