"""`pack`, the public function that turns a folder of images into a pack."""

import os
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Literal

from PIL import Image

from fastload._pack import format as fmt
from fastload._pack.report import of_kind, read_report, summarise_warnings
from fastload._packer.assemble import assemble
from fastload._packer.inputs.caffe import database_file
from fastload._packer.inputs.splits import SourceListing, read_source
from fastload._packer.jobs import ShardJob, plan_jobs
from fastload._packer.overwrite import needs_replacing
from fastload._packer.ranks import ALONE, Rank, follow, launched_rank, lead
from fastload._packer.runner import run_jobs, strict_error
from fastload._packer.settings import PackSettings, check_range
from fastload._packer.workspace import Workspace, check_destination, claim, plan_digest
from fastload._platform.cores import core_share, usable_cores

DEFAULT_SIZE = 256

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class SplitSummary:
    """One split of a new pack. `name` is None if the source had no splits."""

    name: str | None
    samples: int
    shards: int
    bytes: int
    originals: bool


@dataclass(frozen=True)
class PackSummary:
    """What `pack` wrote. `skipped` and `notes` hold (path, reason) pairs."""

    path: str
    samples: int
    classes: int
    bytes: int
    seconds: float
    resumed: int
    splits: list[SplitSummary]
    warnings: list[str]
    skipped: list[tuple[str, str]] = field(repr=False)
    notes: list[tuple[str, str]] = field(repr=False)


