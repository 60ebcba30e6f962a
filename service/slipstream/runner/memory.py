"""Makes a process cheap to keep, and its forks quick to work."""

import ctypes
import gc
import mmap
import re
import select
from array import array
from contextlib import suppress

_libc = ctypes.CDLL(None)
_madvise = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(("madvise", _libc))
_MADV_POPULATE_WRITE = 23
_MOST_PAGES = 2000
_LARGEST_REGION = 1 << 18  # in pages; a larger one is an allocator's reserve
_STRIDE = 32
_WORD = 8  # bytes in an entry of the pagemap, and of our table
# In the top byte of a pagemap entry: the page is present, anonymous, and mapped by this process alone.
_PRIVATE_RUN = re.compile(rb"\x81+")


def release() -> None:
    """Give the system what imports have freed, which is megabytes where they had to compile."""
    gc.collect()
    if trim := getattr(_libc, "malloc_trim", None):  # glibc's
        trim(0)


class HotPages:
    """The pages that a parent's children write to, so that a spare can copy them while it waits.

    Python writes to every object that it touches, and copying those pages is most of a small task's time.
    This is only a hint: a wrong or torn table changes no content, and systems other than Linux ignore it.
    """

    def __init__(self) -> None:
        # Shared with the children: a count, then that many starts and lengths.
        self._table = memoryview(mmap.mmap(-1, (2 * _MOST_PAGES + 1) * _WORD)).cast("Q")
        self._regions: list[range] = []
        with suppress(OSError), open("/proc/self/maps", "rb") as maps:
            for span, rights, *_ in map(bytes.split, maps):
                region = range(*(int(end, 16) // mmap.PAGESIZE for end in span.split(b"-")))
                if rights == b"rw-p" and len(region) <= _LARGEST_REGION:
                    self._regions.append(region)

    def copy_ahead(self, orders: int) -> None:
        """Stops when the descriptor `orders` has something to read."""
        table, poll = self._table, select.poll()
        poll.register(orders, select.POLLIN)
        for at in range(1, table[0], 2):
            if at % _STRIDE == 1 and poll.poll(0):
                return
            _madvise(table[at], table[at + 1], _MADV_POPULATE_WRITE)

    def learn(self) -> None:
        """The first child to finish a task notes which pages it has had to copy."""
        if self._table[0]:
            return
        found, pages = array("Q", [0]), 0
        with suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            for region in self._regions:
                pagemap.seek(region.start * _WORD)
                for run in _PRIVATE_RUN.finditer(pagemap.read(len(region) * _WORD)[_WORD - 1 :: _WORD]):
                    if (pages := pages + len(run[0])) <= _MOST_PAGES:
                        found.extend(
                            ((region.start + run.start()) * mmap.PAGESIZE, len(run[0]) * mmap.PAGESIZE)
                        )
        found[0] = len(found)
        self._table[: len(found)] = found
