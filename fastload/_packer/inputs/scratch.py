"""A place for data that can be read only in order, but is packed in shuffled order."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Protocol

from fastload._platform.files import read_at, temporary_file, write_at


class Scratch(Protocol):
    @property
    def readers(self) -> int:
        """How many threads it takes to read it at full speed."""

    def add(self, pieces: Iterable[bytes]) -> int:
        """Write the pieces end to end, and return where they begin."""

    def read(self, offset: int, length: int) -> bytes:
        """Safe on many threads."""

    def close(self) -> None: ...


class DiskScratch:
    """A nameless file, which goes even after a kill. On the pack's disk: /tmp may be memory."""

    readers = 1

    def __init__(self, destination: Path) -> None:
        self._destination = destination.absolute()
        self._file: IO[bytes] | None = None
        self._size = 0

    def add(self, pieces: Iterable[bytes]) -> int:
        if self._file is None:
            self._file = temporary_file(self._destination)
        start = self._size
        for piece in pieces:
            try:
                write_at(self._file.fileno(), piece, self._size)
                self._size += len(piece)
            except OSError as error:
                where = f"in the temporary copy beside {self._destination}"
                raise OSError(error.errno, f"{error.strerror} {where}") from error
        return start

    def read(self, offset: int, length: int) -> bytes:
        assert self._file
        return read_at(self._file.fileno(), length, offset)

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # A full disk has been reported already.
                self._file.close()
