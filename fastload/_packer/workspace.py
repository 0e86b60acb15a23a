"""A pack while it is being written, on a disk (disk.py) or in a bucket (bucket/).

`.fastload-unfinished/` marks the destination as ours. It holds the run's state: who owns it, a
digest of the file list and settings, and a receipt for each job whose shards are stored. It goes
once the manifest is there.
"""

import base64
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._pack import format as fmt
from fastload._pack.locations import Location
from fastload._packer.append import OldPack
from fastload._packer.inputs.listing import SourceListing
from fastload._packer.inputs.scratch import Scratch
from fastload._packer.jobs import VALUE_ROW, Receipt, ShardJob, digest
from fastload._packer.settings import PackSettings
from fastload._platform.paths import encode_name

# Gives a file's contents, from their start at each call.
Pieces = Callable[[], Iterable[bytes | memoryview]]


class Destination(Protocol):
    """Where a pack is to go, before its source has been read."""

    @property
    def location(self) -> Location: ...

    @property
    def name(self) -> str:
        """The last part of its path."""

    def needs_replacing(self) -> bool:
        """Whether it holds a whole pack. Raises if that is one that must not be replaced."""

    def require_free(self) -> None:
        """Refuse anything but a new or empty place, or a pack whose packer has not finished."""

    def require_apart(self, sources: list[str], replacing: bool) -> None:
        """Refuse a source that holds the destination, or that would go with the old pack."""

    def old_pack(self, *, may_merge: bool) -> OldPack: ...

    def scratch(self) -> Scratch: ...

    def workspace(
        self, source: SourceListing, *, replacing: bool, old: OldPack | None
    ) -> "Workspace": ...


