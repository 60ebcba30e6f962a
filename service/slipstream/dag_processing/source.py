"""Where DAG files come from, and what is known of each before it is executed."""

import hashlib
from collections.abc import Callable, Mapping
from typing import NamedTuple, NoReturn, Protocol


class File(NamedTuple):
    stamp: tuple[int, int, int]  # changes when the content may have
    digest: str | None  # None if it cannot be part of a version
    mentions_dags: bool
    problem: str | None = None
    ignored: bool = False  # it is not executed for its DAGs, but can be imported

    @property
    def may_define_dags(self) -> bool:
        return self.mentions_dags and not self.ignored


class Scan(NamedTuple):
    files: dict[str, File]  # by path below the folder
    contents: dict[str, bytes]  # of the files that were read this time, by digest


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class DagSource(Protocol):
    def scan(self, before: Mapping[str, File]) -> Scan:
        """List the files, and read those that have changed since `before`.

        This blocks. It raises OSError only if the source as a whole cannot be read.
        """

    async def watch(self, on_change: Callable[[], None]) -> NoReturn:
        """Call `on_change` whenever another scan may find something new."""
