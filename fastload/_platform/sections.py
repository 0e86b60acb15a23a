"""Windows's shared memory: each region is a named section, backed by the page file.

A section reserves addresses only, and pages are committed as batches reach them. Workers open a
section by its name, which lasts for as long as the training process keeps its handle.
"""

import mmap
import os
from typing import Any

from fastload._platform import win32

_REGION_BYTES = 1 << 34
_READ_WRITE, _RESERVE_ONLY, _MAP_FOR_WRITING, _COMMIT = 0x04, 0x04000000, 0x02, 0x1000


class Mapping:
    """The first `size` bytes of a region. Only what `populate` has covered may be touched."""

    address = 0

    def __init__(self, name: str, size: int) -> None:
        system = win32.kernel32()
        self._unmap, self.size = system.UnmapViewOfFile, size
        section = _checked(system.OpenFileMappingW(_MAP_FOR_WRITING, False, name))
        try:
            self.address = _checked(system.MapViewOfFile(section, _MAP_FOR_WRITING, 0, 0, size))
        finally:
            system.CloseHandle(section)

    def __del__(self) -> None:
        if self.address:
            self._unmap(self.address)

    def populate(self, start: int, stop: int) -> None:
        if start < stop:
            commit = win32.kernel32().VirtualAlloc
            _checked(commit(self.address + start, stop - start, _COMMIT, _READ_WRITE))


class Arena:
    # A worker that still had the old section mapped would write to that.
    reuses_regions = False

    def __init__(self, name: str) -> None:
        self._name = name
        self._sections: dict[int, int] = {}
        self._close = win32.kernel32().CloseHandle

    @classmethod
    def create(cls) -> "Arena":
        arena = cls(f"Local\\fastload-{os.urandom(16).hex()}")
        arena.open(-1)
        arena.map(-1, mmap.PAGESIZE)
        arena.erase(-1)
        return arena

    def __reduce__(self) -> tuple[Any, ...]:
        return Arena, (self._name,)

    def open(self, region: int) -> None:
        """Make a region, before any process maps it."""
        size, access = divmod(_REGION_BYTES, 1 << 32), _READ_WRITE | _RESERVE_ONLY
        create = win32.kernel32().CreateFileMappingW
        section = create(win32.INVALID_HANDLE, None, access, *size, self._name_of(region))
        self._sections[region] = _checked(section)

    def map(self, region: int, size: int) -> Mapping:
        mapping = self.reserve(region, size, size)
        mapping.populate(0, size)
        return mapping

    def reserve(self, region: int, size: int, wanted: int) -> Mapping:
        """At least `size` bytes and up to `wanted`, which cost nothing until they are populated."""
        if size > _REGION_BYTES:
            raise MemoryError(f"a batch of {size} bytes is too large to share: make it smaller")
        return Mapping(self._name_of(region), min(wanted, _REGION_BYTES))

    def erase(self, region: int) -> None:
        """End a region. Its pages go back to the system once no process has it mapped."""
        self._close(self._sections.pop(region))

    def has_ended(self, region: int) -> bool:
        """Whether a mapping of the region only keeps memory from the system."""
        section = win32.kernel32().OpenFileMappingW(_MAP_FOR_WRITING, False, self._name_of(region))
        if section:
            self._close(section)
        return not section

    def _name_of(self, region: int) -> str:
        return f"{self._name}-{region}"


def _checked(result: int | None) -> int:
    if not result:
        error = win32.last_error()
        raise OSError(
            error.errno,
            f"cannot map memory for a batch: {error.strerror}. Use fewer workers or a smaller "
            "batch, or enlarge Windows's page file",
        )
    return result
