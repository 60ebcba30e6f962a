"""A waiting child copies the pages that an earlier one wrote to."""

import subprocess
import sys

import pytest

PAGES = 1000
PROGRAM = f"""
import mmap, os, resource, sys
from slipstream.runner.forkserver import memory

if sys.argv[1] == "one by one":
    memory._madvise_many = lambda *_: -1
data = mmap.mmap(-1, 2 * {PAGES} * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
data.write(b"x" * len(data))
hot_pages = memory.HotPages(os.pipe()[0])
for _ in range(2):
    if not os.fork():
        hot_pages.copy_ahead()
        assert data[:] == b"x" * len(data)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for at in range(0, len(data), 2 * mmap.PAGESIZE):
            data[at] = 0
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before, flush=True)
        hot_pages.learn()
        os._exit(0)
    os.wait()
"""


@pytest.mark.parametrize("way", ["as the kernel allows", "one by one"])
def test_the_second_child_finds_its_pages_copied_and_unchanged(way):
    faults = subprocess.check_output([sys.executable, "-c", PROGRAM, way])
    first, second = map(int, faults.split())
    assert first >= PAGES > 10 * second
