import hashlib
import json
import random

import pytest

from slipstream.core.dag.snapshots import Snapshot, build


def digest_of(content):
    return hashlib.sha256(content).hexdigest()


def folder_of(names):
    return {name: digest_of(name.encode()) for name in names}


@pytest.mark.parametrize("size", [0, 1, 32, 33, 300, 3000])
def test_a_snapshot_finds_each_file_and_each_folder_and_nothing_else(size):
    choices = random.Random(size)
    parts = ["a", "a.b", "a-b", "a0", "b", "z", "한", "😀", *map(str, range(12))]
    paths = ["/".join(choices.choices(parts, k=choices.randint(1, 4))) for _ in range(2 * size + 50)]
    files = folder_of(list(dict.fromkeys(paths))[:size])
    folders = {name[:at] for name in files for at, letter in enumerate(name) if letter == "/"}
    root, nodes = build(files, digest_of)
    snapshot = Snapshot(root, nodes.__getitem__)
    for path in paths:
        assert snapshot.leaf_for(path).get(path) == files.get(path)
        assert any(name.startswith(f"{path}/") for name in snapshot.leaf_for(f"{path}/")) == (path in folders)
    assert build(dict(reversed(files.items())), digest_of)[0] == root


@pytest.mark.parametrize("pattern", ["query_{:05}.sql", "{0}/{0}.sql", "sql/part{}/load.sql"])
@pytest.mark.parametrize("size", [500, 5000])
def test_a_write_an_addition_or_a_deletion_adds_a_few_small_nodes(pattern, size):
    files, choices = folder_of(map(pattern.format, range(size))), random.Random(1)
    stored, added = build(files, digest_of)[1], 0
    for step in range(30):
        name = choices.choice(list(files))
        if step % 3:
            files[name if step % 3 == 1 else f"{name}.new"] = digest_of(b"%d" % step)
        else:
            del files[name]
        nodes = build(files, digest_of)[1]
        added += sum(len(nodes[digest]) for digest in nodes.keys() - stored.keys())
        stored |= nodes
    assert added / 30 < 12_000


def test_a_lookup_reads_one_node_on_each_level():
    root, nodes = build(files := folder_of(f"{number}.sql" for number in range(5000)), digest_of)
    read = []
    leaf = Snapshot(root, lambda digest: read.append(digest) or nodes[digest]).leaf_for("77.sql")
    assert leaf["77.sql"] == files["77.sql"] and len(read) <= 4


def test_a_snapshot_of_the_release_is_one_leaf():
    files = folder_of(f"{number}.sql" for number in range(100))
    assert Snapshot("root", lambda _: json.dumps(files).encode()).leaf_for("77.sql") == files
