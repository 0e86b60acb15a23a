"""Write one shard: a plain LMDB of records."""

import hashlib
import mmap
import os
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from numpy.typing import NDArray

from fastload._pack import format as fmt
from fastload._pack.btree import find_values
from fastload._packer.convert import Record
from fastload._platform.files import open_regular, sync_directory, sync_file, trim_mapped_file

_COMMIT_BYTES = 16 << 20
_PAGE = mmap.PAGESIZE
_FIXED_BYTES = 12 * _PAGE  # Meta pages, the tree's top, and the pages that commits leave free.
# py-lmdb 3 also bundles LMDB 1.0, whose files no other tool opens.
LMDB_0_9: dict[str, Any] = {"lib_version": 0} if int(lmdb.__version__.split(".")[0]) >= 3 else {}


class ShardWriter:
    """Takes records in disk order. `flush` and then `finish` make the shard whole."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._path = directory, directory / fmt.SHARD_FILE
        self._rows: list[tuple[int, ...]] = []
        self._waiting: list[tuple[bytes, bytes]] = []
        self._bytes = self._written_bytes = _FIXED_BYTES
        directory.mkdir()

    def has_room(self, record: Record, limit: int) -> bool:
        """Whether the file would stay within `limit` bytes."""
        return self._bytes + _disk_bytes(record) <= limit

    def add(self, record: Record, label: int) -> None:
        """Append a record."""
        data, checksum, width, height, codec = record[:5]
        number = len(self._rows)
        self._rows.append((0, len(data), checksum, 0, number, width, height, label, codec))
        self._waiting.append((fmt.record_key(number), data))
        self._bytes += _disk_bytes(record)
        if self._bytes - self._written_bytes >= _COMMIT_BYTES:
            self._commit()

    def flush(self) -> None:
        """Write the last records and the shard's id."""
        self._waiting.append((fmt.SHARD_ID_KEY, self._id().encode()))
        self._commit()

    def finish(self) -> tuple[fmt.Shard, NDArray[np.void]]:
        """Wait for the disk. Gives the manifest's entry and the index rows, with `shard` at 0."""
        sync_file(self._path)
        with open_regular(self._path) as file:
            places = find_values(file.fileno())
            size = os.fstat(file.fileno()).st_size
        sync_directory(self._directory)
        rows = np.array(self._rows, fmt.INDEX_ROW)
        rows["offset"] = [places[fmt.record_key(number)][0] for number in range(len(rows))]
        return fmt.Shard(self._directory.name, self._id(), len(rows), size), rows

    def _id(self) -> str:
        contents = np.array([row[1:3] for row in self._rows], "<u4").tobytes()
        return hashlib.sha256(self._directory.name.encode() + contents).hexdigest()[:32]

    def _commit(self) -> None:
        # Opened for each commit: the map grows with the data, and no failure leaves a handle.
        try:
            with lmdb.open(
                os.fsencode(self._path),
                map_size=2 * self._bytes + (1 << 20),
                subdir=False,
                lock=False,
                sync=False,
                mode=0o777,
                **LMDB_0_9,
            ) as environment:
                with environment.begin(write=True) as transaction:
                    transaction.cursor().putmulti(self._waiting, append=True)
                size = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
        except lmdb.Error as error:
            raise OSError(f"Cannot write {self._directory}; is the disk full? {error}") from error
        trim_mapped_file(self._path, size)
        self._waiting = []
        self._written_bytes = self._bytes


def _disk_bytes(record: Record) -> int:
    """At most what a record adds: LMDB gives a large value whole pages, and shares small ones'."""
    length = len(record.data)
    if length < _PAGE // 2 - 64:
        return 2 * (length + 32)
    return -(-(length + 16) // _PAGE) * _PAGE + 64
