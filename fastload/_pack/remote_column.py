"""Read one field of a split in object storage."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastload._pack import format as fmt
from fastload._pack.fields import BaseColumn
from fastload._pack.remote_batch import Ranged
from fastload._pack.remote_files import key_of, read_cached
from fastload._storage.ranges import first_key, is_sound

if TYPE_CHECKING:
    from fastload._pack.remote_reader import RemoteReader

# A field's values are fetched whole, and held in memory, if they are this small a share of all.
_HELD_SHARE, _LEAST_HELD_BYTES, _MOST_HELD_BYTES = 0.01, 64 << 10, 256 << 20


class RemoteColumn(BaseColumn):
    """A field's values are fetched with their records, unless there are few enough to hold."""

    def __init__(self, reader: "RemoteReader", number: int) -> None:
        split, (rows_name, values_name) = reader.split, fmt.column_files(number)
        super().__init__(split.fields[number].name, reader.describe)
        self._reader = reader
        folders = [split.folder_of(part) for part in split.parts]
        checks = [part.columns[number] for part in split.parts]
        indexes = [(folder, check.rows) for folder, check in zip(folders, checks, strict=True)]
        rows = reader._read_joined(rows_name, indexes).view(fmt.FIELD_ROW)
        files = [key_of(folder, values_name) for folder in folders]
        sizes = [check.value_bytes for check in checks]
        keys = [first_key(shard.id, self.name, checks[0]) for shard in split.shards]
        self.ranged = Ranged(files, rows, keys, sum(sizes))
        self.held: Sequence[NDArray[np.uint8]] | None = None
        if sum(sizes) <= min(max(_HELD_SHARE * split.bytes, _LEAST_HELD_BYTES), _MOST_HELD_BYTES):
            self.held = list(map(partial(read_cached, reader.remote, split), files, sizes))

    def read(self, samples: NDArray[np.int64]) -> list[bytes]:
        found, parts = [], self._reader.parts_of(samples).tolist()
        rows = self.ranged.rows[samples].tolist()
        for sample, part, (at, length, checksum) in zip(samples.tolist(), parts, rows, strict=True):
            data = None if self.held is None else self.held[part][at : at + length].tobytes()
            if data is None or not is_sound(data, length, checksum):
                data = self._reader.read_one(self.ranged, sample)
            found.append(data)
        return found
