"""Read a split of a pack in object storage with no cache, to see what the bucket itself holds."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._pack import format as fmt
from fastload._pack.fields import BaseColumn
from fastload._pack.remote_files import UPLOAD_AGAIN, attempts
from fastload._pack.remote_recovery import Recovery, Wanted
from fastload._pack.split import BaseReader
from fastload._storage.errors import MissingObjectError, PastEndError, StorageError
from fastload._storage.ranges import is_sound
from fastload._storage.records import Records
from fastload._storage.store import Store

_CHUNK_BYTES = 8 << 20


def fetch_checked(pack: Store, name: str, check: fmt.FileCheck) -> NDArray[np.uint8]:
    """A whole file whose size and checksum the manifest gives."""
    found: list[fmt.FileCheck] = []
    for attempt in attempts(pack):
        data = bytearray()
        for chunk in chunks_of(pack, name, attempt):
            data += chunk
        found.append(fmt.FileCheck(len(data), _core.crc32c(memoryview(data))))
        if found[-1] == check:
            return np.frombuffer(data, np.uint8)
        if found.count(found[-1]) > 2:
            raise fmt.DamagedPackError(
                f"{pack / name} does not match its size and checksum. {UPLOAD_AGAIN}"
            )
    raise unsteady(pack, name)


def chunks_of(pack: Store, name: str, attempt: int) -> Iterator[memoryview]:
    """A whole file. Each attempt cuts it elsewhere, so a fault on the way hits other bytes."""
    if (entry := pack.head(name)) is None:
        raise fmt.DamagedPackError(f"{pack / name} is missing. {UPLOAD_AGAIN}")
    step = max(1, min(_CHUNK_BYTES, entry.size) * 8 // (8 + attempt))
    for start in range(0, entry.size, step):
        yield pack.read_range(name, start, min(start + step, entry.size))


def unsteady(pack: Store, name: str) -> StorageError:
    """The error for a file that reads differently each time."""
    return StorageError(
        f"{pack / name} keeps coming with wrong bytes. Check the server and any proxy on the way."
    )


class DirectReader(BaseReader["DirectColumn"]):
    """Each record is a request. It is safe on many threads."""

    pack: Store
    is_remote = True

    def locate(self, samples: NDArray[np.int64]) -> Records:
        raise NotImplementedError("The core reads through the cache: see RemoteReader.")

    def read(self, sample: int) -> bytes:
        _, length, checksum, number, record, *_ = self.rows[sample].item()
        shard, offset = self.split.shards[number], int(self._offsets_of(self.rows[[sample]])[0])
        name = f"{self.split.name}/{shard.name}/{fmt.SHARD_FILE}"
        wanted = Wanted(name, offset, length, checksum, shard, record)
        if (data := self.recovery.read(wanted, partial(self._note_offsets, number))) is None:
            raise fmt.DamagedPackError(
                f"Cannot read {self.where(sample)}: the checksum does not match. {UPLOAD_AGAIN}"
            )
        return data

    @property
    def store(self) -> Store:
        return self.pack

    def read_range(self, name: str, start: int, end: int) -> memoryview:
        return self.pack.read_range(name, start, end)

    @cached_property
    def recovery(self) -> Recovery:
        return Recovery(self, self.split)

    def _read_joined(self, name: str, files: list[tuple[str, fmt.FileCheck]]) -> NDArray[np.uint8]:
        return np.concatenate([fetch_checked(self.pack, f"{at}/{name}", c) for at, c in files])

    def _open_column(self, number: int) -> "DirectColumn":
        return DirectColumn(self, number)


class DirectColumn(BaseColumn):
    """Each value is a request."""

    def __init__(self, reader: DirectReader, number: int) -> None:
        split, (rows_name, values_name) = reader.split, fmt.column_files(number)
        super().__init__(split.fields[number].name, reader.describe)
        parts = [(split.folder_of(part), part.columns[number]) for part in split.parts]
        indexes = [(folder, check.rows) for folder, check in parts]
        self.rows = reader._read_joined(rows_name, indexes).view(fmt.FIELD_ROW)
        self._files = [(f"{folder}/{values_name}", check.value_bytes) for folder, check in parts]
        self._reader = reader

    def read(self, samples: NDArray[np.int64]) -> list[bytes]:
        found, parts = [], self._reader.parts_of(samples).tolist()
        for sample, part in zip(samples.tolist(), parts, strict=True):
            name = self._files[part][0]
            wanted = Wanted(name, *self.rows[sample].item(), None, None)  # type: ignore[call-arg]
            if (data := self._reader.recovery.read(wanted, lambda _: None)) is None:
                cause = ValueError(f"its checksum in {self._reader.pack / name} does not match")
                raise self._damaged(sample, cause)
            found.append(data)
        return found

    def faults(self) -> Iterator[str]:
        """A sentence for each damaged value, or file of the wrong size."""
        pack, parts = self._reader.pack, self._reader.parts_of(np.arange(len(self.rows)))
        for part, (name, size) in enumerate(self._files):
            if (entry := pack.head(name)) is None or entry.size != size:
                yield f"{pack / name}, of the field {self.name!r}, is missing or of the wrong size"
                continue
            samples = np.flatnonzero(parts == part)
            samples = samples[np.argsort(self.rows["offset"][samples])]
            cuts = np.flatnonzero(np.diff(self.rows["offset"][samples] // _CHUNK_BYTES)) + 1
            for some in filter(len, np.split(samples, cuts)):
                for sample in self._suspects(name, size, some):
                    try:
                        self.read(np.array([sample]))
                    except (fmt.DamagedPackError, MissingObjectError, PastEndError) as error:
                        yield str(error)

    def _suspects(self, name: str, size: int, samples: NDArray[np.intp]) -> Iterator[int]:
        """Those of these neighbours whose values fail their checksums in one reply."""
        rows = self.rows[samples].tolist()
        start, end = rows[0][0], min(rows[-1][0] + rows[-1][1], size)
        data = self._reader.pack.read_range(name, start, end)
        for sample, (at, length, checksum) in zip(samples.tolist(), rows, strict=True):
            if not is_sound(data[at - start : at - start + length], length, checksum):
                yield sample
