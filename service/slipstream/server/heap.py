"""Keeps the server's memory from staying at its peak."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 4 << 20


def give_back_large_blocks() -> None:
    """Makes glibc return large freed blocks to the system.

    By default it raises its thresholds and keeps them, which costs 16 MB for each thread that has ever
    checked a password.
    """
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        set_option(_M_TRIM_THRESHOLD, _LARGE_BYTES)
