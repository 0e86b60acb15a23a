"""Check every file and record of a pack against what was written."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._pack import format as fmt
from fastload._pack.btree import Place, find_values
from fastload._pack.files import read_range
from fastload._pack.reader import SplitReader, has_id, select_splits
from fastload._pack.report import read_report
from fastload._platform.files import open_regular


@dataclass
class Verification:
    """How much was checked, and a sentence for each fault."""

    records: int = 0
    shards: int = 0
    bytes: int = 0
    damage: list[str] = field(default_factory=list)


def verify_pack(
    root: str | os.PathLike[str], threads: int, progress: Callable[[int, int], object]
) -> Verification:
    """Check a pack, or the split that `root` names. Raises if the manifest itself is unsound."""
    pack, manifest, splits = select_splits(root)
    result = Verification()
    with _noting_errors(result.damage):
        read_report(pack, manifest)
    total = sum(split.samples for split in splits)
    progress(0, total)
    pool = ThreadPoolExecutor(threads, "fastload-verify")
    try:
        for split in splits:
            reader = None
            with _noting_errors(result.damage):
                reader = SplitReader(pack, manifest.classes, split)
                reader.read_paths()
            if reader is None:
                continue
            for each in split.fields:
                with _noting_errors(result.damage):
                    result.damage += reader.column(each.name).faults()
            order = np.argsort(reader.disk_slots())
            starts = np.searchsorted(reader.rows["shard"][order], range(1, len(split.shards)))
            faults = pool.map(partial(_check_shard, reader), split.shards, np.split(order, starts))
            for shard, found in zip(split.shards, faults, strict=True):
                result.damage += found
                result.records += shard.records
                result.shards += 1
                result.bytes += shard.bytes
                progress(result.records, total)
    finally:
        pool.shutdown(cancel_futures=True)
    return result


@contextmanager
def _noting_errors(damage: list[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        damage.append(str(error))


def _check_shard(reader: SplitReader, shard: fmt.Shard, samples: NDArray[np.intp]) -> list[str]:
    directory = reader.pack / reader.split.name / shard.name
    faults = []
    try:
        with open_regular(directory / fmt.SHARD_FILE) as file:
            fd = file.fileno()
            if not np.array_equal(reader.rows["record"][samples], np.arange(shard.records)):
                raise ValueError("the index does not name each of its records once")
            try:
                places = find_values(fd)
            except ValueError as error:  # The index may still lead to most records.
                faults.append(f"Shard {directory}: {error}")
                places = None
            if places and not has_id(fd, places, shard):
                raise ValueError("its id is wrong, so it is garbled or was swapped for another")
            faults += _check_records(reader, fd, samples, places)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        faults.append(f"Shard {directory}, with records 0 to {shard.records - 1}: {cause}")
    return faults


def _check_records(
    reader: SplitReader, fd: int, samples: NDArray[np.intp], places: dict[bytes, Place] | None
) -> Iterator[str]:
    for sample in samples.tolist():
        offset, length, checksum, _, record, *_ = reader.rows[sample].item()
        place = (offset, length) if places is None else places.get(fmt.record_key(record))
        if place is None or place[1] != length:
            yield f"{reader.where(sample)}: its LMDB entry is missing or garbled"
        elif len(data := read_range(fd, *place)) != length:
            yield f"{reader.where(sample)}: the shard is cut short"
        elif _core.crc32c(data) != checksum:
            yield f"{reader.where(sample)}: its checksum does not match"
