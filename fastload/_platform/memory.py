"""A process's own memory: large blocks, the C heap, and the limits on sharing and locking it."""

import ctypes
import mmap
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform != "win32":
    import resource

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def private_block(size: int) -> mmap.mmap:
    """Memory of its own pages, which a forked child sees as it was at the fork."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if sys.platform == "linux":
        with suppress(OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
    return block


def keep_freed_memory() -> None:
    """By default glibc gives a batch's images back to the system, and faults each page in again.

    It does nothing with another C library, or if the user has tuned glibc's allocator.
    """
    if sys.platform == "win32" or any(name.startswith("MALLOC_") for name in os.environ):
        return
    set_option = getattr(ctypes.CDLL(None), "mallopt", None)
    if set_option is not None and "glibc.malloc" not in os.environ.get("GLIBC_TUNABLES", ""):
        set_option(_MMAP_THRESHOLD, 32 << 20)  # The most that it allows.
        set_option(_TRIM_THRESHOLD, 256 << 20)


def shared_folder_bytes() -> tuple[int, int] | None:
    """The free and total size of /dev/shm, where DataLoader's batches go, if there is one."""
    if sys.platform != "win32":
        with suppress(OSError):
            usage = shutil.disk_usage("/dev/shm")
            return usage.free, usage.total
    return None


def lockable_bytes() -> int | None:
    """How many bytes this process may lock, or None if there is no such limit."""
    if sys.platform == "win32":
        return None
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    return None if limit == resource.RLIM_INFINITY else limit


def has_infiniband() -> bool:
    return Path("/dev/infiniband").exists()
