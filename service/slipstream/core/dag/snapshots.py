"""A snapshot of the DAG folder: a search tree from each file's name to the digest of its content.

Nodes are JSON, and are stored by their own digests, as files are. A snapshot is named by its root's digest.
Where a node ends depends only on the names in it. So writing, adding or deleting a file changes about one
node on each level, and all other nodes are shared with the snapshot before.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from zlib import crc32

from msgspec import json

Leaf = dict[str, str]  # a file's name -> its digest. It may be of any size
Branch = list[tuple[str, str]]  # for each child, in order: the last name below it, and its digest
Node = Leaf | Branch

_LARGEST_ROOT = 32
_BITS = 4  # a node has 2 ** _BITS entries on average
_MASK = (1 << _BITS) - 1
_NODE = json.Decoder(Node)


def build(files: Mapping[str, str], digest_of: Callable[[bytes], str]) -> tuple[str, dict[str, bytes]]:
    """The root's digest, and all nodes by digest."""
    nodes = {}

    def add(entries: Branch, level: int) -> str:
        content = json.encode(entries if level else dict(entries))
        nodes[digest := digest_of(content)] = content
        return digest

    entries, level = sorted(files.items()), 0
    while len(entries) > _LARGEST_ROOT:
        entries = [(group[-1][0], add(group, level)) for group in _groups(entries, level)]
        level += 1
    return add(entries, level), nodes


def _groups(entries: Sequence[tuple[str, str]], level: int) -> list[Branch]:
    """Each level looks at other bits of a name's checksum. Past the last bit, all is one group."""
    groups: list[Branch] = [[]]
    for entry in entries:
        groups[-1].append(entry)
        if (crc32(entry[0].encode()) >> (_BITS * level)) & _MASK == _MASK:
            groups.append([])
    return [group for group in groups if group]


def below(nodes: Iterable[bytes]) -> tuple[list[tuple[str, str]], list[str]]:
    """One step down from these nodes: the names and digests of their files, and their children's digests."""
    files: list[tuple[str, str]] = []
    children: list[str] = []
    for node in map(_NODE.decode, nodes):
        if isinstance(node, dict):
            files += node.items()
        else:
            children += (digest for _, digest in node)
    return files, children


class Snapshot:
    """Reads only the nodes on the way to the names that it is asked for."""

    def __init__(self, root: str, read: Callable[[str], bytes]) -> None:
        self._root, self._read = root, read
        self._nodes: dict[str, Node] = {}

    def leaf_for(self, name: str) -> Leaf:
        """The leaf that holds this name, or else the first that sorts after it. It is empty past the end."""
        digest: str | None = self._root
        while digest:
            if digest not in self._nodes:
                self._nodes[digest] = _NODE.decode(self._read(digest))
            if isinstance(node := self._nodes[digest], dict):
                return node
            digest = next((child for last, child in node if last >= name), None)
        return {}
