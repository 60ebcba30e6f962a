import hashlib

import pytest

from slipstream.core.dag import snapshots
from slipstream.protocol.jobs import Code, Program
from slipstream.worker.versions import SPARE_VERSIONS, Versions


class Store:
    def __init__(self):
        self.contents, self.fetched = {}, []

    def add(self, content):
        self.contents[digest := hashlib.sha256(content).hexdigest()] = content
        return digest

    def code(self, files, last_good=None):
        snapshot, _ = snapshots.build({name: self.add(text) for name, text in files.items()}, self.add)
        return Code(
            Program(file="dag.py", sources={"dag.py": self.add(last_good or files["dag.py"])}), snapshot
        )

    async def fetch(self, digests):
        self.fetched.append(digests[0])
        return {digests[0]: self.contents[digests[0]]} if digests[0] in self.contents else {}


async def test_versions_share_their_files_and_only_old_unused_ones_are_pruned(tmp_path):
    (tmp_path / "code").mkdir()
    store, versions = Store(), Versions(tmp_path)
    shared = {"sql/한글.sql": b"SELECT 1", ".plugins/hooks.py": b"pass"}
    used = await versions.unpack(store.code({"dag.py": b"broken", **shared}, last_good=b"good"), store.fetch)
    for edit in range(2 * SPARE_VERSIONS):
        newest = await versions.unpack(store.code({"dag.py": b"%d" % edit, **shared}), store.fetch)
        await versions.prune(lambda: [used])
    assert len(store.fetched) == len(set(store.fetched))
    assert len(list((tmp_path / "versions").iterdir())) == SPARE_VERSIONS + 1
    assert len(list((tmp_path / "code").iterdir())) == 2 * (SPARE_VERSIONS + 1) + len(shared)
    assert (used / "dags/dag.py").read_bytes() == b"good"
    assert (newest / "plugins/hooks.py").exists() and (newest / "dags/sql/한글.sql").exists()
    with pytest.raises(LookupError):
        await versions.unpack(Code(Program(file="dag.py", sources={}), "absent"), store.fetch)


async def test_an_edit_in_a_large_folder_fetches_little_and_all_files_are_laid_out(tmp_path):
    (tmp_path / "code").mkdir()
    store, versions = Store(), Versions(tmp_path)
    shared = {f"{number}.sql": b"%d" % (number % 7) for number in range(200)}
    for edit in range(SPARE_VERSIONS + 3):
        store.fetched.clear()
        files = {"dag.py": b"# %d" % edit, **shared}
        newest = await versions.unpack(store.code(files), store.fetch)
        await versions.prune(list)
    assert len(store.fetched) == 3  # the file, its leaf and the root
    assert {path.name: path.read_bytes() for path in (newest / "dags").iterdir()} == files
