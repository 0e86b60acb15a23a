"""Linux's shared memory: the regions are parts of one sparse, nameless file.

Only the pages written to exist. The file is not in /dev/shm, so that folder's size does not
matter.
"""

import ctypes
import mmap
import os
import sys
from functools import cache
from multiprocessing import reduction
from typing import Any

from fastload._platform.spans import HUGE_PAGE, Span, round_up

_REGION_BYTES = 1 << 38
_FILE_BYTES = 1 << 62
_MFD_CLOEXEC = 0x01
_MAP_FIXED = 0x10
_PUNCH_HOLE = 0x03
_REMAP_FIXED = 0x03
_MADV_POPULATE_READ = 22
_MADV_COLLAPSE = 25


@cache
def _libc() -> Any:
    # Python's own mmap holds a descriptor for each mapping, and a user may hold any number.
    libc = ctypes.CDLL(None, use_errno=True)
    pointer, size, number, offset = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int64
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [pointer, size, number, number, number, offset]
    libc.mremap.restype = ctypes.c_ssize_t
    libc.mremap.argtypes = [pointer, size, size, number, pointer]
    libc.munmap.argtypes = [pointer, size]
    libc.madvise.argtypes = [pointer, size, number]
    libc.fallocate.argtypes = [number, number, offset, offset]
    return libc


def _map(*arguments: int) -> int:
    return _checked(_libc().mmap(*arguments))


def _checked(address: int) -> int:
    if address == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"cannot map memory for a batch: {os.strerror(code)}")
    return address


def make_private(address: int, size: int) -> None:
    """Replace some pages of a `Mapping` by a private copy. The mapping is then of no other use."""
    start = address - address % mmap.PAGESIZE
    size = round_up(address + size, mmap.PAGESIZE) - start
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    copy = _map(0, size, access, flags, -1, 0)
    ctypes.memmove(copy, start, size)
    _checked(_libc().mremap(copy, size, size, _REMAP_FIXED, start))


class Mapping:
    """The first `size` bytes of a region, at an address where huge pages fit."""

    _reserved: tuple[int, int] | None = None

    def __init__(self, descriptor: int, region: int, size: int) -> None:
        if size > _REGION_BYTES:
            raise MemoryError(f"a batch of {size} bytes is too large to share: make it smaller")
        self._unmap = _libc().munmap
        start = _map(0, size + HUGE_PAGE, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        self._reserved = start, size + HUGE_PAGE
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
        aligned = round_up(start, HUGE_PAGE)
        self.address = _map(aligned, size, access, flags, descriptor, region * _REGION_BYTES)
        self.size = size

    def __del__(self) -> None:
        if self._reserved is not None:
            self._unmap(*self._reserved)

    def populate(self, start: int, stop: int) -> None:
        """Fault pages in, which is far quicker in bulk. A kernel that cannot does it later."""
        first, last = round_up(start, HUGE_PAGE), stop // HUGE_PAGE * HUGE_PAGE
        if first < last:
            # Works where shared huge pages are off, as is usual, given one small page in each.
            Span(self.address + first, last - first, self).array()[::HUGE_PAGE].max()
            _libc().madvise(self.address + first, last - first, _MADV_COLLAPSE)
        start -= start % mmap.PAGESIZE
        _libc().madvise(self.address + start, stop - start, _MADV_POPULATE_READ)


class Arena:
    reuses_regions = True

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._close, self._fallocate = os.close, _libc().fallocate

    @classmethod
    def create(cls) -> "Arena":
        # Not `os.memfd_create`, which Pythons built for an old glibc lack, as conda's and uv's are.
        if (
            sys.platform != "linux"
            or sys.maxsize < _FILE_BYTES
            or not hasattr(_libc(), "memfd_create")
        ):
            raise OSError("it needs Windows, or 64-bit Linux with memfd_create (glibc 2.27)")
        if (descriptor := _libc().memfd_create(b"fastload", _MFD_CLOEXEC)) == -1:
            raise OSError(f"the system refuses memfd_create ({os.strerror(ctypes.get_errno())})")
        arena = cls(descriptor)
        try:
            os.ftruncate(descriptor, _FILE_BYTES)
        except OSError as error:
            raise OSError(
                f"files are limited in size ({error.strerror}; see `ulimit -f`)"
            ) from None
        arena.map(1, mmap.PAGESIZE)
        return arena

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt, (reduction.DupFd(self._descriptor),)

    def __del__(self) -> None:
        self._close(self._descriptor)

    def open(self, region: int) -> None:
        """Make a region, before any process maps it. Here, every region exists already."""

    def map(self, region: int, size: int) -> Mapping:
        return Mapping(self._descriptor, region, size)

    def reserve(self, region: int, size: int, wanted: int) -> Mapping:
        """At least `size` bytes and up to `wanted`, which cost nothing until they are populated."""
        return self.map(region, max(size, min(wanted, _REGION_BYTES)))

    def has_ended(self, region: int) -> bool:
        """Whether a mapping of the region only keeps memory from the system. Here, none does."""
        return False

    def erase(self, region: int) -> None:
        """Give a region's pages back to the system, in every process."""
        self._fallocate(self._descriptor, _PUNCH_HOLE, region * _REGION_BYTES, _REGION_BYTES)


def _adopt(duplicate: Any) -> Arena:
    descriptor = duplicate.detach()
    os.set_inheritable(descriptor, False)
    return Arena(descriptor)
