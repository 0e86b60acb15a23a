"""A pack's directory while it is being written: who owns it, and which jobs are done.

`.fastload-unfinished/` marks the directory as ours. It holds a lock, a digest of the file list and
settings, and a receipt for each job whose shards are on disk. It goes once the manifest is there.
"""

import base64
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fastload import _core
from fastload._pack import format as fmt
from fastload._packer.inputs.listing import SourceListing
from fastload._packer.jobs import VALUE_ROW, Receipt, ShardJob, digest
from fastload._packer.overwrite import replacement_path, require_only_a_pack, swap_in
from fastload._packer.settings import PackSettings
from fastload._platform import files
from fastload._platform.paths import encode_name


def check_destination(dst: Path, *, may_be_whole: bool = False) -> None:
    """Refuse any destination but a new path, an empty directory or an unfinished pack.

    With `may_be_whole`, that includes a pack whose packer was killed just after the manifest.
    """
    if not os.path.lexists(dst) or (may_be_whole and (dst / fmt.UNFINISHED).is_dir()):
        return
    whole = (dst / fmt.MANIFEST).exists()
    if whole or not dst.is_dir() or (any(dst.iterdir()) and not (dst / fmt.UNFINISHED).is_dir()):
        way_out = "pass --overwrite or --append" if whole else "remove it"
        raise FileExistsError(f"{dst} already exists. Choose another destination, or {way_out}.")


@contextmanager
def claim(workspace: "Workspace", plan: str, *, restart: bool, tidy: bool) -> Iterator[None]:
    """Own the workspace for the block. A failure keeps finished jobs.

    `restart` discards the work of another plan. `tidy` leaves nothing if no job has finished.
    """
    root = workspace.root
    existed = root.exists()
    workspace.state_folder.mkdir(parents=True, exist_ok=True)
    with workspace.lock("lock") as lock:
        workspace.lock("ranks").close()  # A rank may outlive its leader.
        if workspace.replaces:
            (root / fmt.MANIFEST).unlink(missing_ok=True)  # An earlier run stopped before the swap.
        workspace.require_unchanged()  # Another packer may have finished in the meantime.
        workspace.begin(plan, restart)
        try:
            yield
        except BaseException:
            if tidy and not workspace.has_receipts() and not workspace.is_whole():
                files.close_before_moving_folder(lock)
                with suppress(OSError):
                    workspace.remove(keep_directory=existed)
            raise
        if workspace.replaces:
            files.close_before_moving_folder(lock)
            swap_in(root, workspace.replaces)
        _remove_state((workspace.replaces or root) / fmt.UNFINISHED)
    with suppress(
        OSError
    ):  # NFS and Windows keep a deleted file while it is open, as the lock was.
        ((workspace.replaces or root) / fmt.UNFINISHED).rmdir()


def _remove_state(folder: Path) -> None:
    """The plan goes last, so that the same command can tell that it was this one that finished."""
    for path in folder.glob("*.*"):
        with suppress(OSError):
            path.unlink()
    shutil.rmtree(folder, ignore_errors=True)


