"""The byte ranges that the native core reads: the contract between sources and engines."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Kind(IntEnum):
    """How the core gets pixels from a row. The values match `Record::Kind` in csrc/io/reader.h."""

    FILE = 0  # A whole image file; only `file` is read from the row.
    ENCODED = 1  # An image file's bytes inside a shard, with their CRC-32C.
    RAW = 2  # Height x width x 3 RGB bytes inside a shard, with their CRC-32C.
    MEMORY = 3  # Height x width x (1 or 3) bytes at the address in `offset`.
    PLANES = 4  # As MEMORY, but 3 x height x width.
    COLOUR_FILE = 5  # As FILE, but refused unless it is a JPEG with three channels.
    JPEG_FILE = 6  # As FILE, but refused unless it is a JPEG.


# Laid out as `Record` in csrc/io/reader.h.
ROW = np.dtype(
    [
        ("offset", np.uint64),
        ("length", np.uint32),
        ("checksum", np.uint32),
        ("file", np.uint32),
        ("width", np.uint32),
        ("height", np.uint32),
        ("kind", np.uint32),
    ]
)

# As a row's `file`: the record is not in a shard, but at the address in `offset`.
NO_FILE = 0xFFFFFFFF


class Records(NamedTuple):
    """One `ROW` for each sample asked for. A row's `file` is a position in `files`."""

    files: Sequence[bytes]
    rows: NDArray[np.void]


class FilesAndMemory(list[bytes]):
    """As `Records.files`, it keeps alive the memory of the rows that have `NO_FILE`."""

    memory: object