class Workspace(ABC):
    """Files are named by their path from the pack's folder, and state by a plain name."""

    # How long another rank's state may take to show, as a multiple of a shared disk's time.
    heartbeat_factor = 1.0
    silence_factor = 1.0

    def __init__(
        self, name: object, source: SourceListing, *, replacing: bool, old: OldPack | None
    ) -> None:
        self.name, self.replacing, self.old = str(name), replacing, old
        self.number = len(old.manifest.appends) + 1 if old else 0  # Of the append.
        self._splits = [split.name for split in source.splits]

    @abstractmethod
    def was_finished(self, plan: str, jobs: list[ShardJob] | None) -> bool:
        """Whether a run of this plan was killed just after it wrote the manifest.

        Only rank 0 has `jobs`: another's copy of the source may have other times.
        """

    @abstractmethod
    def tidy_finished(self) -> None:
        """Do what that run had left to do."""

    @abstractmethod
    def require_unchanged(self) -> None:
        """Refuse a destination that is no longer as it was found."""

    @abstractmethod
    def claim(self, plan: str, *, restart: bool, tidy: bool) -> AbstractContextManager[None]:
        """Own the workspace for the block. A failure keeps finished jobs.

        `restart` discards the work of another plan. `tidy` leaves nothing if no job has finished.
        """

    @abstractmethod
    def join(self) -> AbstractContextManager[object]:
        """Write shards during the block, as another rank of the owner's run."""

    @abstractmethod
    def jobs_left(self, jobs: list[ShardJob], *, redo_skipped: bool) -> list[int]:
        """The positions in `jobs` of those not done."""

    @abstractmethod
    def directory(self, split: str) -> Path:
        """The local folder in which a split's shards are made."""

    @abstractmethod
    def values_path(self, job: ShardJob) -> Path:
        """The local file in which a job leaves its fields' values."""

    @abstractmethod
    def store_shard(self, split: str, shard: fmt.Shard) -> None:
        """Put a finished shard in its place."""

    @abstractmethod
    def field_values(self, job: ShardJob, table: NDArray[np.void], field: int) -> Iterator[bytes]:
        """One field's values for a finished job. `table` has a row of `VALUE_ROW`s a record."""

    @abstractmethod
    def write_pieces(self, name: str, pieces: Pieces, size: int) -> None:
        """Write a file that is either whole or absent, and that need not fit in memory."""

    @abstractmethod
    def write_manifest(self, manifest: fmt.Manifest) -> None:
        """Finish the pack."""

    @abstractmethod
    def is_whole(self) -> bool:
        """Whether what is being written is in its place."""

    @abstractmethod
    def discard_append(self) -> None:
        """Delete what was written for this append's number, which no manifest names yet."""

    @abstractmethod
    def read_state(self, name: str) -> bytes | None: ...

    @abstractmethod
    def write_state(self, name: str, data: bytes, *, lasting: bool = True) -> None:
        """Whole or not at all. What is not `lasting` need not survive a power cut."""

    @abstractmethod
    def drop_state(self, pattern: str) -> None:
        """Delete the state whose names match a pattern with `*`."""

    def folder(self, split: str) -> str:
        """What the names of a split's new files begin with."""
        return "".join(f"{part}/" for part in (split, fmt.append_folder(self.number)) if part)

    def old_split(self, name: str) -> fmt.Split | None:
        """The split that is appended to, if there is one."""
        return self.old.splits.get(name) if self.old else None

    def write(self, name: str, data: bytes | memoryview) -> fmt.FileCheck:
        self.write_pieces(name, lambda: [data], len(data))
        return fmt.FileCheck(len(data), _core.crc32c(data))

    def save_receipt(self, job: ShardJob, receipt: Receipt) -> None:
        """Mark a job as done."""
        fields = {
            "shards": [asdict(shard) for shard in receipt.shards],
            "rows": base64.b64encode(receipt.rows.tobytes()).decode(),
            "skipped": list(receipt.skipped.items()),
            "remarks": list(receipt.remarks.items()),
            "stamps": receipt.stamps,
            "values": base64.b64encode(receipt.values.tobytes()).decode(),
        }
        self.write_state(f"{self._job_name(job)}.receipt", json.dumps(fields).encode())

    def load_receipt(self, job: ShardJob) -> Receipt:
        """What a finished job wrote."""
        if not (text := self.read_state(f"{self._job_name(job)}.receipt")):
            raise self.lost(f"the receipt of {job.shard_prefix}*")
        fields = json.loads(text)
        return Receipt(
            [fmt.Shard(**shard) for shard in fields["shards"]],
            np.frombuffer(base64.b64decode(fields["rows"]), fmt.INDEX_ROW),
            dict(fields["skipped"]),
            {position: (kind, reason) for position, (kind, reason) in fields["remarks"]},
            fields["stamps"],
            np.frombuffer(base64.b64decode(fields.get("values", "")), VALUE_ROW),
        )

    def in_use(self) -> FileExistsError:
        """The error for a second packer."""
        return FileExistsError(
            f"Another `fastload pack` is writing {self.name}. Wait for it. Ranks that should "
            "share one pack must all be started with distributed=True."
        )

    def lost(self, what: str) -> FileNotFoundError:
        """The error for something that this run had stored."""
        return FileNotFoundError(
            f"Something has deleted or changed {what} in {self.name}. Run the same command again."
        )

    def _require_same_manifest(self) -> None:
        assert self.old
        if self.old.read_again() != self.old.manifest:
            raise FileExistsError(f"{self.name} has just been changed. Run the command again.")

    def _other_plan(self, where: object) -> FileExistsError:
        return FileExistsError(
            f"{where} is an unfinished pack of other files or settings. Run the first "
            "command again to finish it, or pass --overwrite to start afresh."
        )

    def _job_name(self, job: ShardJob) -> str:
        return f"{self._splits.index(job.split.name)}-{job.number}"


def is_current(job: ShardJob, receipt: Receipt, redo_skipped: bool) -> bool:
    """Whether the job would give the same again."""
    return not (redo_skipped and receipt.skipped) and receipt.stamps == stamps_of([job])


def stamps_of(jobs: list[ShardJob]) -> str:
    """One value for the sizes, times and modes that the jobs' files have now."""
    return digest(job.stamp(position) for job in jobs for position in job.positions.tolist())


def already_exists(dst: object, *, is_pack: bool) -> FileExistsError:
    """The error for a destination that is taken."""
    way_out = "pass --overwrite or --append" if is_pack else "remove it"
    return FileExistsError(f"{dst} already exists. Choose another destination, or {way_out}.")


def plan_digest(source: SourceListing, settings: PackSettings) -> str:
    """A hash of the file list and the settings, which together decide the jobs."""
    plan = hashlib.sha256(json.dumps([1, asdict(settings), source.classes]).encode())
    for split in source.splits:
        plan.update(json.dumps([split.name, split.for_evaluation, len(split.files)]).encode())
        plan.update(split.labels.tobytes())
        if split.fields or split.digest:
            plan.update(json.dumps([split.fields, split.digest]).encode())
        for name in () if split.is_converted else split.files:  # A stream's digest says more.
            plan.update(encode_name(name) + b"\0")
    return plan.hexdigest()
