"""Cuts a pack into jobs, and writes a job's shards.

A job is a run of files that becomes whole shards. It gives the same shards on any rank and in any
run, so jobs are the unit of resuming and of sharing work.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastload._pack import format as fmt
from fastload._packer.convert import Record
from fastload._packer.inputs.listing import SourceSplit
from fastload._packer.settings import PackSettings
from fastload._packer.shard import ShardWriter
from fastload._platform.paths import long_form

# A job has one file for this many bytes of shard size. Records' sizes are not known beforehand, so
# a job of larger records writes several shards.
_BYTES_A_FILE = 64 << 10
_WAITING_VALUE_BYTES = 4 << 20

VALUE_ROW = np.dtype([("length", "<u4"), ("checksum", "<u4"), ("tag", "u1")])
# In place of a reason for skipping: an append has met a sample that the pack has.
ALREADY_PACKED = "left out: it is already in the pack"


@dataclass(frozen=True)
class ShardJob:
    """Some of a split's files, by their positions in it, in disk order."""

    split: SourceSplit
    number: int
    positions: NDArray[np.int64]
    settings: PackSettings

    @property
    def shard_prefix(self) -> str:
        """What the names of this job's shards begin with."""
        return f"shard-{self.number:05d}-"

    def stamp(self, position: int) -> bytes:
        """The size, time and mode of a sample's file, to notice a change between runs."""
        try:
            status = os.stat(long_form(self.split.file_of(position)))  # noqa: PTH116
        except OSError:
            return b"missing"
        return b"%d %d %d" % (status.st_size, status.st_mtime_ns, status.st_mode)


class Receipt(NamedTuple):
    """What a finished job wrote. `rows` are in disk order, and count shards within the job."""

    shards: list[fmt.Shard]
    rows: NDArray[np.void]
    skipped: dict[int, str]  # The reason, by the file's position in the split.
    remarks: dict[int, tuple[str, str]]  # The kind and reason, likewise.
    stamps: str
    values: NDArray[np.void]  # A `VALUE_ROW` for each field of each record, as in its values file.


def keeps_originals(split: SourceSplit, settings: PackSettings) -> bool:
    """Whether every record of a split is its file's own bytes, but for EXIF rotations."""
    unchanged = settings.size is None and not settings.raw
    return unchanged or (split.for_evaluation and settings.keep_eval)


def plan_jobs(split: SourceSplit, settings: PackSettings) -> list[ShardJob]:
    """A split's jobs, which depend on nothing but its number of files and the settings."""
    count = len(split.files)
    # NumPy never changes RandomState's numbers, so every version gives this order.
    order = np.random.RandomState(0).permutation(count) if settings.shuffle else np.arange(count)
    if keeps_originals(split, settings):
        settings = replace(settings, size=None, raw=False)
    step = settings.shard_size // _BYTES_A_FILE
    return [
        ShardJob(split, number, order[start : start + step], settings)
        for number, start in enumerate(range(0, count, step))
    ]


def digest(stamps: Iterable[bytes]) -> str:
    """One value for the stamps of a job's files."""
    return hashlib.sha256(b"\n".join(stamps)).hexdigest()


def value_places(table: NDArray[np.void], field: int) -> Iterator[tuple[int, int]]:
    """Where one field's values start in a job's values file, and their lengths."""
    lengths = table["length"].astype(np.int64)
    starts = np.cumsum(lengths).reshape(lengths.shape) - lengths
    return zip(starts[:, field].tolist(), lengths[:, field].tolist(), strict=True)


class JobWriter:
    """Takes the outcome of each of a job's files, in order, and writes the job's shards.

    `store` is given each finished shard. `later` runs a step in the background, after all others.
    """

    def __init__(
        self,
        job: ShardJob,
        directory: Path,
        values_path: Path,
        store: Callable[[fmt.Shard], None],
        later: Callable[[Callable[[], None]], None],
    ) -> None:
        self._store, self._later = store, later
        self._finished: list[tuple[fmt.Shard, NDArray[np.void]]] = []
        self._job = job
        self._values_path = values_path
        self._values: list[bytes] = []
        self._value_rows: list[tuple[int, int, int]] = []
        self._waiting_bytes = 0
        values_path.unlink(missing_ok=True)
        self._directory = directory
        self._shards: list[ShardWriter] = []
        self._skipped: dict[int, str] = {}
        self._remarks: dict[int, tuple[str, str]] = {}
        self._stamps: list[bytes] = []

    def add(self, position: int, file_stamp: bytes, outcome: Record | str) -> None:
        """Store a file's record, or note why it has none."""
        self._stamps.append(file_stamp)
        if isinstance(outcome, str):
            self._skipped[position] = outcome
            return
        label, checksums = int(self._job.split.labels[position]), outcome.checksums()
        if self._job.split.packed.get(position) == (label, *checksums):
            self._skipped[position] = ALREADY_PACKED
            return
        for value, checksum in zip(outcome.values, checksums[1:], strict=True):
            self._values.append(value)
            self._value_rows.append((len(value), checksum, value[0]))
            self._waiting_bytes += len(value)
        if self._waiting_bytes > _WAITING_VALUE_BYTES:
            self._write_values(syncs=False)
        if outcome.remark:
            self._remarks[position] = outcome.remark
        if not (self._shards and self._shards[-1].has_room(outcome, self._job.settings.shard_size)):
            if self._shards:
                self._later(partial(self._finish_shard, self._shards[-1]))
            name = f"{self._job.shard_prefix}{len(self._shards):02d}"
            self._shards.append(ShardWriter(self._directory / name))
        self._shards[-1].add(outcome, label)

    def finish(self) -> Receipt:
        """Store the last shard. It must follow the steps that were given to `later`."""
        if self._shards:
            self._finish_shard(self._shards[-1])
        if self._value_rows:
            self._write_values(syncs=True)
        finished = self._finished
        for number, (_, rows) in enumerate(finished):
            rows["shard"] = number
        rows = np.concatenate([np.empty(0, fmt.INDEX_ROW), *(rows for _, rows in finished)])
        shards = [shard for shard, _ in finished]
        values = np.array(self._value_rows, VALUE_ROW)
        return Receipt(shards, rows, self._skipped, self._remarks, digest(self._stamps), values)

    def _write_values(self, *, syncs: bool) -> None:
        with self._values_path.open("ab") as file:
            file.writelines(self._values)
            if syncs:
                file.flush()
                os.fsync(file.fileno())
        self._values, self._waiting_bytes = [], 0

    def _finish_shard(self, writer: ShardWriter) -> None:
        writer.flush()
        shard, rows = writer.finish()
        self._store(shard)
        self._finished.append((shard, rows))
