"""Reduces the memory that a fork server holds, and the time that its children spend copying pages."""

import ctypes
import gc
import mmap
import re
import select
from array import array
from collections.abc import Iterator
from contextlib import suppress

_libc = ctypes.CDLL(None)
_madvise = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(("madvise", _libc))
_MADV_POPULATE_WRITE, _MADV_COLLAPSE = 23, 25
_MOST_PAGES = 2000
_LARGEST_REGION = 1 << 18  # in pages; a larger one is an allocator's reserve
_SPANS_AT_ONCE = 128
_WORD = 8  # bytes in an entry of the pagemap, and of our table
# In the top byte of a pagemap entry: the page is present, anonymous, and mapped by this process alone.
_PRIVATE = b"\x81"
_PRIVATE_RUN = re.compile(_PRIVATE + b"+")
_HUGE_PAGE = mmap.PAGESIZE // _WORD  # in pages: what one page of entries maps


def release() -> None:
    """Return to the system the memory that imports have freed, which is megabytes if they had to compile."""
    gc.collect()
    if trim := getattr(_libc, "malloc_trim", None):  # glibc's
        trim(0)


def gather() -> None:
    """Put a large heap into huge pages, or each fork and each exit would take time for each small one.

    Only ranges that are nearly full and not shared are converted, so that little more memory is used.
    """
    with suppress(OSError):
        for region, flags in _page_flags(_writable_regions()):
            for at in range(-region.start % _HUGE_PAGE, len(region) - _HUGE_PAGE + 1, _HUGE_PAGE):
                if flags.count(_PRIVATE, at, at + _HUGE_PAGE) >= _HUGE_PAGE * 7 // 8:
                    _madvise(region[at] * mmap.PAGESIZE, _HUGE_PAGE * mmap.PAGESIZE, _MADV_COLLAPSE)


def _writable_regions() -> list[range]:
    regions = []
    with suppress(OSError), open("/proc/self/maps", "rb") as maps:
        for span, rights, *_ in map(bytes.split, maps):
            region = range(*(int(end, 16) // mmap.PAGESIZE for end in span.split(b"-")))
            if rights == b"rw-p" and len(region) <= _LARGEST_REGION:
                regions.append(region)
    return regions


def _page_flags(regions: list[range]) -> Iterator[tuple[range, bytes]]:
    """The top byte of each page's entry in the pagemap."""
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        for region in regions:
            pagemap.seek(region.start * _WORD)
            yield region, pagemap.read(len(region) * _WORD)[_WORD - 1 :: _WORD]


class HotPages:
    """The pages that a fork server's children write to, so that a spare process can copy them while it waits.

    Python writes to every object that it touches, and copying those pages is most of a small task's time.
    This is only a hint: a wrong or torn table changes no content, and systems other than Linux ignore it.
    """

    def __init__(self, connection_fd: int) -> None:
        self._connection_poll = select.poll()
        self._connection_poll.register(connection_fd, select.POLLIN)
        # Shared with the children: a count, then that many starts and lengths.
        self._table = memoryview(mmap.mmap(-1, (2 * _MOST_PAGES + 1) * _WORD)).cast("Q")
        self._regions = _writable_regions()

    def copy_ahead(self) -> None:
        """Copy the pages, and stop early when a message arrives from the supervisor."""
        table = self._table
        for at in range(1, table[0], 2 * _SPANS_AT_ONCE):
            if self._connection_poll.poll(0):
                return
            spans = table[at : min(at + 2 * _SPANS_AT_ONCE, table[0])]
            for start, length in zip(spans[::2], spans[1::2], strict=True):
                _madvise(start, length, _MADV_POPULATE_WRITE)

    def learn(self) -> None:
        """The first child to finish a task notes which pages it has had to copy."""
        if self._table[0]:
            return
        found, pages = array("Q", [0]), 0
        with suppress(OSError):
            for region, flags in _page_flags(self._regions):
                for run in _PRIVATE_RUN.finditer(flags):
                    if (pages := pages + len(run[0])) <= _MOST_PAGES:
                        found.extend(
                            ((region.start + run.start()) * mmap.PAGESIZE, len(run[0]) * mmap.PAGESIZE)
                        )
        found[0] = len(found)
        self._table[: len(found)] = found
