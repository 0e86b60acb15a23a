"""Check every file and record of a pack against what was written."""

import os
import tempfile
import zlib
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
from fastload._pack.direct_reader import DirectReader, chunks_of, unsteady
from fastload._pack.files import read_range
from fastload._pack.locations import Reader, locate
from fastload._pack.reader import has_id
from fastload._pack.remote_files import attempts, require_unchanged
from fastload._pack.report import read_report
from fastload._platform.files import open_regular
from fastload._storage.errors import StorageError
from fastload._storage.store import Store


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
    located = locate(root)
    pack, manifest, splits = located.location, located.manifest, located.splits()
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
                reader = located.reader(split)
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
    if result.damage and isinstance(pack, Store):
        for split in splits:
            require_unchanged(pack, split)
    return result


@contextmanager
def _noting_errors(damage: list[str]) -> Iterator[None]:
    try:
        yield
    except StorageError:  # The network's fault, and not the pack's.
        raise
    except OSError as error:
        damage.append(str(error))


def _check_shard(reader: Reader, shard: fmt.Shard, samples: NDArray[np.intp]) -> list[str]:
    if isinstance(reader, DirectReader):
        return _check_download(reader, shard, samples)
    try:
        with open_regular(reader.pack / reader.split.name / shard.name / fmt.SHARD_FILE) as file:
            return _check_file(reader, shard, samples, file.fileno())
    except OSError as error:
        return [_whole_shard(reader, shard, error)]


def _check_download(reader: DirectReader, shard: fmt.Shard, samples: NDArray[np.intp]) -> list[str]:
    """A reply may be corrupt, so faults are the shard's only once two downloads are alike."""
    name, earlier = f"{reader.split.name}/{shard.name}/{fmt.SHARD_FILE}", []
    for attempt in attempts(reader.pack):
        contents = 0
        with tempfile.TemporaryFile() as file:
            try:
                for chunk in chunks_of(reader.pack, name, attempt):
                    file.write(chunk)
                    contents = zlib.crc32(chunk, contents)
                file.flush()
            except fmt.DamagedPackError:
                return [_whole_shard(reader, shard, ValueError("it is missing"))]
            except StorageError:
                raise
            except OSError as error:
                raise OSError(
                    f"Cannot keep {reader.pack / name} in {tempfile.gettempdir()} while it is "
                    f"checked: {error.strerror}. Lower --threads, or set TMPDIR to a larger disk."
                ) from error
            faults = _check_file(reader, shard, samples, file.fileno())
        if not faults or contents in earlier:
            return faults
        earlier.append(contents)
    raise unsteady(reader.pack, name)


def _check_file(reader: Reader, shard: fmt.Shard, samples: NDArray[np.intp], fd: int) -> list[str]:
    faults = []
    try:
        if not np.array_equal(reader.rows["record"][samples], np.arange(shard.records)):
            raise ValueError("the index does not name each of its records once")
        try:
            places = find_values(fd)
        except ValueError as error:  # The index may still lead to most records.
            faults.append(f"Shard {reader.pack / reader.split.name / shard.name}: {error}")
            places = None
        if places and not has_id(fd, places, shard):
            raise ValueError("its id is wrong, so it is garbled or was swapped for another")
        faults += _check_records(reader, fd, samples, places)
    except (OSError, ValueError) as error:
        faults.append(_whole_shard(reader, shard, error))
    return faults


def _whole_shard(reader: Reader, shard: fmt.Shard, error: Exception) -> str:
    directory, cause = (
        reader.pack / reader.split.name / shard.name,
        getattr(error, "strerror", None),
    )
    return f"Shard {directory}, with records 0 to {shard.records - 1}: {cause or error}"


def _check_records(
    reader: Reader, fd: int, samples: NDArray[np.intp], places: dict[bytes, Place] | None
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
