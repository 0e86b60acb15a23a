"""Keeps a job's field values in the bucket, field by field, until the columns are written."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._packer.bucket.objects import CHUNK_BYTES, in_chunks, read_sound
from fastload._packer.jobs import value_places
from fastload._platform.files import open_regular, read_at
from fastload._storage.store import Store


def upload(store: Store, name: str, path: Path, table: NDArray[np.void]) -> None:
    """The local file has them record by record. `table` has a row of `VALUE_ROW`s for each."""

    def values() -> Iterator[bytes]:
        with open_regular(path) as file:
            for field in range(table.shape[1]):
                for start, length in value_places(table, field):
                    yield read_at(file.fileno(), length, start)

    store.put_pieces(name, lambda: in_chunks(values()), int(table["length"].sum()))


def download(store: Store, name: str, table: NDArray[np.void], field: int) -> Iterator[bytes]:
    """One field's values, checked."""
    rows, start = table[:, field], int(table["length"][:, :field].sum())
    chunks = np.cumsum(rows["length"], dtype=np.int64) // CHUNK_BYTES
    for some in np.split(rows, np.flatnonzero(np.diff(chunks)) + 1):
        end = start + int(some["length"].sum())
        data = read_sound(store, name, start, end, partial(_is_sound, some))
        yield from map(bytes, _cut(some, data))
        start = end


def _cut(rows: NDArray[np.void], data: memoryview) -> Iterator[memoryview]:
    start = 0
    for length in rows["length"].tolist():
        yield data[start : (start := start + length)]


def _is_sound(rows: NDArray[np.void], data: memoryview) -> bool:
    return bool(list(map(_core.crc32c, _cut(rows, data))) == rows["checksum"].tolist())
