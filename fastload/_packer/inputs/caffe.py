"""Read a Caffe database: an LMDB whose values are `Datum` protocol buffers.

It is read through `btree`, not LMDB, so a truncated or garbled one cannot crash the process.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastload._pack import format as fmt
from fastload._pack.btree import find_values
from fastload._pack.files import read_range
from fastload._packer.inputs.listing import SourceListing, SourceSplit
from fastload._packer.inputs.scan import check_size
from fastload._platform.files import open_regular, read_at
from fastload._platform.paths import decode_name

# The numbers of Datum's fields, and protobuf's wire types.
_NUMBERS = {1: "channels", 2: "height", 3: "width", 5: "label", 7: "encoded"}
_DATA, _FLOAT_DATA = 4, 6
_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5
_LONGEST_VARINT = 10
_MOST_FIELDS = 64


@dataclass
class Datum:
    """A Datum's fields. `data` is the start and the length of its bytes."""

    channels: int = 0
    height: int = 0
    width: int = 0
    label: int = 0
    encoded: int = 0
    data: tuple[int, int] = (0, 0)


def database_file(src: str) -> str | None:
    """The LMDB file that `src` is or holds, if any."""
    path = Path(src)
    if (path / fmt.SHARD_FILE).is_file():
        return str(path / fmt.SHARD_FILE)
    return src if path.is_file() and path.suffix in (".mdb", ".lmdb") else None


def read_database(root: str, file: str) -> SourceListing:
    """A database's entries, in key order."""
    database = Database(file)
    labels = database.read_labels()
    classes = [str(label) for label in range(labels.max() + 1)]
    split = SourceSplit("", root, database.names, labels, bool(classes), False, database)
    reading = ["The source is a Caffe database, with its own labels."]
    return SourceListing(classes, [split], [], reading, is_numbered=True)


def parse_datum(read: Callable[[int, int], bytes], size: int) -> Datum:
    """Parse `size` bytes, got by `read(start, length)`, without reading the image in them."""
    datum, at = Datum(), 0
    for _ in range(_MOST_FIELDS):
        if at >= size:
            break
        head = read(at, min(2 * _LONGEST_VARINT, size - at))
        tag, used = _varint(head, 0)
        field, wire = tag >> 3, tag & 7
        if field == _FLOAT_DATA:
            raise ValueError("the Datum holds float_data, not an image")
        if wire == _VARINT:
            value, used = _varint(head, used)
            if field in _NUMBERS:  # An int32 is sign-extended to 64 bits.
                setattr(datum, _NUMBERS[field], (value + 2**31) % 2**32 - 2**31)
        elif wire == _SIZED:
            length, used = _varint(head, used)
            if field == _DATA:
                datum.data = at + used, length
            used += length
        elif wire in (_FIXED_32, _FIXED_64):
            used += 4 if wire == _FIXED_32 else 8
        else:
            break
        at += used
    if at != size or not datum.data[1]:
        raise ValueError("not a Caffe Datum with an image")
    if not fmt.NO_LABEL <= datum.label < fmt.MAX_CLASSES:
        raise ValueError(f"the Datum's label, {datum.label}, is not from -1 to {fmt.MAX_CLASSES:,}")
    return datum


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for number, byte in enumerate(data[start : start + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * number
        if byte < 0x80:
            return value, start + number + 1
    raise ValueError("not a Caffe Datum with an image")


class Database:
    """A database's entries, by their position in key order, which is Caffe's."""

    def __init__(self, file: str) -> None:
        self.file = file
        try:
            with open_regular(file) as opened:
                places = find_values(opened.fileno())
        except ValueError as error:
            raise ValueError(f"Cannot read the Caffe database {file}: {error}.") from None
        if not places:
            raise ValueError(f"The Caffe database {file} is empty.")
        keys = sorted(places)
        binary = any(b"\0" in key for key in keys)  # A zero byte ends a name in paths.bin.
        self.names = [key.hex() if binary else decode_name(key) for key in keys]
        self._places = np.array([places[key] for key in keys], np.int64)

    def read_labels(self) -> NDArray[np.int32]:
        """Every entry's label. An unreadable one has none, and `load` says why."""
        labels = np.full(len(self.names), fmt.NO_LABEL, np.int32)
        with open_regular(self.file) as file:
            for position in np.argsort(self._places[:, 0]).tolist():
                with suppress(ValueError):
                    labels[position] = self._parse(file.fileno(), position).label
        return labels

    def file_of(self, position: int) -> str:
        """The database's one file."""
        return self.file

    def load(self, position: int) -> bytes | NDArray[np.uint8]:
        """An entry's image file, or its RGB pixels."""
        with open_regular(self.file) as file:
            datum = self._parse(file.fileno(), position)
            start, length = datum.data
            check_size(length)
            data = read_range(file.fileno(), int(self._places[position, 0]) + start, length)
        shape = datum.channels, datum.height, datum.width
        if datum.encoded or not any(shape):  # Early tools left `encoded` unset.
            return data
        if min(shape) < 1 or shape[0] * shape[1] * shape[2] != len(data):
            raise ValueError(f"the Datum's {len(data):,} bytes do not fill its shape, {shape}")
        if datum.channels not in (1, 3):
            raise ValueError(f"the Datum has {datum.channels} channels, not 1 (grey) or 3 (BGR)")
        planes = np.frombuffer(data, np.uint8).reshape(shape)
        return np.stack([planes[0]] * 3 if datum.channels == 1 else list(planes[::-1]), axis=-1)

    def _parse(self, fd: int, position: int) -> Datum:
        offset, size = self._places[position].tolist()
        if offset + size > os.fstat(fd).st_size:
            raise ValueError("the database is cut short")
        return parse_datum(lambda start, length: read_at(fd, length, offset + start), size)
