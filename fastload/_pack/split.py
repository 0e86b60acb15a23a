"""One split of a pack, wherever its files lie: its index, its source paths and its images."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastload._pack import format as fmt
from fastload._pack.fields import BaseColumn
from fastload._pack.files import REMEDY
from fastload._pack.format import Codec, DamagedPackError
from fastload._platform.paths import decode_name, with_own_separator
from fastload._storage.records import ROW, Kind, Records

AnyColumn = TypeVar("AnyColumn", bound=BaseColumn)

_ROWS_AT_ONCE = 1 << 14  # Few enough to stay in the CPU's cache.


def only_split(pack: object, manifest: fmt.Manifest, splits: list[fmt.Split]) -> fmt.Split:
    if len(splits) > 1:
        raise ValueError(f"{pack} has several splits. {_choices(manifest)}")
    return splits[0]


def choose_splits(
    root: object, pack: object, manifest: fmt.Manifest, in_path: str | None, split: str | None
) -> list[fmt.Split]:
    """The split that the end of `root` or the name asks for, or else all."""
    if in_path is not None and split not in (None, in_path):
        raise ValueError(f"{root} names the split {in_path!r}, but split={split!r}. Give only one.")
    wanted = in_path or split
    if splits := [entry for entry in manifest.splits if wanted in (None, entry.name)]:
        return splits
    if not any(entry.name for entry in manifest.splits):
        raise ValueError(f"{pack} has no splits, so no {wanted!r}. Open it without a split.")
    raise ValueError(f"{pack} has no split {wanted!r}. {_choices(manifest)}")


def _choices(manifest: fmt.Manifest) -> str:
    names = [entry.name for entry in manifest.splits]
    return f"Choose one of {names}, as in split={names[0]!r}."


class BaseReader(ABC, Generic[AnyColumn]):
    """A split's samples, by their number in the index. `pack` is a directory or a `Store`."""

    is_remote = False

    def __init__(self, pack: Any, classes: list[str], split: fmt.Split) -> None:
        self.pack = pack
        self.classes = classes
        self.split = split
        indexes = [(split.folder_of(part), part.index) for part in split.all_parts]
        self.rows = self._read_joined(fmt.INDEX, indexes).view(fmt.INDEX_ROW)
        self._part_ends = np.cumsum([part.samples for part in split.all_parts])
        self._columns: dict[str, AnyColumn] = {}
        self._check_rows()
        self._first_records = np.cumsum([0, *(shard.records for shard in split.shards)])
        # Records' offsets in rewritten shards, in disk order, else 0. Unwritten pages are free.
        self._new_offsets = np.zeros(split.samples, np.uint64)
        self._any_moved = False
        self._paths: tuple[NDArray[np.uint8], NDArray[np.intp]] | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> "BaseReader[AnyColumn]":
        return self

    def path(self, sample: int) -> str:
        """The path that a sample was packed from."""
        if self._paths is None:
            names = self.read_paths()
            self._paths = names, np.flatnonzero(names == 0)
        names, ends = self._paths
        start = ends[sample - 1] + 1 if sample else 0
        source = self.split.all_parts[int(self.parts_of(np.array([sample]))[0])].source
        return _joined(source, decode_name(names[start : ends[sample]].tobytes()))

    def paths(self) -> list[str]:
        """The paths of all samples."""
        names, parts = iter(self.names()), self.split.all_parts
        return [
            _joined(part.source, name) for part in parts for name in islice(names, part.samples)
        ]

    def names(self) -> list[str]:
        """The paths of all samples, each from the folder that it was packed from."""
        return decode_name(self.read_paths().tobytes()).split("\0")[:-1]

    def parts_of(self, samples: NDArray[np.int64]) -> NDArray[np.intp]:
        """The position in the split's parts of each sample's."""
        return self._part_ends.searchsorted(samples, "right")

    def column(self, name: str) -> AnyColumn:
        """The values of one of the split's fields."""
        if name not in self._columns:
            number = [field.name for field in self.split.fields].index(name)
            self._columns[name] = self._open_column(number)
        return self._columns[name]

    def read_paths(self) -> NDArray[np.uint8]:
        """The contents of paths.bin, checked."""
        files = [(self.split.folder_of(part), part.paths) for part in self.split.all_parts]
        names = self._read_joined(fmt.PATHS, files)
        if len(names) - np.count_nonzero(names) != self.split.samples:
            path = self.pack / self.split.name / fmt.PATHS
            raise DamagedPackError(f"{path} does not hold one path a sample. {REMEDY}")
        return names

    def describe(self, sample: int) -> str:
        """A sample's path for a message, or its number if paths.bin is damaged too."""
        try:
            return self.path(sample)
        except (OSError, IndexError):
            return f"sample {sample}"

    def disk_slots(self) -> NDArray[np.int64]:
        """Each sample's place in the order on disk."""
        slots: NDArray[np.int64] = self._first_records[self.rows["shard"]] + self.rows["record"]
        return slots

    def load_image(self, sample: int) -> Image.Image:
        """A sample as ImageFolder would load its stored bytes."""
        row = self.rows[sample]
        data = self.read(sample)
        try:
            if row["codec"] == Codec.RAW:
                return Image.frombytes("RGB", (int(row["width"]), int(row["height"])), data)
            image = Image.open(io.BytesIO(data))  # This parses only the header.
            if image.format in fmt.IMAGE_FORMATS:
                return image.convert("RGB")
        except Exception as error:
            raise OSError(f"Pillow cannot decode {self.where(sample)}: {error}") from error
        raise DamagedPackError(
            f"Refusing {self.where(sample)}: a pack may not hold {image.format} files, since "
            "decoding one could run other code. Pack the source again, which stores its pixels."
        )

    def where(self, sample: int) -> str:
        """A sample's path, record and shard, for a message."""
        row = self.rows[sample]
        shard = self.pack / self.split.name / self.split.shards[row["shard"]].name
        return f"{self.describe(sample)} (record {row['record']} of shard {shard})"

    @abstractmethod
    def locate(self, samples: NDArray[np.int64]) -> Records:
        """The samples' byte ranges, for the native core."""

    @abstractmethod
    def read(self, sample: int) -> bytes:
        """A sample's stored bytes, checked."""

    def read_some(self, samples: NDArray[np.int64]) -> Iterator[bytes]:
        """The stored bytes of those of the samples that are not damaged."""
        for sample in samples.tolist():
            with suppress(Exception):  # Loading it will say what is wrong.
                yield self.read(sample)

    @abstractmethod
    def _read_joined(self, name: str, files: list[tuple[str, fmt.FileCheck]]) -> NDArray[np.uint8]:
        """The files of one name in the folders of the split's parts, checked, end to end."""

    @abstractmethod
    def _open_column(self, number: int) -> AnyColumn: ...

    def _core_rows(self, found: NDArray[np.void]) -> NDArray[np.void]:
        """The core's rows for these of the index, all but their `file`."""
        rows = np.empty(len(found), ROW)
        for field in ("length", "checksum", "width", "height"):
            rows[field] = found[field]
        rows["offset"] = self._offsets_of(found)
        rows["kind"] = np.where(found["codec"] == Codec.RAW, Kind.RAW, Kind.ENCODED)
        return rows

    def _offsets_of(self, found: NDArray[np.void]) -> NDArray[Any]:
        if not self._any_moved:
            return found["offset"]
        moved = self._new_offsets[self._first_records[found["shard"]] + found["record"]]
        return np.where(moved, moved, found["offset"])

    def _note_offsets(self, shard: int, offsets: list[int]) -> None:
        # Racing threads write the same values, and the checksum guards every use of them.
        self._new_offsets[self._first_records[shard] : self._first_records[shard + 1]] = offsets
        self._any_moved = True

    def _check_rows(self) -> None:
        """Check the rows' values: an index from another program may be wrong despite its CRC."""
        counts = np.array([*(shard.records for shard in self.split.shards), 0])
        for start in range(0, len(self.rows), _ROWS_AT_ONCE):
            rows = self.rows[start : start + _ROWS_AT_ONCE]
            wrong = rows["record"] >= counts.take(rows["shard"], mode="clip")
            wrong |= (rows["label"] < fmt.NO_LABEL) | (rows["label"] >= len(self.classes))
            wrong |= rows["codec"] > max(Codec)
            if wrong.any():
                raise DamagedPackError(
                    f"Row {start + wrong.argmax()} of {self.pack / self.split.name / fmt.INDEX} "
                    f"names a record, class or codec that does not exist. {REMEDY}"
                )


def _joined(source: str, name: str) -> str:
    """A path as ImageFolder would spell it here. A Python dataset's names are not paths."""
    return with_own_separator(source + name) if source else name
