"""Defaults follow the CPUs and the memory that a container or a service is allowed."""

import os
import subprocess
import sys

import pytest

from slipstream.common.capacity import Capacity, capacity

GIB = 1 << 30
V1 = "4:memory:/a/b\n2:cpu,cpuacct:/a/b\n0::/\n"
NO_V1_LIMIT = 9223372036854771712


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")


@pytest.mark.parametrize(
    ("memberships", "files", "cpus", "gib"),
    [
        ("0::/\n", {}, 64, 256),
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max", "memory.high": "max"}, 64, 256),
        ("0::/\n", {"cpu.max": "150000 100000", "memory.max": 2 * GIB}, 2, 2),
        ("0::/\n", {"cpu.max": "10000 100000", "memory.max": 2 * GIB, "memory.high": GIB}, 1, 1),
        ("0::/\n", {"cpu.max": "9900000 100000", "memory.max": 999 * GIB}, 64, 256),
        ("0::/a/b\n", {"a/b/cpu.max": "8000 1000", "a/cpu.max": "3000 1000", "a/memory.max": GIB}, 3, 1),
        ("0::/a/b\n", {"other/cpu.max": "1000 1000", "a/b/memory.max": GIB, "a/memory.max": 4 * GIB}, 64, 1),
        (V1, {"cpu/a/b/cpu.cfs_quota_us": -1, "cpu/a/b/cpu.cfs_period_us": 100000}, 64, 256),
        (V1, {"cpu/a/cpu.cfs_quota_us": 250000, "cpu/a/cpu.cfs_period_us": 50000}, 5, 256),
        (V1, {"cpu/cpu.cfs_quota_us": 100000, "cpu/cpu.cfs_period_us": 100000}, 1, 256),
        (V1, {"memory/a/b/memory.limit_in_bytes": NO_V1_LIMIT, "memory/memory.limit_in_bytes": GIB}, 64, 1),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, memberships, files, cpus, gib):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 256, "SC_PAGE_SIZE": GIB}.get)
    (tmp_path / "cgroup").write_text(memberships)
    write(tmp_path, files)
    assert capacity(str(tmp_path / "cgroup"), str(tmp_path)) == (cpus, gib * GIB)


@pytest.mark.parametrize(("mib", "fitting"), [(128, 1), (512, 2), (1024, 6), (2048, 14), (65536, 32)])
def test_memory_bounds_the_number_of_processes(mib, fitting):
    assert Capacity(8, mib << 20).processes(32) == fitting


DEFAULTS = """
from slipstream.cli.commands import serve, worker
from slipstream.dag_processing import loader, processor
for command in (serve.serve, worker.worker):
    print(command.make_context("", [], resilient_parsing=True).params["parallelism"])
print(loader.PARSES_AT_ONCE, processor.QUICK_PARSES, processor.PARSES_AT_MOST)
"""


def defaults(*launcher):
    printed = subprocess.run([*launcher, sys.executable, "-c", DEFAULTS], stdout=subprocess.PIPE, check=True)
    return [*map(int, printed.stdout.split())]


@pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity")
def test_the_defaults_follow_a_cpuset():
    assert defaults("taskset", "--cpu-list", str(min(os.sched_getaffinity(0))))[:4] == [4, 4, 2, 1]


def test_the_defaults_follow_a_memory_limit(tmp_path):
    isolated = ["unshare", "--map-root-user", "--mount"]
    if sys.platform != "linux" or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    write(tmp_path, {"memory.max": 384 << 20, "memory/memory.limit_in_bytes": 384 << 20})
    mounting = 'mount --bind "$0" /sys/fs/cgroup && exec "$@"'
    assert defaults(*isolated, "sh", "-c", mounting, tmp_path) == [1, 1, 1, 1, 2]
