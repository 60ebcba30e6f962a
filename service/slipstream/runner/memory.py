"""Makes a process cheap to keep and to fork."""

import ctypes
import gc


def release() -> None:
    """Give the system what imports have freed, which is megabytes where they had to compile."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc's
        trim(0)
