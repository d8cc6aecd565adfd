"""Keeps a long run on a CPU from holding memory that it has freed."""

import ctypes
import platform


def return_freed_memory() -> None:
    """Gives freed memory back to the system. It does nothing without glibc.

    glibc keeps freed arrays of under 32 MB in its heaps, and the caches are gigabytes of those.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
