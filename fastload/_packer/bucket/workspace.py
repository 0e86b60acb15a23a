"""Stores a run's shards, receipts and manifest in a bucket.

A new pack and an append go straight to their own names, which no manifest has yet. A replacement
is built in `.fastload-unfinished/new/`. Then the old manifest is deleted, the server copies the new
files into place, and the new manifest is put. So no manifest ever names another pack's files.
"""

import errno
import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastload._pack import format as fmt
from fastload._pack.btree import find_values
from fastload._pack.locations import manifest_at
from fastload._packer.append import OldPack
from fastload._packer.bucket import objects, values
from fastload._packer.bucket.lease import OWNERS, Lease
from fastload._packer.bucket.local_folder import local_folder
from fastload._packer.bucket.objects import STATE, Sizes, for_each, is_pack_file, list_objects
from fastload._packer.bucket.scratch import SCRATCH
from fastload._packer.bucket.state import State
from fastload._packer.inputs.listing import SourceListing
from fastload._packer.jobs import Receipt, ShardJob
from fastload._packer.workspace import Pieces, Workspace, already_exists, is_current, stamps_of
from fastload._platform.files import open_regular
from fastload._storage.errors import MissingObjectError, StorageError
from fastload._storage.settings import RETRY_SECONDS
from fastload._storage.store import Store

