"""Writes a pack into a directory, which file locks guard."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from fastload._pack import format as fmt
from fastload._packer.append import OldPack
from fastload._packer.inputs.listing import SourceListing
from fastload._packer.inputs.scratch import DiskScratch
from fastload._packer.jobs import ShardJob, value_places
from fastload._packer.overwrite import (
    needs_replacing,
    replacement_path,
    require_only_a_pack,
    swap_in,
)
from fastload._packer.workspace import Pieces, Workspace, already_exists, is_current
from fastload._platform import files
from fastload._platform.paths import is_inside


class DiskDestination:
    """A `Destination`."""

    def __init__(self, path: Path) -> None:
        self.location, self.name = path, path.name

    def needs_replacing(self) -> bool:
        return needs_replacing(self.location)

    def require_free(self) -> None:
        if not (
            self.location / fmt.UNFINISHED
        ).is_dir():  # It may have been killed after the manifest.
            _require_unfinished(self.location)

    def require_apart(self, sources: list[str], replacing: bool) -> None:
        dst = self.location
        for src in sources:
            if replacing and is_inside(os.path.realpath(src), os.path.realpath(dst)):
                raise ValueError(f"{src} is inside {dst}, which would be replaced. Choose another.")
            if is_inside(os.path.realpath(dst), os.path.realpath(src)):
                raise ValueError(
                    f"{dst} is inside {src}, where it would be taken for a class or a split. "
                    "Choose a destination outside it."
                )

    def old_pack(self, *, may_merge: bool) -> OldPack:
        return OldPack(self.location, may_merge=may_merge)

    def scratch(self) -> DiskScratch:
        return DiskScratch(self.location)

    def workspace(
        self, source: SourceListing, *, replacing: bool, old: OldPack | None
    ) -> "DiskWorkspace":
        path = old.path if old else self.location
        assert isinstance(path, Path)
        return DiskWorkspace(path, source, replacing=replacing, old=old)


class DiskWorkspace(Workspace):
    """The pack is written at its destination, or beside the pack that it replaces."""

    def __init__(
        self, dst: Path, source: SourceListing, *, replacing: bool, old: OldPack | None
    ) -> None:
        super().__init__(dst, source, replacing=replacing, old=old)
        self._final = dst.resolve() if replacing else dst
        self._root = replacement_path(self._final) if replacing else dst
        self._state = self._root / fmt.UNFINISHED

    def was_finished(self, plan: str, jobs: list[ShardJob] | None) -> bool:
        if self.replacing or not (self._root / fmt.MANIFEST).exists():
            return False
        return (
            self.read_state("plan") == (f"{plan} {self.number - 1}" if self.old else plan).encode()
        )

    def tidy_finished(self) -> None:
        with self._lock("lock"):
            _remove_state(self._state)
        with suppress(OSError):  # As in `claim`.
            self._state.rmdir()

    def require_unchanged(self) -> None:
        if self.old:
            self._require_same_manifest()
        else:
            _require_unfinished(self._root)

    @contextmanager
    def claim(self, plan: str, *, restart: bool, tidy: bool) -> Iterator[None]:
        existed = self._root.exists()
        self._state.mkdir(parents=True, exist_ok=True)
        with self._lock("lock") as lock:
            self._lock("ranks").close()  # A rank may outlive its leader.
            if self.replacing:  # An earlier run may have stopped before the swap.
                (self._root / fmt.MANIFEST).unlink(missing_ok=True)
            self.require_unchanged()  # Another packer may have finished in the meantime.
            self._begin(plan, restart)
            try:
                yield
            except BaseException:
                if tidy and not any(self._state.glob("*.receipt")) and not self.is_whole():
                    files.close_before_moving_folder(lock)
                    with suppress(OSError):
                        self._remove(keep_directory=existed)
                raise
            if self.replacing:
                files.close_before_moving_folder(lock)
                swap_in(self._root, self._final)
            _remove_state(self._final / fmt.UNFINISHED)
        # NFS and Windows keep a deleted file while it is open, as the lock was.
        with suppress(OSError):
            (self._final / fmt.UNFINISHED).rmdir()

    def join(self) -> BinaryIO:
        return self._lock("ranks", shared=True)

    def jobs_left(self, jobs: list[ShardJob], *, redo_skipped: bool) -> list[int]:
        """Deletes what an earlier run left of them."""
        left = {at: job for at, job in enumerate(jobs) if not self._is_done(job, redo_skipped)}
        for job in left.values():
            (self._state / f"{self._job_name(job)}.receipt").unlink(missing_ok=True)
        self._remove_shards({(job.split.name, job.shard_prefix) for job in left.values()})
        return list(left)

    def directory(self, split: str) -> Path:
        return self._root / self.folder(split)

    def values_path(self, job: ShardJob) -> Path:
        return self._state / f"{self._job_name(job)}.values"

    def store_shard(self, split: str, shard: fmt.Shard) -> None:
        files.sync_directory(self.directory(split))

    def field_values(self, job: ShardJob, table: NDArray[np.void], field: int) -> Iterator[bytes]:
        with self.values_path(job).open("rb") as file:
            for start, length in value_places(table, field):
                yield files.read_at(file.fileno(), length, start)

    def write_pieces(self, name: str, pieces: Pieces, size: int) -> None:
        self._write(self._root / name, pieces())

    def write_manifest(self, manifest: fmt.Manifest) -> None:
        if self.old:
            self.require_unchanged()
        self.write(fmt.MANIFEST, fmt.encode_manifest(manifest))

    def is_whole(self) -> bool:
        if self.replacing:
            return not self._root.exists()
        if self.old:
            return len(self.old.read_again().appends) >= self.number
        return (self._root / fmt.MANIFEST).exists()

    def discard_append(self) -> None:
        self.drop_state("*.receipt")
        folder = fmt.append_folder(self.number)
        for path in [*self._root.glob(folder), *self._root.glob(f"*/{folder}/")]:
            if path.parent != self._root or self.old_split(""):  # Else it is a split of that name.
                shutil.rmtree(path)
                with suppress(OSError):
                    path.parent.rmdir()  # A new split's folder, if that is now empty.
        (self._root / fmt.report_name(self.number)).unlink(missing_ok=True)

    def read_state(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError), files.open_file(self._state / name) as file:
            return file.read()
        return None

    def write_state(self, name: str, data: bytes, *, lasting: bool = True) -> None:
        if lasting:
            self._write(self._state / name, [data])
        else:
            (draft := self._state / f"{uuid.uuid4().hex}.draft").write_bytes(data)
            files.replace(draft, self._state / name)

    def drop_state(self, pattern: str) -> None:
        for path in self._state.glob(pattern):
            path.unlink()

    def _lock(self, name: str, *, shared: bool = False) -> BinaryIO:
        """Take a lock, which lasts until the file is closed or the process dies."""
        file = files.open_file(self._state / name, "a+b")
        try:
            files.lock(file.fileno(), shared=shared)
        except BlockingIOError:
            file.close()
            raise self.in_use() from None
        except OSError:
            pass  # Some cluster file systems are mounted without locks.
        return file

    def _begin(self, plan: str, restart: bool) -> None:
        """Record the plan, or check that it is the one whose jobs are already here."""
        found, own = (
            self.read_state("plan"),
            (f"{plan} {self.number}" if self.old else plan).encode(),
        )
        if self.old and found != own:
            self.discard_append()
        elif found not in (None, own):
            if not restart:
                raise self._other_plan(self._root)
            self._clear()
        self.write_state("plan", own)
        for name in self._splits:
            self.directory(name).mkdir(parents=True, exist_ok=True)
            files.sync_directory(self.directory(name).parent)

    def _write(self, path: Path, pieces: Iterable[bytes | memoryview]) -> None:
        """The file is either whole or absent, even after a power cut."""
        draft = self._state / f"{path.name}.draft"
        with draft.open("wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        files.replace(draft, path)
        files.sync_directory(path.parent)

    def _remove(self, *, keep_directory: bool) -> None:
        """Remove a pack that has no finished job, and only the files that packing made."""
        if self.old:
            self.discard_append()
        else:
            self._remove_shards(None)
            for name in filter(None, self._splits):
                (self._root / name).rmdir()
        shutil.rmtree(self._state)
        if not keep_directory:
            self._root.rmdir()

    def _clear(self) -> None:
        require_only_a_pack(self._root)
        self.drop_state("*.receipt")
        for path in list(self._root.iterdir()):
            if path.is_dir() and path != self._state:
                shutil.rmtree(path)
            elif path.is_file():
                path.unlink()

    def _is_done(self, job: ShardJob, redo_skipped: bool) -> bool:
        directory = self.directory(job.split.name)
        try:
            receipt = self.load_receipt(job)
            size = receipt.values["length"].sum()
            if size and self.values_path(job).stat().st_size != size:
                return False
            return is_current(job, receipt, redo_skipped) and all(
                (directory / shard.name / fmt.SHARD_FILE).stat().st_size == shard.bytes
                for shard in receipt.shards
            )
        except (OSError, ValueError, KeyError, TypeError):
            return False

    def _remove_shards(self, of_jobs: set[tuple[str, str]] | None) -> None:
        for name in self._splits:
            for path in list(self.directory(name).iterdir()):
                job = name, path.name.rstrip("0123456789")
                if fmt.SHARD_NAME.fullmatch(path.name) and (of_jobs is None or job in of_jobs):
                    shutil.rmtree(path)


def _require_unfinished(dst: Path) -> None:
    """Refuse anything but a new path, an empty directory or a pack that has no manifest yet."""
    if not os.path.lexists(dst):
        return
    whole = (dst / fmt.MANIFEST).exists()
    if whole or not dst.is_dir() or (any(dst.iterdir()) and not (dst / fmt.UNFINISHED).is_dir()):
        raise already_exists(dst, is_pack=whole)


def _remove_state(folder: Path) -> None:
    """The plan goes last, so that the same command can tell that it was this one that finished."""
    for path in folder.glob("*.*"):
        with suppress(OSError):
            path.unlink()
    shutil.rmtree(folder, ignore_errors=True)