class Workspace:
    """Where a pack is written: its destination, or beside the pack that it `replaces`.

    For an append, `old` is the manifest that it adds to.
    """

    def __init__(
        self, dst: Path, source: SourceListing, *, replacing: bool, old: fmt.Manifest | None = None
    ) -> None:
        self.replaces = dst.resolve() if replacing else None
        self.root = replacement_path(self.replaces) if self.replaces else dst
        self.state_folder = self.root / fmt.UNFINISHED
        self.old = old
        self.number = len(old.appends) + 1 if old else 0  # Of the append.
        self._name = dst
        self._splits = [split.name for split in source.splits]

    def directory(self, split: str) -> Path:
        """Where a split's new files go."""
        return self.root / split / fmt.append_folder(self.number)

    def old_split(self, name: str) -> fmt.Split | None:
        """The split that is appended to, if there is one."""
        return next((s for s in self.old.splits if s.name == name), None) if self.old else None

    def values_path(self, job: ShardJob) -> Path:
        """Where a job leaves its fields' values."""
        return self._receipt_path(job).with_suffix(".values")

    def is_whole(self) -> bool:
        """Whether what is being written is in its place."""
        if self.replaces:
            return not self.root.exists()
        if self.old:
            return len(fmt.read_manifest(self.root).appends) >= self.number
        return (self.root / fmt.MANIFEST).exists()

    def require_unchanged(self) -> None:
        """Refuse a destination that is no longer as it was found."""
        if self.old is None:
            check_destination(self.root)
        elif fmt.read_manifest(self.root) != self.old:
            raise FileExistsError(f"{self._name} has just been changed. Run the command again.")

    def finish_killed_run(self, plan: str, *, tidy: bool) -> bool:
        """Whether a run of this plan was killed just after it wrote the manifest."""
        if self.replaces or not (self.root / fmt.MANIFEST).exists():
            return False
        try:
            found = (self.state_folder / "plan").read_text()
        except FileNotFoundError:
            return False
        if found != (f"{plan} {self.number - 1}" if self.old else plan):
            return False
        if tidy:
            with self.lock("lock"):
                _remove_state(self.state_folder)
        return True

    def lock(self, name: str, *, shared: bool = False) -> BinaryIO:
        """Take a lock, which lasts until the file is closed or the process dies."""
        file = files.open_file(self.state_folder / name, "a+b")
        try:
            files.lock(file.fileno(), shared=shared)
        except BlockingIOError:
            file.close()
            raise self.in_use() from None
        except OSError:
            pass  # Some cluster file systems are mounted without locks.
        return file

    def in_use(self) -> FileExistsError:
        """The error for a second packer."""
        return FileExistsError(
            f"Another `fastload pack` is writing {self._name}. Wait for it. Ranks that should "
            "share one pack must all be started with distributed=True."
        )

    def begin(self, plan: str, restart: bool) -> None:
        """Record the plan, or check that it is the one whose jobs are already here."""
        path = self.state_folder / "plan"
        plan = f"{plan} {self.number}" if self.old else plan
        if self.old and not (path.exists() and path.read_text() == plan):
            self.discard_append()
        elif path.exists() and path.read_text() != plan:
            if not restart:
                raise FileExistsError(
                    f"{self.root} is an unfinished pack of other files or settings. Run the first "
                    "command again to finish it, or pass --overwrite to start afresh."
                )
            self._clear()
        self.write(path, plan.encode())
        for name in self._splits:
            self.directory(name).mkdir(parents=True, exist_ok=True)
            files.sync_directory(self.directory(name).parent)

    def write(self, path: Path, data: bytes | memoryview) -> fmt.FileCheck:
        """Write a file so that it is either whole or absent, even after a power cut."""
        return fmt.FileCheck(self.write_pieces(path, [data]), _core.crc32c(data))

    def write_pieces(self, path: Path, pieces: Iterable[bytes | memoryview]) -> int:
        """As `write`, for a file that may not fit in memory. Returns its size."""
        draft = self.state_folder / f"{path.name}.draft"
        with draft.open("wb") as file:
            size = sum(map(file.write, pieces))
            file.flush()
            os.fsync(file.fileno())
        files.replace(draft, path)
        files.sync_directory(path.parent)
        return size

    def discard_append(self) -> None:
        """Delete what was written for this append's number, which no manifest names yet."""
        for receipt in self.state_folder.glob("*.receipt"):
            receipt.unlink()
        folder = fmt.append_folder(self.number)
        for path in [*self.root.glob(folder), *self.root.glob(f"*/{folder}/")]:
            if path.parent != self.root or self.old_split(""):  # Else it is a split of that name.
                shutil.rmtree(path)
                with suppress(OSError):
                    path.parent.rmdir()  # A new split's folder, if that is now empty.
        (self.root / fmt.report_name(self.number)).unlink(missing_ok=True)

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
        self.write(self._receipt_path(job), json.dumps(fields).encode())

    def load_receipt(self, job: ShardJob) -> Receipt:
        """What a finished job wrote."""
        fields = json.loads(self._receipt_path(job).read_bytes())
        return Receipt(
            [fmt.Shard(**shard) for shard in fields["shards"]],
            np.frombuffer(base64.b64decode(fields["rows"]), fmt.INDEX_ROW),
            dict(fields["skipped"]),
            {position: (kind, reason) for position, (kind, reason) in fields["remarks"]},
            fields["stamps"],
            np.frombuffer(base64.b64decode(fields.get("values", "")), VALUE_ROW),
        )

    def has_receipts(self) -> bool:
        """Whether any job is done."""
        return any(self.state_folder.glob("*.receipt"))

    def drop_receipt(self, job: ShardJob) -> None:
        """Mark a job as not done."""
        self._receipt_path(job).unlink(missing_ok=True)

    def jobs_left(self, jobs: list[ShardJob], *, redo_skipped: bool) -> list[int]:
        """The positions in `jobs` of those not done. Deletes what an earlier run left of them."""
        left = {at: job for at, job in enumerate(jobs) if not self._is_done(job, redo_skipped)}
        for job in left.values():
            self.drop_receipt(job)
        self._remove_shards({(job.split.name, job.shard_prefix) for job in left.values()})
        return list(left)

    def remove(self, *, keep_directory: bool) -> None:
        """Remove a pack that has no finished job, and only the files that packing made."""
        if self.old:
            self.discard_append()
        else:
            self._remove_shards(None)
            for name in filter(None, self._splits):
                (self.root / name).rmdir()
        shutil.rmtree(self.state_folder)
        if not keep_directory:
            self.root.rmdir()

    def _clear(self) -> None:
        require_only_a_pack(self.root)
        for receipt in self.state_folder.glob("*.receipt"):
            receipt.unlink()
        for path in list(self.root.iterdir()):
            if path.is_dir() and path != self.state_folder:
                shutil.rmtree(path)
            elif path.is_file():
                path.unlink()

    def _is_done(self, job: ShardJob, redo_skipped: bool) -> bool:
        directory = self.directory(job.split.name)
        try:
            receipt = self.load_receipt(job)
            if redo_skipped and receipt.skipped:
                return False
            size = receipt.values["length"].sum()
            if size and self.values_path(job).stat().st_size != size:
                return False
            return receipt.stamps == digest(map(job.stamp, job.positions.tolist())) and all(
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

    def _receipt_path(self, job: ShardJob) -> Path:
        return self.state_folder / f"{self._splits.index(job.split.name)}-{job.number}.receipt"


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