PLAN = "plan"
REPLACING = " replacing"  # Ends the plan of a replacement.
# Put just before the manifest and deleted last, so that a run killed between them is known again.
FINISHING = "finishing"
_NEW = f"{STATE}new/"
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class BucketWorkspace(Workspace):
    heartbeat_factor = 4.0  # GCS takes one write a second to an object.

    def __init__(
        self, store: Store, source: SourceListing, *, replacing: bool, old: OldPack | None
    ) -> None:
        super().__init__(store, source, replacing=replacing, old=old)
        for name in self._splits:
            if not name.isprintable():
                raise ValueError(
                    f"The split {name!r} cannot name a folder in {store}, since it has a control "
                    "character or bytes that are not UTF-8. Rename it."
                )
        self.silence_factor = max(1.0, store.retry_seconds / RETRY_SECONDS)
        self._store, self._state, self._prefix = store, State(store), _NEW * replacing
        self._lease = Lease(self._state, self.in_use)
        self._receipts: dict[str, Receipt] = {}
        self._plan = ""
        self._jobs: list[ShardJob] = []
        self._unused: list[str] = []  # To delete once the manifest is there.

    def was_finished(self, plan: str, jobs: list[ShardJob] | None) -> bool:
        found = json.loads(self._state.read(FINISHING) or "null")
        if not found or found["plan"] != plan or (jobs and found["stamps"] != stamps_of(jobs)):
            return False
        with suppress(MissingObjectError, fmt.DamagedPackError):
            if found["manifest"] == _hash_of(manifest_at(self._store)):
                self._unused = found["unused"]
                return True
        return False

    def tidy_finished(self) -> None:
        with self._owning():
            self._tidy(self._unused)

    def require_unchanged(self) -> None:
        if self.old:
            self._require_same_manifest()
        elif self.replacing:
            objects.require_only_a_pack(self._store, list_objects(self._store))
        else:
            require_unfinished(self._store, list_objects(self._store))

    @contextmanager
    def claim(self, plan: str, *, restart: bool, tidy: bool) -> Iterator[None]:
        self._plan = plan
        with self._owning(), self.join():
            self.require_unchanged()  # Another packer may have finished in the meantime.
            self._begin(restart)
            try:
                yield
            except BaseException as error:
                if tidy and not _is_outage(error):
                    with suppress(OSError):
                        self._remove_if_empty()
                raise
            self._tidy(self._unused)

    @contextmanager
    def join(self) -> Iterator[None]:
        with local_folder() as self._local:
            for name in self._splits:
                self.directory(name).mkdir()
            try:
                yield
            except OSError as error:
                # LMDB's errors have no errno.
                if error.errno not in _DISK_FULL and f"write {self._local}" not in str(error):
                    raise
                raise OSError(
                    f"Cannot make the shards of {self.name} in {self._local.parents[1]}: "
                    f"{error.__cause__ or error.strerror}. It needs room for two shards. Set "
                    "TMPDIR to a larger disk, or lower --shard-size."
                ) from error

    def jobs_left(self, jobs: list[ShardJob], *, redo_skipped: bool) -> list[int]:
        """Their shards stay: `store_shard` may find that one need not be uploaded again."""
        self._jobs, sizes = jobs, list_objects(self._store)
        begun = [job for job in jobs if f"{STATE}{self._job_name(job)}.receipt" in sizes]
        are_done = for_each(lambda job: self._is_done(job, sizes, redo_skipped), begun)
        done = {self._job_name(job) for job, ok in zip(begun, are_done, strict=True) if ok}
        stale = {*map(self._job_name, begun)} - done
        self._delete(f"{STATE}{name}.receipt" for name in stale)
        self._receipts = {name: self._receipts[name] for name in done}
        return [at for at, job in enumerate(jobs) if self._job_name(job) not in done]

    def directory(self, split: str) -> Path:
        return self._local / str(self._splits.index(split))

    def values_path(self, job: ShardJob) -> Path:
        return self._local / f"{self._job_name(job)}.values"

    def store_shard(self, split: str, shard: fmt.Shard) -> None:
        self._lease.check()
        path = self.directory(split) / shard.name / fmt.SHARD_FILE
        if not self._is_there(name := self._shard_name(split, shard), path, shard):
            self._store.put(name, path)
        shutil.rmtree(path.parent)

    def save_receipt(self, job: ShardJob, receipt: Receipt) -> None:
        self._lease.check()
        if len(receipt.values):
            table = receipt.values.reshape(len(receipt.rows), -1)
            values.upload(self._store, self._values_name(job), self.values_path(job), table)
            self.values_path(job).unlink()
        super().save_receipt(job, receipt)
        self._receipts[self._job_name(job)] = receipt

    def load_receipt(self, job: ShardJob) -> Receipt:
        if (name := self._job_name(job)) not in self._receipts:
            self._receipts[name] = super().load_receipt(job)
        return self._receipts[name]

    def field_values(self, job: ShardJob, table: NDArray[np.void], field: int) -> Iterator[bytes]:
        return values.download(self._store, self._values_name(job), table, field)

    def write_pieces(self, name: str, pieces: Pieces, size: int) -> None:
        self._lease.check()
        self._store.put_pieces(self._prefix + name, lambda: objects.in_chunks(pieces()), size)

    def write_manifest(self, manifest: fmt.Manifest) -> None:
        wanted, sizes = objects.files_of(manifest), list_objects(self._store)
        for name in wanted.keys() - (objects.files_of(self.old.manifest) if self.old else ()):
            if sizes.get(self._prefix + name) != wanted[name]:
                raise self.lost(name)
        self._lease.confirm()
        self.require_unchanged()
        # The old pack's files, or shards of a job that an earlier run did otherwise.
        candidates = filter(is_pack_file, sizes) if self.replacing else self._own_shards(sizes)
        self._unused = sorted({*candidates} - {fmt.MANIFEST, *wanted})
        if self.replacing:
            self._store.delete(fmt.MANIFEST)
            for_each(
                lambda name: objects.copy(self._store, _NEW + name, name, wanted[name]), wanted
            )
        finishing = {
            "plan": self._plan,
            "stamps": stamps_of(self._jobs),
            "manifest": _hash_of(manifest),
            "unused": self._unused,
        }
        self._state.write(FINISHING, json.dumps(finishing).encode())
        self._store.put(fmt.MANIFEST, fmt.encode_manifest(manifest))

    def is_whole(self) -> bool:
        if self.old:
            return len(self.old.read_again().appends) >= self.number
        state = self._state.store
        is_swapped = not self.replacing or state.head(FINISHING) or not state.head(PLAN)
        return bool(is_swapped and self._store.head(fmt.MANIFEST))

    def discard_append(self) -> None:
        assert self.old
        self.drop_state("*.receipt")
        names = {*list_objects(self._store)} - objects.files_of(self.old.manifest).keys()
        folder, report = fmt.append_folder(self.number), fmt.report_name(self.number)
        self._delete(
            n for n in names if n == report or (is_pack_file(n) and folder in n.split("/"))
        )

    def read_state(self, name: str) -> bytes | None:
        return self._state.read(name)

    def write_state(self, name: str, data: bytes, *, lasting: bool = True) -> None:
        self._state.write(name, data)

    def drop_state(self, pattern: str) -> None:
        names = (entry.name for entry in self._state.store.list())
        self._delete(STATE + name for name in names if fnmatchcase(name, pattern))

    @contextmanager
    def _owning(self) -> Iterator[None]:
        self._lease.take()
        try:
            yield
        except BaseException as error:
            with suppress(StorageError):
                self._lease.release(is_reachable=not _is_outage(error))
            raise

    def _begin(self, restart: bool) -> None:
        """Record the plan, or check that it is the one whose jobs are already here."""
        plan = f"{self._plan} {self.number}{REPLACING * self.replacing}".encode()
        if (found := self._state.read(PLAN)) != plan:
            is_unfinished = found is not None and not (self.old or self.replacing)
            if is_unfinished and not restart:
                raise self._other_plan(self.name)
            names = list_objects(self._store)
            if is_unfinished:
                objects.require_only_a_pack(self._store, names)
            kept = STATE + PLAN, f"{STATE}{OWNERS}/", f"{STATE}{SCRATCH}/"
            self._delete(n for n in names if n.startswith(STATE) and not n.startswith(kept))
            if is_unfinished:
                self._delete(filter(is_pack_file, names))
            elif self.old:
                self.discard_append()
            self._state.write(PLAN, plan)
        self._state.store.delete(FINISHING)

    def _remove_if_empty(self) -> None:
        """Leave nothing of a run that has stored no shard."""
        self._lease.confirm()
        names = list_objects(self._store)
        # The plan is all that marks the files of a pack that is half replaced as ours.
        if not any(self._own_shards(names)) and (fmt.MANIFEST in names or not self.replacing):
            self._tidy([])

    def _tidy(self, unused: list[str]) -> None:
        self._delete(unused)
        names = {STATE + entry.name for entry in self._state.store.list()}
        self._delete(n for n in names - {STATE + FINISHING} if not n.startswith(STATE + OWNERS))
        self._lease.release()
        self._state.store.delete(FINISHING)

    def _is_done(self, job: ShardJob, sizes: Sizes, redo_skipped: bool) -> bool:
        try:
            receipt = self.load_receipt(job)
        except FileNotFoundError:
            return False
        wanted = {self._shard_name(job.split.name, each): each.bytes for each in receipt.shards}
        if len(receipt.values):
            wanted[self._values_name(job)] = int(receipt.values["length"].sum())
        return wanted.items() <= sizes.items() and is_current(job, receipt, redo_skipped)

    def _is_there(self, name: str, path: Path, shard: fmt.Shard) -> bool:
        """Whether a killed run uploaded this very shard. Its id is a hash of all its records."""
        entry = self._store.head(name)
        if entry is None or entry.size != shard.bytes:
            return False
        with open_regular(path) as file:
            start, length = find_values(file.fileno())[fmt.SHARD_ID_KEY]
        return bytes(self._store.read_range(name, start, start + length)) == shard.id.encode()

    def _own_shards(self, names: Iterable[str]) -> Iterator[str]:
        folders = {self._prefix + self.folder(split) for split in self._splits}
        for name in names:
            folder, slash, shard = name.removesuffix(f"/{fmt.SHARD_FILE}").rpartition("/")
            is_shard = name.endswith(fmt.SHARD_FILE) and fmt.SHARD_NAME.fullmatch(shard)
            if is_shard and folder + slash in folders:
                yield name

    def _shard_name(self, split: str, shard: fmt.Shard) -> str:
        return f"{self._prefix}{self.folder(split)}{shard.name}/{fmt.SHARD_FILE}"

    def _values_name(self, job: ShardJob) -> str:
        return f"{STATE}{self._job_name(job)}.fields"

    def _delete(self, names: Iterable[str]) -> None:
        for_each(self._store.delete, names)


def require_unfinished(store: Store, names: Sizes) -> None:
    """Refuse a URL that holds anything but a pack of ours that has no manifest yet."""
    if fmt.MANIFEST in names:
        raise already_exists(store, is_pack=True)
    if STATE + PLAN not in names and (others := [n for n in names if not n.startswith(STATE)]):
        raise FileExistsError(
            f"{store} already exists: it holds {others[0]!r}, and is not a pack. Choose another "
            "destination, or remove it."
        )
    if store.url.name and (entry := store.parent.head(store.url.name)) and entry.size:
        raise already_exists(store, is_pack=False)


def _is_outage(error: BaseException) -> bool:
    """After one, more requests would only keep the user waiting."""
    return type(error) is StorageError


def _hash_of(manifest: fmt.Manifest) -> str:
    return hashlib.sha256(fmt.encode_manifest(manifest)).hexdigest()
