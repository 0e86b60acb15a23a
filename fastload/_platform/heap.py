"""Keeps a worker's freed memory for its next batch."""

import ctypes
import os

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc gives a batch's images back to the system, and faults each page in again.

    It does nothing with another C library, or if the user has tuned glibc's allocator.
    """
    if any(name.startswith("MALLOC_") for name in os.environ):
        return
    set_option = getattr(ctypes.CDLL(None), "mallopt", None)
    if set_option is not None and "glibc.malloc" not in os.environ.get("GLIBC_TUNABLES", ""):
        set_option(_MMAP_THRESHOLD, 32 << 20)  # The most that it allows.
        set_option(_TRIM_THRESHOLD, 256 << 20)