def pack(
    src: StrPath,
    dst: StrPath,
    *,
    size: int | Literal["auto"] | None = "auto",
    quality: int = 90,
    subsampling: str = "444",
    raw: bool = False,
    keep_eval: bool = True,
    shard_size: int = 1 << 30,
    shuffle: bool = True,
    splits: bool | None = None,
    labels: StrPath | Sequence[StrPath] | None = None,
    unlabelled: bool = False,
    apply_exif: bool = False,
    strict: bool = False,
    overwrite: bool = False,
    distributed: bool = False,
    threads: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> PackSummary:
    """Pack an ImageFolder, a folder of such splits or a Caffe database, for `PackedDataset`.

    Args:
        src: The folder of images, or the database. It is only read.
        dst: The pack's directory. It must be new or empty, or this pack left unfinished.
        size: Shrink each image's short side to this. None keeps every file's own bytes.
            "auto" is 256, or None for a Caffe database.
        quality: The JPEG quality of shrunk images.
        subsampling: Their chroma subsampling: "444", "422" or "420".
        raw: Store RGB pixels in place of JPEG.
        keep_eval: Keep the original bytes in validation and test splits.
        shard_size: The most bytes in a shard.
        shuffle: Lay records on disk in a fixed shuffled order. Sample numbers do not change.
        splits: Whether the folders in `src` are splits or classes. None decides by their names.
        labels: A list or CSV of file names and their labels, or several.
        unlabelled: Accept images with no class folders, and give them the label -1.
        apply_exif: Turn images upright, which ImageFolder does not.
        strict: Stop at an unreadable file, rather than skip and report it.
        overwrite: Replace the pack at `dst`, once the new one is whole.
        distributed: Share the work with the other ranks of torchrun or srun, which must all call.
        threads: How many files to convert at once. None uses every core.
        progress: Called with the number of files done and the total.

    Example:
        summary = fastload.pack("imagenet/", "out.lmdb", size=256)
        print(summary.samples, summary.skipped)
    """
    started = time.perf_counter()
    # Not a Path: samples keep the spelling that ImageFolder would give them.
    source_path = os.path.expanduser(src)  # noqa: PTH111
    destination = Path(dst).expanduser()
    if size == "auto":
        size = None if database_file(source_path) else DEFAULT_SIZE
    settings = PackSettings(
        size=size,
        quality=quality,
        subsampling=subsampling,
        raw=bool(raw),
        keep_eval=bool(keep_eval),
        shard_size=shard_size,
        shuffle=bool(shuffle),
        apply_exif=bool(apply_exif),
    )
    rank = launched_rank() if distributed else ALONE
    if threads is None:
        threads = usable_cores() if rank == ALONE else core_share()
    check_range("number of threads", threads, 1, 4096)
    replacing = overwrite and needs_replacing(destination)
    _check_paths(source_path, destination, replacing)
    lists = [labels] if isinstance(labels, str | os.PathLike) else labels or []
    source = read_source(
        source_path, splits=splits, unlabelled=unlabelled, labels=[*map(os.path.expanduser, lists)]
    )
    if strict and (unreadable := of_kind("skipped", source.findings)):
        raise strict_error(*unreadable[0])

    # Load Pillow's plugins now. If it ran out of descriptors doing so later, it would never retry.
    Image.init()
    workspace = Workspace(destination, source, replacing=replacing)
    run = _Run(workspace, source, settings, threads, strict, progress or (lambda done, total: None))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")  # Pillow's warnings name no file.
        resumed = run.lead(rank, overwrite) if rank.number == 0 else run.follow(rank)
    return _summarise(destination, time.perf_counter() - started, resumed)


@dataclass
class _Run:
    """One process's part in a pack. `lead` and `follow` return how many files were done before."""

    workspace: Workspace
    source: SourceListing
    settings: PackSettings
    threads: int
    strict: bool
    progress: Callable[[int, int], object]

    def __post_init__(self) -> None:
        self._jobs = [
            job for split in self.source.splits for job in plan_jobs(split, self.settings)
        ]
        self._plan = plan_digest(self.source, self.settings)

    def lead(self, rank: Rank, restart: bool) -> int:
        with (
            claim(self.workspace, self._plan, restart=restart, tidy=rank == ALONE),
            lead(self.workspace, rank, self._plan) as leader,
        ):
            left = self.workspace.jobs_left(self._jobs, redo_skipped=self.strict)
            self._pack(leader.share_out(left), left, leader.check)
            while unclaimed := leader.wait():
                self._pack(unclaimed, left, leader.check)
            assemble(self.workspace, self.source, self._jobs, self.settings)
        return self._resumed(left)

    def follow(self, rank: Rank) -> int:
        with follow(self.workspace, rank, self._plan) as follower:
            share, left = follower.join()
            self._pack(share, left, follower.check)
        return self._resumed(left)

    def _pack(self, share: list[int], left: list[int], check: Callable[[], None]) -> None:
        jobs = [self._jobs[number] for number in share]
        resumed = self._resumed(left)
        total = resumed + _files(jobs)
        done = count(resumed + 1)

        def advance() -> None:
            check()
            self.progress(next(done), total)

        self.progress(resumed, total)
        run_jobs(jobs, self.workspace, self.threads, self.strict, advance)

    def _resumed(self, left: list[int]) -> int:
        return _files(self._jobs) - _files([self._jobs[number] for number in left])


def _files(jobs: list[ShardJob]) -> int:
    return sum(len(job.positions) for job in jobs)


def _check_paths(src: str, dst: Path, replacing: bool) -> None:
    source = Path(src)
    if not src or not source.exists():
        raise FileNotFoundError(f"The source folder {src} does not exist.")
    if not source.is_dir() and not database_file(src):
        raise NotADirectoryError(f"{src} is a file. The source must be a folder of images.")
    if (source / fmt.MANIFEST).exists() and (source / fmt.REPORT).exists():
        raise ValueError(f"{src} is already a pack. The folder of images comes first: SRC DST.")
    if not replacing:
        check_destination(dst)
    elif source.resolve().is_relative_to(dst.resolve()):
        raise ValueError(f"{src} is inside {dst}, which would be replaced. Choose another.")
    if Path(os.path.realpath(dst)).is_relative_to(source.resolve()):
        raise ValueError(
            f"{dst} is inside {src}, where it would be taken for a class or a split. "
            "Choose a destination outside it."
        )


def _summarise(path: Path, seconds: float, resumed: int) -> PackSummary:
    manifest = fmt.read_manifest(path.resolve())
    findings = read_report(path.resolve(), manifest)
    splits = [
        SplitSummary(
            split.name or None, split.samples, len(split.shards), split.bytes, split.originals
        )
        for split in manifest.splits
    ]
    return PackSummary(
        path=str(path),
        samples=sum(split.samples for split in splits),
        classes=len(manifest.classes),
        bytes=sum(split.bytes for split in splits),
        seconds=seconds,
        resumed=resumed,
        splits=splits,
        warnings=summarise_warnings(findings, manifest.settings["apply_exif"]),
        skipped=of_kind("skipped", findings),
        notes=of_kind("note", findings),
    )
