"""Find a pack on a local disk, and read the records of one of its splits.

No descriptor or lock outlives a call, so a reader is safe across threads and forks, and a pack may
have more shards than the process may open.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._pack import format as fmt
from fastload._pack.btree import Place, find_values
from fastload._pack.fields import Column
from fastload._pack.files import REMEDY, read_joined, read_range
from fastload._pack.format import DamagedPackError
from fastload._pack.split import BaseReader, choose_splits, only_split
from fastload._platform.files import open_regular
from fastload._platform.paths import pack_path
from fastload._storage.faults import raise_if_machine_fault
from fastload._storage.records import Records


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
    return SplitReader(pack, manifest.classes, only_split(pack, manifest, splits))


def select_splits(
    root: str | os.PathLike[str], split: str | None = None
) -> tuple[Path, fmt.Manifest, list[fmt.Split]]:
    """A pack's directory and manifest, and the split that is asked for, or else all."""
    pack, in_path = find_pack(root)
    manifest = fmt.read_manifest(pack)
    return pack, manifest, choose_splits(root, pack, manifest, in_path, split)


class SplitReader(BaseReader[Column]):
    """A split of a pack on a local disk."""

    pack: Path

    def __init__(self, pack: Path, classes: list[str], split: fmt.Split) -> None:
        super().__init__(pack, classes, split)
        self._files = [
            os.fsencode(fmt.member(pack, split.name, shard.name, fmt.SHARD_FILE))
            for shard in split.shards
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return SplitReader, (self.pack, self.classes, self.split)

    def locate(self, samples: NDArray[np.int64]) -> Records:
        found = self.rows.take(samples)
        rows = self._core_rows(found)
        shards, rows["file"] = np.unique(found["shard"], return_inverse=True)
        return Records([self._files[shard] for shard in shards.tolist()], rows)

    def read(self, sample: int) -> bytes:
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

    def _read_joined(self, name: str, files: list[tuple[str, fmt.FileCheck]]) -> NDArray[np.uint8]:
        return read_joined(self.pack, name, files)

    def _open_column(self, number: int) -> Column:
        return Column(self.pack, self.split, number, self.describe)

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
        self._note_offsets(shard, offsets)


def has_id(fd: int, places: dict[bytes, Place], shard: fmt.Shard) -> bool:
    """Whether an open shard stores the id that the manifest gives it."""
    return read_range(fd, *places.get(fmt.SHARD_ID_KEY, (0, 0))) == shard.id.encode()
