"""ObjectStoragePath, on local files and on a file system in memory."""

import importlib
import json
import sys
from typing import ClassVar

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from slipstream.common import values
from slipstream.sdk.storage import ObjectStoragePath


def test_files_are_written_listed_copied_and_moved(tmp_path):
    base = ObjectStoragePath(f"file://{tmp_path}")
    (base / "out").mkdir()
    with (base / "a.txt").open("w") as file:
        file.write("text")
    (base / "a.txt").copy(base / "out")
    (base / "a.txt").move(f"memory://{tmp_path.name}/b.txt")
    assert [(path.name, path.size()) for path in base.rglob("*.txt")] == [("a.txt", 4)]
    assert ObjectStoragePath(f"memory://{tmp_path.name}/b.txt").read_text() == "text"


def test_a_path_keeps_its_connection_when_derived_or_stored_and_does_not_read_it(rig):
    path = values.decode(values.encode(ObjectStoragePath("s3://lake@bucket/raw") / "a.csv")).with_suffix(
        ".tsv"
    )
    assert (str(path), path.conn_id, path.bucket, path.key) == (
        "s3://lake@bucket/raw/a.tsv",
        "lake",
        "bucket",
        "raw/a.tsv",
    )
    assert not rig.calls


def test_a_connection_gives_the_file_system_its_login(rig, monkeypatch):
    class Guarded(MemoryFileSystem):
        logins: ClassVar = []

        def __init__(self, **options):
            super().__init__()
            self.logins.append(options)

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "memory", Guarded)
    monkeypatch.setenv(
        "AIRFLOW_CONN_VAULT", json.dumps({"conn_type": "fs", "login": "me", "extra": {"x": 1}})
    )
    (ObjectStoragePath("memory://vault", conn_id="vault") / "a").write_text("text")
    assert Guarded.logins == [{"username": "me", "x": 1}]
    assert fsspec.filesystem("memory").cat("/vault/a") == b"text"


def test_a_missing_library_is_an_error_with_the_command_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "upath.extensions", None)
    monkeypatch.delitem(sys.modules, "slipstream.sdk.storage")
    with pytest.raises(ImportError, match="pip install 'universal-pathlib"):
        importlib.import_module("slipstream.sdk.storage")
