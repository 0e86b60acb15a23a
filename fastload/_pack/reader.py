"""Read one split of a pack: its index, its source paths and its records.

No descriptor or lock outlives a call, so a reader is safe across threads and forks, and a pack may
have more shards than the process may open.
"""

import io
import os
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastload import _core
from fastload._pack import format as fmt
from fastload._pack.btree import Place, find_values
from fastload._pack.fields import Column
from fastload._pack.files import REMEDY, read_joined, read_range
from fastload._pack.format import Codec, DamagedPackError
from fastload._platform.files import open_regular
from fastload._platform.paths import decode_name, pack_path, with_own_separator
from fastload._storage.faults import raise_if_machine_fault
from fastload._storage.records import ROW, Kind, Records

_ROWS_AT_ONCE = 1 << 14  # Few enough to stay in the CPU's cache.


def find_pack(root: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The resolved directory of the pack that `root` means, and the split if `root` names one."""
    path = pack_path(Path(os.path.realpath(Path(root).expanduser())))
    for pack, split in ((path, None), (path.parent, path.name)):
        if (pack / fmt.MANIFEST).exists():
            return pack, split
        if (pack / fmt.UNFINISHED).exists():
            raise DamagedPackError(
                f"{pack} is an unfinished pack. Wait for `fastload pack` to end or, if it was "
                "stopped, run the same command again."
            )
    if not path.exists():
        raise FileNotFoundError(f"There is no pack at {root}: the path does not exist.")
    if (path / fmt.INDEX).exists():
        raise DamagedPackError(f"{root} is part of a pack, but the {fmt.MANIFEST} is missing.")
    raise FileNotFoundError(
        f"{root} is not a pack: it has no {fmt.MANIFEST}. Make one with `fastload pack SRC DST`."
    )


def open_split(root: str | os.PathLike[str], split: str | None) -> "SplitReader":
    """Open the split that the path, the name or both ask for."""
    pack, manifest, splits = select_splits(root, split)
    if len(splits) > 1:
        raise ValueError(f"{pack} has several splits. {_choices(manifest)}")
    return SplitReader(pack, manifest.classes, splits[0])


def select_splits(
    root: str | os.PathLike[str], split: str | None = None
) -> tuple[Path, fmt.Manifest, list[fmt.Split]]:
    """A pack's directory and manifest, and the split that is asked for, or else all."""
    pack, in_path = find_pack(root)
    manifest = fmt.read_manifest(pack)
    if in_path is not None and split not in (None, in_path):
        raise ValueError(f"{root} names the split {in_path!r}, but split={split!r}. Give only one.")
    wanted = in_path or split
    if splits := [entry for entry in manifest.splits if wanted in (None, entry.name)]:
        return pack, manifest, splits
    if not any(entry.name for entry in manifest.splits):
        raise ValueError(f"{pack} has no splits, so no {wanted!r}. Open it without a split.")
    raise ValueError(f"{pack} has no split {wanted!r}. {_choices(manifest)}")


def _choices(manifest: fmt.Manifest) -> str:
    names = [entry.name for entry in manifest.splits]
    return f"Choose one of {names}, as in split={names[0]!r}."


class SplitReader:
    """A split's samples, by their number in the index."""

    def __init__(self, pack: Path, classes: list[str], split: fmt.Split) -> None:
        self.pack = pack
        self.classes = classes
        self.split = split
        indexes = [(split.folder_of(part), part.index) for part in split.all_parts]
        self.rows = read_joined(pack, fmt.INDEX, indexes).view(fmt.INDEX_ROW)
        self._part_ends = np.cumsum([part.samples for part in split.all_parts])
        self._columns: dict[str, Column] = {}
        self._check_rows()
        self._files = [
            os.fsencode(fmt.member(pack, split.name, shard.name, fmt.SHARD_FILE))
            for shard in split.shards
        ]
        self._first_records = np.cumsum([0, *(shard.records for shard in split.shards)])
        # Records' offsets in rewritten shards, in disk order, else 0. Unwritten pages are free.
        self._new_offsets = np.zeros(split.samples, np.uint64)
        self._any_moved = False
        self._paths: tuple[NDArray[np.uint8], NDArray[np.intp]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SplitReader, (self.pack, self.classes, self.split)

    def __deepcopy__(self, memo: dict[int, Any]) -> "SplitReader":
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

    def column(self, name: str) -> Column:
        """The values of one of the split's fields."""
        if name not in self._columns:
            number = [field.name for field in self.split.fields].index(name)
            self._columns[name] = Column(self.pack, self.split, number, self.describe)
        return self._columns[name]

    def read_paths(self) -> NDArray[np.uint8]:
        """The contents of paths.bin, checked."""
        files = [(self.split.folder_of(part), part.paths) for part in self.split.all_parts]
        names = read_joined(self.pack, fmt.PATHS, files)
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

    def locate(self, samples: NDArray[np.int64]) -> Records:
        """The samples' byte ranges, for the native core."""
        found = self.rows.take(samples)
        shards, files = np.unique(found["shard"], return_inverse=True)
        rows = np.empty(len(found), ROW)
        for field in ("offset", "length", "checksum", "width", "height"):
            rows[field] = found[field]
        rows["file"] = files
        rows["kind"] = np.where(found["codec"] == Codec.RAW, Kind.RAW, Kind.ENCODED)
        if self._any_moved:
            moved = self._new_offsets[self._first_records[found["shard"]] + found["record"]]
            rows["offset"] = np.where(moved, moved, found["offset"])
        return Records([self._files[shard] for shard in shards.tolist()], rows)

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

    def read(self, sample: int) -> bytes:
        """A sample's stored bytes, checked."""
        offset, length, checksum, shard, record, *_ = self.rows[sample].item()
        slot = self._first_records[shard] + record
        try:
            with open_regular(self._files[shard]) as file:
                fd = file.fileno()
                data = read_range(fd, int(self._new_offsets[slot]) or offset, length)
                if _core.crc32c(data) != checksum or len(data) != length:
                    self._find_offsets_again(fd, shard)
                    data = read_range(fd, int(self._new_offsets[slot]), length)
            if len(data) != length:
                raise ValueError("it is cut short")
            if _core.crc32c(data) != checksum:
                raise ValueError("the record's checksum does not match")
        except (OSError, ValueError) as error:
            raise_if_machine_fault(error, os.fsdecode(self._files[shard]))
            cause = getattr(error, "strerror", None) or error
            raise DamagedPackError(
                f"Cannot read {self.where(sample)}: {cause}. {REMEDY}"
            ) from error
        return data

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

    def _find_offsets_again(self, fd: int, shard: int) -> None:
        """Look the offsets up in the shard's B-tree: `mdb_copy -c` moves every record."""
        entry = self.split.shards[shard]
        places = find_values(fd)
        if not has_id(fd, places, entry):
            raise ValueError("another shard has been swapped in for it")
        try:
            offsets = [places[fmt.record_key(record)][0] for record in range(entry.records)]
        except KeyError:
            raise ValueError("records are missing from it") from None
        # Racing threads write the same values, and the checksum guards every use of them.
        self._new_offsets[self._first_records[shard] : self._first_records[shard + 1]] = offsets
        self._any_moved = True

    def where(self, sample: int) -> str:
        """A sample's path, record and shard, for a message."""
        row = self.rows[sample]
        shard = self.pack / self.split.name / self.split.shards[row["shard"]].name
        return f"{self.describe(sample)} (record {row['record']} of shard {shard})"


def _joined(source: str, name: str) -> str:
    """A path as ImageFolder would spell it here. A Python dataset's names are not paths."""
    return with_own_separator(source + name) if source else name


def has_id(fd: int, places: dict[bytes, Place], shard: fmt.Shard) -> bool:
    """Whether an open shard stores the id that the manifest gives it."""
    return read_range(fd, *places.get(fmt.SHARD_ID_KEY, (0, 0))) == shard.id.encode()
