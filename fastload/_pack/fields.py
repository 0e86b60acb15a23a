"""Read one field of a split: a column of values beside the index."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._pack import format as fmt
from fastload._pack.files import REMEDY, read_joined, read_range
from fastload._pack.values import decode
from fastload._platform.files import open_regular
from fastload._storage.faults import raise_if_machine_fault

# A column of short values is held in memory, where a batch costs no system call. Any other is read
# a value at a time.
_HELD_BYTES = 256 << 20
_HELD_BYTES_A_VALUE = 2 << 10
_BYTES_AT_ONCE = 1 << 20


class BaseColumn(ABC):
    """A field's values, by their sample's number. `describe` names a sample for a message."""

    def __init__(self, name: str, describe: Callable[[int], str]) -> None:
        self.name, self._describe = name, describe

    def values(self, samples: NDArray[np.int64]) -> list[Any]:
        """The samples' values, each a new object."""
        values = []
        for data in self.read(samples):
            try:
                values.append(decode(data))
            except ImportError:  # The value is sound, but needs a newer torchvision.
                raise
            except Exception as error:  # A sound checksum, but not a value that fastload wrote.
                raise self._damaged(int(samples[len(values)]), error) from error
        return values

    @abstractmethod
    def read(self, samples: NDArray[np.int64]) -> list[bytes]:
        """The samples' stored bytes, checked."""

    def _damaged(self, sample: int, error: Exception) -> fmt.DamagedPackError:
        return fmt.DamagedPackError(
            f"Cannot read the field {self.name!r} of {self._describe(sample)}: {error}. {REMEDY}"
        )


class Column(BaseColumn):
    """A field of a pack on a local disk."""

    def __init__(
        self, pack: Path, split: fmt.Split, number: int, describe: Callable[[int], str]
    ) -> None:
        super().__init__(split.fields[number].name, describe)
        rows_name, values_name = fmt.column_files(number)
        folders = [split.folder_of(part) for part in split.parts]
        checks = [part.columns[number] for part in split.parts]
        files = [(folder, check.rows) for folder, check in zip(folders, checks, strict=True)]
        self.rows = read_joined(pack, rows_name, files).view(fmt.FIELD_ROW)
        self._files = [fmt.member(pack, folder, values_name) for folder in folders]
        self._ends = np.cumsum([part.samples for part in split.parts])
        self._sizes = [check.value_bytes for check in checks]
        self._held: list[bytes] | None = None
        if sum(self._sizes) <= min(_HELD_BYTES, _HELD_BYTES_A_VALUE * split.samples):
            with suppress(OSError):  # Reading a value will then say what is wrong.
                self._held = list(map(_read_whole, self._files, self._sizes))

    def read(self, samples: NDArray[np.int64]) -> list[bytes]:
        rows, parts = self.rows[samples], self._ends.searchsorted(samples, "right").tolist()
        places = zip(parts, rows["offset"].tolist(), rows["length"].tolist(), strict=True)
        if (held := self._held) is not None:
            found = [held[part][at : at + length] for part, at, length in places]
        else:
            found = []
            with ExitStack() as files:
                opened: dict[int, int] = {}
                try:
                    for part, at, length in places:
                        if part not in opened:
                            opened[part] = files.enter_context(
                                open_regular(self._files[part])
                            ).fileno()
                        found.append(read_range(opened[part], at, length))
                except OSError as error:
                    raise self._damaged(int(samples[len(found)]), error) from error
        if (checksums := list(map(_core.crc32c, found))) != rows["checksum"].tolist():
            first = int(np.argmax(rows["checksum"] != checksums))
            cause = ValueError(f"its checksum in {self._files[parts[first]]} does not match")
            raise self._damaged(int(samples[first]), cause)
        return found

    def faults(self) -> Iterator[str]:
        """A sentence for each damaged value, or file of the wrong size."""
        for file, size, rows, end in zip(
            self._files, self._sizes, np.split(self.rows, self._ends), self._ends, strict=False
        ):
            if not file.exists() or file.stat().st_size != size:
                yield f"{file}, of the field {self.name!r}, is missing or of the wrong size"
                continue
            samples = np.argsort(rows["offset"]) + end - len(rows)
            step = max(1, _BYTES_AT_ONCE * len(rows) // max(size, 1))
            for start in range(0, len(rows), step):
                if self._fault(some := samples[start : start + step]):
                    yield from filter(None, map(self._fault, some[:, None]))

    def _fault(self, samples: NDArray[np.int64]) -> str | None:
        try:
            self.read(samples)
        except fmt.DamagedPackError as error:
            return str(error)
        return None

    def _damaged(self, sample: int, error: Exception) -> fmt.DamagedPackError:
        raise_if_machine_fault(error, os.fspath(self._files[0]))
        return super()._damaged(sample, error)


def _read_whole(path: Path, size: int) -> bytes:
    with open_regular(path) as file:
        return file.read(size)
