"""Keeps a long run on a CPU from holding memory that it has freed."""

import ctypes
import platform


def return_freed_memory() -> None:
    """glibc keeps freed arrays of under 32 MB in its heaps. Our caches are gigabytes of those."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
